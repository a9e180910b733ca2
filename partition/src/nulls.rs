//! Counts the nulls of bitmaps.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_buffer::bit_chunk_iterator::UnalignedBitChunk;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use gpushuffle_memory::Context;
use gpushuffle_memory::internal::Workers;

use crate::{Result, cuda};

/// The fewest bits that are worth a thread. Several count, because one is far slower than the bus.
const MIN_TASK_BITS: usize = 1 << 21;

/// Counts the zeros among the `len` bits from `offset` on.
pub(crate) fn count_nulls(context: &Context, bitmap: &[u8], offset: usize, len: usize) -> usize {
    let tasks = (len / MIN_TASK_BITS).max(1);
    let (step, valid) = (len.div_ceil(tasks).max(1), AtomicUsize::new(0));
    Workers::of(context).for_each((0..len).step_by(step), |first| {
        let bits = UnalignedBitChunk::new(bitmap, offset + first, step.min(len - first));
        valid.fetch_add(bits.count_ones(), Relaxed);
    });
    len - valid.into_inner()
}

/// Counts the zeros in each range of bit addresses. It waits for the device if there are any.
///
/// # Safety
/// The ranges must be memory of the context's device that is allocated, and ready in the order of its stream.
pub(crate) unsafe fn count_nulls_on_device(
    context: &Context,
    bitmaps: &[Range<usize>],
) -> Result<Vec<usize>> {
    if bitmaps.is_empty() {
        return Ok(Vec::new());
    } else if !context.device().is_cpu() {
        // SAFETY: the device is a GPU, and the caller guarantees the ranges.
        let valid = unsafe { cuda::count_valid(context, bitmaps)? };
        return Ok(bitmaps.iter().zip(valid).map(|(bits, valid)| bits.len() - valid).collect());
    }
    context.stream().synchronize()?;
    let count = |bits: &Range<usize>| {
        let (first, end) = (bits.start / 8, bits.end.div_ceil(8));
        // SAFETY: on the CPU the range is allocated host memory, and the stream has finished writing it.
        let bytes = unsafe { std::slice::from_raw_parts(first as *const u8, end - first) };
        count_nulls(context, bytes, bits.start % 8, bits.len())
    };
    Ok(bitmaps.iter().map(count).collect())
}

pub(crate) fn null_buffer(context: &Context, bits: BooleanBuffer) -> NullBuffer {
    let nulls = count_nulls(context, bits.values(), bits.offset(), bits.len());
    // SAFETY: `nulls` was just counted as the number of zeros in `bits`.
    unsafe { NullBuffer::new_unchecked(bits, nulls) }
}

#[cfg(test)]
mod tests {
    use arrow_buffer::Buffer;
    use gpushuffle_memory::Device;

    use super::*;

    #[test]
    fn counts_as_arrow_does_in_one_task_or_several() {
        let context = Context::builder(Device::cpu()).threads(3).build().unwrap();
        let mut rng = fastrand::Rng::with_seed(5);
        let words = Buffer::from_iter((0..4 * MIN_TASK_BITS / 64).map(|_| rng.u64(..)));
        for len in [0, 1, 2 * MIN_TASK_BITS - 1, 2 * MIN_TASK_BITS, 3 * MIN_TASK_BITS + 77] {
            for offset in [0, 3, 8, 69] {
                let bits = BooleanBuffer::new(words.clone(), offset, len);
                let expected = NullBuffer::new(bits.clone()).null_count();
                assert_eq!(null_buffer(&context, bits).null_count(), expected, "{offset}, {len}");
            }
        }
    }
}
