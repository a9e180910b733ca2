//! Declares each kernel's argument, and implements the kernel for the CPU. The CUDA versions are in
//! the crate's `kernels` folder, and their argument structs must have the same fields in the same order.
//!
//! Rows are numbered by u32, and arrays are given by their addresses on the device.

pub(crate) mod aggregate;
pub(crate) mod digests;
pub(crate) mod encode_rows;
pub(crate) mod equal_rows;
pub(crate) mod exact_cast;
pub(crate) mod flat;
pub(crate) mod gather;
pub(crate) mod group_ids;
pub(crate) mod hash_table;
pub(crate) mod interleaved_sums;
pub(crate) mod moments;
pub(crate) mod ordered_keys;
pub(crate) mod prefix_sum;
pub(crate) mod radix_sort;
pub(crate) mod random_keys;
pub(crate) mod ranges;
pub(crate) mod search;
pub(crate) mod ties;
pub(crate) mod validity;
pub(crate) mod width;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::Context;
use gpushuffle_memory::internal::{self, Grid, Workers, load_module};

use crate::{Executor, Result};

pub(crate) const THREADS: usize = 256;
/// What a block takes in a kernel whose threads have four items each.
pub(crate) const ITEMS_PER_TILE: usize = 4 * THREADS;
/// Stands for no row in an array of row numbers.
pub(crate) const NONE: u32 = u32::MAX;
/// A multiple of 64, so that no two tasks share a word of a bitmap.
const ITEMS_PER_TASK: usize = 1 << 14;
/// How many items ahead the CPU prefetches what an index points to.
const PREFETCH_DISTANCE: usize = 32;

// SAFETY: a zero byte is appended, and PTX has no other.
static PTX: &CStr = unsafe {
    CStr::from_bytes_with_nul_unchecked(
        concat!(include_str!("../../kernels/sm_75.ptx"), "\0").as_bytes(),
    )
};

const fn entry<K: Kernel>() -> (&'static CStr, usize) {
    (K::NAME, size_of::<K>())
}

/// Each kernel's name, and the size of its argument.
pub(crate) const KERNELS: &[(&CStr, usize)] = &[
    entry::<aggregate::Sum>(),
    entry::<aggregate::ArgMinMax>(),
    entry::<aggregate::LastRows>(),
    entry::<aggregate::FinalizeSums>(),
    entry::<digests::MeasureWords>(),
    entry::<digests::WriteDigests>(),
    entry::<encode_rows::EncodeRows>(),
    entry::<equal_rows::FindFirstRows>(),
    entry::<equal_rows::ListSetBits>(),
    entry::<equal_rows::ListRowsByKey>(),
    entry::<exact_cast::ExactCast>(),
    entry::<gather::Gather>(),
    entry::<gather::GatherWords>(),
    entry::<gather::GatherItems>(),
    entry::<gather::ExpandLists>(),
    entry::<hash_table::Insert>(),
    entry::<hash_table::Probe>(),
    entry::<hash_table::LongKeys<hash_table::Insert>>(),
    entry::<hash_table::LongKeys<hash_table::Probe>>(),
    entry::<hash_table::IntegerKeys<hash_table::Insert>>(),
    entry::<hash_table::IntegerKeys<hash_table::Probe>>(),
    entry::<interleaved_sums::AddInterleaved>(),
    entry::<interleaved_sums::Deinterleave>(),
    entry::<moments::Recenter>(),
    entry::<moments::FinalizeVariance>(),
    entry::<ordered_keys::FindDisorder>(),
    entry::<prefix_sum::SumSegments>(),
    entry::<prefix_sum::ScanSegments>(),
    entry::<radix_sort::CountDigits>(),
    entry::<radix_sort::ScatterByDigit>(),
    entry::<radix_sort::RunStarts>(),
    entry::<random_keys::RandomKeys>(),
    entry::<ranges::WritePrefixes>(),
    entry::<ranges::FindRanges>(),
    entry::<search::CountBelow>(),
    entry::<ties::MarkTies>(),
    entry::<ties::SortShortRuns>(),
    entry::<ties::CodeDifferences>(),
    entry::<ties::MarkRunEnds>(),
    entry::<validity::IntersectBits>(),
    entry::<width::ChangeWidth>(),
];

/// A kernel's argument. A new kernel also needs a line in [`KERNELS`].
pub(crate) trait Kernel: Copy + Sync {
    const NAME: &'static CStr;
    const ITEMS_PER_BLOCK: usize = THREADS;

    /// How many units of work there are, which the CPU divides into tasks.
    fn items(&self) -> usize;

    /// How many blocks a GPU launches.
    fn blocks(&self) -> usize {
        self.items().div_ceil(Self::ITEMS_PER_BLOCK)
    }

    /// How many items one thread of the CPU takes at once.
    fn items_per_task(&self) -> usize {
        ITEMS_PER_TASK
    }

