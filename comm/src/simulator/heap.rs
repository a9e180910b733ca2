//! Charges heap memory to the simulated rank that allocated it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct Account {
    current: AtomicUsize,
    peak: AtomicUsize,
}

thread_local! {
    static PAYER: Cell<Option<&'static Account>> = const { Cell::new(None) };
}

impl Account {
    pub(super) fn peak_bytes(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

pub(super) fn charging<T>(account: Option<&'static Account>, work: impl FnOnce() -> T) -> T {
    let outer = PAYER.replace(account);
    let outcome = work();
    PAYER.set(outer);
    outcome
}

/// Keeps each allocation's payer behind its last byte.
struct Charging;

#[global_allocator]
static ALLOCATOR: Charging = Charging;

type Payer = Option<&'static Account>;

fn with_payer(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size() + size_of::<Payer>(), layout.align()).ok()
}

// SAFETY: each allocation is the start of a longer one of the system's, with the same alignment.
unsafe impl GlobalAlloc for Charging {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is not empty.
        let start = with_payer(layout).map_or(ptr::null_mut(), |all| unsafe { System.alloc(all) });
        if start.is_null() {
            return start;
        }
        let payer = PAYER.get();
        if let Some(Account { current, peak }) = payer {
            peak.fetch_max(current.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        }
        // SAFETY: there is room for it there.
        unsafe { start.add(layout.size()).cast::<Payer>().write_unaligned(payer) };
        start
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `alloc` has made the longer layout, and has written the payer.
        unsafe {
            if let Some(payer) = start.add(layout.size()).cast::<Payer>().read_unaligned() {
                payer.current.fetch_sub(layout.size(), Relaxed);
            }
            System.dealloc(start, with_payer(layout).unwrap_unchecked());
        }
    }
}
