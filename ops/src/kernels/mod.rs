//! The kernels' arguments, each with the same work for the CPU. `kernels/` has the CUDA side.
//!
//! Rows are numbered by u32, and arrays are given by their addresses on the device.

pub(crate) mod aggregate;
pub(crate) mod describe;
pub(crate) mod flat;
pub(crate) mod gather;
pub(crate) mod groups;
pub(crate) mod index;
pub(crate) mod prefix;
pub(crate) mod widen;

use std::ffi::CStr;
use std::ops::Range;

use gpushuffle::Context;
use gpushuffle::memory::internal::{self, Grid, Workers, load_module};

use crate::Result;

pub(crate) const THREADS: usize = 256;
/// No row.
pub(crate) const NONE: u32 = u32::MAX;
/// A multiple of 64, so that no two tasks share a word of a bitmap.
const ITEMS_PER_TASK: usize = 1 << 14;

// SAFETY: a zero byte is appended, and PTX has no other.
static PTX: &CStr = unsafe {
    CStr::from_bytes_with_nul_unchecked(
        concat!(include_str!("../../kernels/sm_75.ptx"), "\0").as_bytes(),
    )
};

const fn entry<K: Kernel>() -> (&'static CStr, usize) {
    (K::NAME, size_of::<K>())
}

/// The name and the argument's size of each.
const KERNELS: [(&CStr, usize); 15] = [
    entry::<aggregate::Sum>(),
    entry::<aggregate::Best>(),
    entry::<aggregate::Finish>(),
    entry::<describe::Describe>(),
    entry::<gather::Gather>(),
    entry::<gather::GatherRuns>(),
    entry::<gather::Expand>(),
    entry::<index::Insert>(),
    entry::<index::Find>(),
    entry::<index::LongKeys<index::Insert>>(),
    entry::<index::LongKeys<index::Find>>(),
    entry::<index::Enlist>(),
    entry::<prefix::Total>(),
    entry::<prefix::Spread>(),
    entry::<widen::Widen>(),
];

pub(crate) trait Kernel: Copy + Sync {
    const NAME: &'static CStr;

    fn items(&self) -> usize;

    /// The blocks on a GPU.
    fn blocks(&self) -> usize {
        self.items().div_ceil(THREADS)
    }

    /// How many items one thread of the CPU takes at once.
    fn items_per_task(&self) -> usize {
        ITEMS_PER_TASK
    }

    /// # Safety
    /// As for [`Launcher::run`]. Other threads may run the other tasks meanwhile.
    unsafe fn on_cpu(&self, items: Range<usize>);
}

/// Runs kernels in a context, on whichever device it has.
pub(crate) struct Launcher {
    context: Context,
    /// In the order of [`KERNELS`], and none on the CPU.
    loaded: Vec<internal::Kernel>,
}

impl Launcher {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        let mut loaded = Vec::new();
        if !context.device().is_cpu() {
            let module = load_module(context.device(), PTX)?;
            loaded =
                KERNELS.iter().map(|(name, _)| module.kernel(name)).collect::<Result<_, _>>()?;
        }
        Ok(Launcher { context: context.clone(), loaded })
    }

    /// # Safety
    /// Each array must be as the kernel describes it, and be ready and stay allocated in the order
    /// of the context's stream.
    pub(crate) unsafe fn run<K: Kernel>(&self, kernel: &K) -> Result<()> {
        let mut loaded = KERNELS.iter().zip(&self.loaded);
        if let Some((_, on_gpu)) = loaded.find(|((name, _), _)| *name == K::NAME) {
            let grid = Grid::new(kernel.blocks() as u32, THREADS as u32);
            // SAFETY: the caller's promise, and a test holds the argument's size to the kernel's.
            return Ok(unsafe { on_gpu.launch(self.context.stream(), grid, kernel) }?);
        }
        let (items, step) = (kernel.items(), kernel.items_per_task().max(1));
        Workers::of(&self.context).for_each((0..items).step_by(step), |first| {
            // SAFETY: the caller's promise.
            unsafe { kernel.on_cpu(first..items.min(first + step)) }
        });
        Ok(())
    }
}

/// # Safety
/// The entry must be readable.
#[inline(always)]
unsafe fn load<T>(array: usize, index: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (array as *const T).add(index).read_unaligned() }
}

/// # Safety
/// The entry must be this thread's to write.
#[inline(always)]
unsafe fn store<T>(array: usize, index: usize, value: T) {
    // SAFETY: the caller's promise.
    unsafe { (array as *mut T).add(index).write_unaligned(value) }
}

/// An entry of 1, 2, 4 or 8 bytes.
///
/// # Safety
/// As for [`load`].
#[inline(always)]
unsafe fn load_unsigned(array: usize, width: u32, index: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            8 => load::<u64>(array, index),
            4 => load::<u32>(array, index).into(),
            2 => load::<u16>(array, index).into(),
            _ => load::<u8>(array, index).into(),
        }
    }
}

/// # Safety
/// As for [`load`].
#[inline(always)]
unsafe fn load_bit(address: usize) -> bool {
    // SAFETY: the caller's promise.
    (unsafe { load::<u8>(address / 8, 0) } >> (address % 8)) & 1 == 1
}

/// Writes whole 32-bit words.
///
/// # Safety
/// They must be this thread's to write, and `items` begin at one.
#[inline(always)]
unsafe fn store_bits(bitmap: usize, items: Range<usize>, bit: impl Fn(usize) -> bool) {
    for first in items.clone().step_by(32) {
        let word = (first..items.end.min(first + 32))
            .rfold(0, |word, item| word << 1 | u32::from(bit(item)));
        // SAFETY: the caller's promise.
        unsafe { store(bitmap, first / 32, word) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_have_the_sizes_that_the_ptx_declares() {
        for (name, bytes) in KERNELS.map(|(name, bytes)| (name.to_str().unwrap(), bytes)) {
            assert!(PTX.to_str().unwrap().contains(&format!(" {name}_param_0[{bytes}]")), "{name}");
        }
    }
}
