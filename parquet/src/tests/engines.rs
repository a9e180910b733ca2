//! The engines that every test runs on.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use gpushuffle_memory::resource::{MemoryKind, MemoryResource};
use gpushuffle_memory::{ALIGNMENT, Allocator, Context, Device, Result, Stream};
use gpushuffle_testing::{emulated_kernels, gpu};
use libloading::Library;

use crate::engine::Engine;

static EMULATOR: LazyLock<Option<Library>> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/emulator.cpp");
    // SAFETY: `emulator.cpp` has no initializer with preconditions.
    unsafe { emulated_kernels(&source, &[]) }
});

/// The engines, with their names. Each allocation is separate from all others, so that an access
/// out of bounds is caught.
pub(super) fn engines() -> Vec<(&'static str, Engine)> {
    let on_cpu = Context::builder(Device::cpu())
        .device_resource(Arc::new(GuardPages))
        .threads(1)
        .build()
        .unwrap();
    let on_gpu = gpu()
        .map(|gpu| Context::builder(gpu).allocator(Allocator::Cuda).threads(1).build().unwrap());
    let mut engines = vec![("the CPU", Engine::new(&on_cpu).unwrap())];
    match on_gpu {
        Some(context) => engines.push(("the GPU", Engine::new(&context).unwrap())),
        None => engines.extend(
            EMULATOR.as_ref().map(|library| ("the emulator", Engine::emulated(&on_cpu, library))),
        ),
    }
    engines
}

/// Seeds for a test that runs `usual` of them in CI, more under `GPUSHUFFLE_FUZZ_SECONDS`, and fewer
/// for a sanitizer.
pub(super) fn seeds(usual: u64) -> impl Iterator<Item = u64> {
    let seconds = std::env::var("GPUSHUFFLE_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let usual = if std::env::var_os("GPUSHUFFLE_FEW_SEEDS").is_some() { usual / 5 } else { usual };
    let start = std::time::Instant::now();
    (0..).take_while(move |&seed| seed < usual || start.elapsed().as_secs() < seconds)
}

/// Ends each allocation at an inaccessible memory page, and fills it with a non-zero pattern.
struct GuardPages;

const PAGE: usize = 4096;

/// The bytes of an allocation once aligned, and of its mapping with a guard page at each end.
fn spans(bytes: usize) -> (usize, usize) {
    let len = bytes.next_multiple_of(ALIGNMENT);
    (len, len.next_multiple_of(PAGE) + 2 * PAGE)
}

// SAFETY: allocations must be aligned, disjoint and usable. Each has its own mapping, and starts a
// multiple of `ALIGNMENT` before the end of a page.
unsafe impl MemoryResource for GuardPages {
    fn allocate(&self, bytes: usize, _: &Stream) -> Result<usize> {
        let ((len, mapped), flags) = (spans(bytes), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, so nothing else uses it. Only the part that `mprotect` has
        // made writable is written.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            libc::mprotect(start.add(PAGE), mapped - 2 * PAGE, libc::PROT_READ | libc::PROT_WRITE);
            start.add(PAGE).write_bytes(0xA5, mapped - 2 * PAGE);
            Ok(start as usize + mapped - PAGE - len)
        }
    }

    /// # Safety
    /// `address` and `bytes` must be those of a live allocation from this resource.
    unsafe fn deallocate(&self, address: usize, bytes: usize, _: &Stream) {
        let (len, mapped) = spans(bytes);
        // SAFETY: the range must be a mapping that is no longer used. This inverts `allocate`'s
        // arithmetic, for an allocation that the caller is freeing.
        unsafe { libc::munmap((address + len + PAGE - mapped) as _, mapped) };
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }
}
