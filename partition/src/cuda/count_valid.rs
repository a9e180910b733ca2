//! Counts the valid entries of bitmaps on a GPU, so that only the counts cross the bus.

use std::ops::Range;

use gpushuffle_memory::Context;

use super::abi::{BITMAPS_PER_COUNT, COUNT_VALID_THREADS, CountValid};
use super::grid;
use super::kernels::Kernels;
use crate::Result;

const BITS_PER_BLOCK: usize = 16 * 8 * COUNT_VALID_THREADS;

/// The number of set bits in each range of bit addresses. It waits for the device.
///
/// # Safety
/// The ranges must be memory of the context's GPU that is allocated, and ready in the order of its stream.
pub(crate) unsafe fn count_valid(
    context: &Context,
    bitmaps: &[Range<usize>],
) -> Result<Vec<usize>> {
    let kernel = Kernels::load(context.device())?.count_valid;
    let mut counts = context.allocate(8 * bitmaps.len())?;
    counts.fill(0)?;
    for (at, some) in bitmaps.chunks(BITMAPS_PER_COUNT).enumerate() {
        let longest = some.iter().map(Range::len).max().unwrap_or(0);
        let ends = |at| some.get(at).map_or([0; 2], |bits: &Range<usize>| [bits.start, bits.end]);
        let argument = CountValid {
            bitmaps: std::array::from_fn(ends),
            out: counts.address() + 8 * BITMAPS_PER_COUNT * at,
            blocks_per_bitmap: longest.div_ceil(BITS_PER_BLOCK).max(1),
        };
        let grid = grid(some.len() * argument.blocks_per_bitmap, COUNT_VALID_THREADS);
        // SAFETY: the caller guarantees the bitmaps, the grid covers only those, and each has a zeroed count.
        unsafe { kernel.launch(context.stream(), grid, &argument)? };
    }
    let mut found = vec![0; bitmaps.len()];
    counts.read(0, bytemuck::cast_slice_mut(&mut found))?;
    Ok(found)
}