    /// # Safety
    /// As for [`Executor::launch`], and `items` must be one of the ranges that it cuts. Other threads
    /// may run the other ranges meanwhile.
    unsafe fn on_cpu(&self, items: Range<usize>);
}

/// Loads the kernels onto a GPU, in the order of [`KERNELS`]. The CPU needs none.
pub(crate) fn load_all(context: &Context) -> Result<Arc<[internal::Kernel]>> {
    if context.device().is_cpu() {
        return Ok(Arc::default());
    }
    let module = load_module(context.device(), PTX)?;
    KERNELS.iter().map(|(name, _)| Ok(module.kernel(name)?)).collect()
}

impl Executor {
    /// Whether the kernels that run are the CUDA versions, which some sizes must suit.
    pub(crate) fn runs_cuda(&self) -> bool {
        #[cfg(test)]
        if self.emulator.is_some() {
            return true;
        }
        !self.context.device().is_cpu()
    }

    /// Enqueues a kernel on a GPU, or runs it on the CPU's threads.
    ///
    /// # Safety
    /// Each array must be as the kernel's argument documents it, and be ready and stay allocated in
    /// the order of the context's stream.
    pub(crate) unsafe fn launch<K: Kernel>(&self, kernel: &K) -> Result<()> {
        #[cfg(test)]
        if let Some(emulator) = self.emulator {
            // SAFETY: the emulated device is the CPU, so the arrays are host memory.
            unsafe { crate::tests::launch_emulated(emulator, kernel) };
            return Ok(());
        }
        let mut loaded = KERNELS.iter().zip(&*self.kernels);
        if let Some((_, on_gpu)) = loaded.find(|((name, _), _)| *name == K::NAME) {
            let grid = Grid::new(kernel.blocks() as u32, THREADS as u32);
            // SAFETY: the arrays are ready and stay allocated on this stream, and a test holds the
            // argument's size to the kernel's.
            return Ok(unsafe { on_gpu.launch(self.context.stream(), grid, kernel) }?);
        }
        let (items, step) = (kernel.items(), kernel.items_per_task().max(1));
        Workers::of(&self.context).for_each((0..items).step_by(step), |first| {
            // SAFETY: on the CPU the arrays are host memory, and the tasks' ranges do not overlap.
            unsafe { kernel.on_cpu(first..items.min(first + step)) }
        });
        Ok(())
    }
}

/// # Safety
/// Entry `index` of the array must be allocated, and no other thread may be writing it.
#[inline(always)]
unsafe fn load<T>(array: usize, index: usize) -> T {
    // SAFETY: the entry is allocated and not being written, and the read needs no alignment.
    unsafe { (array as *const T).add(index).read_unaligned() }
}

/// # Safety
/// Entry `index` of the array must be allocated, and no other thread may be using it.
#[inline(always)]
unsafe fn store<T>(array: usize, index: usize, value: T) {
    // SAFETY: the entry is allocated and only this thread uses it, and the write needs no
    // alignment.
    unsafe { (array as *mut T).add(index).write_unaligned(value) }
}

/// Starts to load the cache line at an address, which need not be valid.
#[inline(always)]
fn prefetch(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch(_address as *const i8, _MM_HINT_T0)
    }
}

/// Reads an entry of 1, 2, 4 or 8 bytes.
///
/// # Safety
/// Entry `index` of the array must be allocated, and no other thread may be writing it.
#[inline(always)]
unsafe fn load_unsigned(array: usize, width: u32, index: usize) -> u64 {
    // SAFETY: each arm reads the entry with the array's own width.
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
/// The byte at `address / 8` must be allocated, and no other thread may be writing it.
#[inline(always)]
unsafe fn load_bit(address: usize) -> bool {
    // SAFETY: the bit's byte is allocated and not being written.
    (unsafe { load::<u8>(address / 8, 0) } >> (address % 8)) & 1 == 1
}

/// Writes a bit for each item, in whole 32-bit words.
///
/// # Safety
/// `items` must start at a multiple of 32. Their words must be allocated, and no other thread may
/// be using them.
#[inline(always)]
unsafe fn store_bits(bitmap: usize, items: Range<usize>, bit: impl Fn(usize) -> bool) {
    for first in items.clone().step_by(32) {
        let word = (first..items.end.min(first + 32))
            .rfold(0, |word, item| word << 1 | u32::from(bit(item)));
        // SAFETY: the word holds only bits of these items, which are this thread's to write.
        unsafe { store(bitmap, first / 32, word) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_have_the_sizes_that_the_ptx_declares() {
        for (name, bytes) in KERNELS.iter().map(|(name, bytes)| (name.to_str().unwrap(), bytes)) {
            assert!(PTX.to_str().unwrap().contains(&format!(" {name}_param_0[{bytes}]")), "{name}");
        }
    }
}
