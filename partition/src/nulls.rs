//! Counts the nulls of a bitmap in host memory.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_buffer::bit_chunk_iterator::UnalignedBitChunk;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use gpushuffle_memory::Context;
use gpushuffle_memory::internal::Workers;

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
