//! Counts heap memory for the simulated rank that allocated it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct HeapUsage {
    current: AtomicUsize,
    peak: AtomicUsize,
}

thread_local! {
    static OWNER: Cell<Option<&'static HeapUsage>> = const { Cell::new(None) };
}

impl HeapUsage {
    pub(super) fn peak_bytes(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

pub(super) fn counting_heap<T>(usage: Option<&'static HeapUsage>, work: impl FnOnce() -> T) -> T {
    let outer = OWNER.replace(usage);
    let outcome = work();
    OWNER.set(outer);
    outcome
}

/// Keeps each allocation's owner behind its last byte.
struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

type Owner = Option<&'static HeapUsage>;

fn with_owner(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size() + size_of::<Owner>(), layout.align()).ok()
}

// SAFETY: each allocation is the start of a longer one of the system's with the same alignment, so it
// fits its layout, and `dealloc` frees that with the same longer layout.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout's size is not zero, since it includes the owner.
        let start = with_owner(layout).map_or(ptr::null_mut(), |all| unsafe { System.alloc(all) });
        if start.is_null() {
            return start;
        }
        let owner = OWNER.get();
        if let Some(HeapUsage { current, peak }) = owner {
            peak.fetch_max(current.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        }
        // SAFETY: the allocation has `size_of::<Owner>()` bytes after the first `layout.size()`.
        unsafe { start.add(layout.size()).cast::<Owner>().write_unaligned(owner) };
        start
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `start` came from `alloc` with this layout. So `with_owner` succeeded for it, and the
        // owner was written after the last byte.
        unsafe {
            if let Some(owner) = start.add(layout.size()).cast::<Owner>().read_unaligned() {
                owner.current.fetch_sub(layout.size(), Relaxed);
            }
            System.dealloc(start, with_owner(layout).unwrap_unchecked());
        }
    }
}
