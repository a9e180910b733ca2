//! Cuts a table into slices that can be packed in bounded memory.

use std::ops::Range;

use gpushuffle_memory::Tier;

use crate::backend::{Backend, Plan};
use crate::layout::ROWS;
use crate::{Error, Result, Scheme};

/// Offsets within a part are 32 bits, and must suit Arrow's signed ones.
pub(crate) const MAX_PART_BYTES: usize = i32::MAX as usize;
/// Counts are capped at this so that sizes cannot overflow. Run ends and list views can stand for
/// any number of elements.
const MAX_COUNT: usize = 1 << 40;
/// A slice takes at most the limit divided by this, so that it, its packed form and one spill in
/// flight leave most of the memory free.
pub(crate) const SLICES_PER_DEVICE: usize = 8;

/// Returns slices that cover `0..rows` in order. `counts` gives the elements of each section in a
/// range.
pub(crate) fn slices(
    plan: &Plan,
    backend: &dyn Backend,
    rows: usize,
    counts: impl Fn(Range<usize>) -> Result<Vec<usize>>,
) -> Result<Vec<Range<usize>>> {
    let share = |bytes: Option<usize>| bytes.map_or(usize::MAX, |bytes| bytes / SLICES_PER_DEVICE);
    let (room, host_room) = (share(plan.capacity), share(plan.context.limit(Tier::Host)));
    let fixed_scratch = backend.scratch_bytes(plan, &vec![0; plan.layout.sections.len()]);
    let (layout, geometry) = (&*plan.layout, &plan.layout.packed);

    let mut slices = Vec::new();
    let check = |range: Range<usize>| {
        let mut counts = counts(range.clone())?;
        counts.iter_mut().for_each(|count| *count = MAX_COUNT.min(*count));
        let bytes = geometry.bytes(counts.iter().copied());
        let largest = counts.iter().copied().fold(bytes, usize::max);
        let overhead = geometry.overhead_per_part() * counts[ROWS].min(plan.partitions());
        let bytes_of =
            |buffer: usize| layout.buffer_bytes(buffer, counts[layout.section_of(buffer)]);
        let remapped: usize =
            layout.dictionaries.iter().map(|dictionary| bytes_of(dictionary.indices)).sum();
        let scratch = backend.scratch_bytes(plan, &counts) - fixed_scratch;
        let range_ids =
            if plan.partitioning.scheme() == Scheme::Range { 4 * counts[ROWS] } else { 0 };
        let converted: usize = layout.converted_buffers.iter().copied().map(bytes_of).sum();
        let excess = f64::max(
            (2 * bytes + overhead + scratch + remapped + range_ids) as f64 / room as f64,
            scratch as f64 / backend.scratch_allowance() as f64,
        )
        .max(converted as f64 / host_room as f64)
        .max(largest as f64 / MAX_PART_BYTES as f64);

        if range.len() == 1 && largest > MAX_PART_BYTES {
            Err(Error::RowTooLarge { row: range.start, bytes: largest })
        } else if range.len() == 1 || excess <= 1.0 {
            slices.push(range);
            Ok(None)
        } else {
            // The margin keeps rows of uneven size from splitting most slices again.
            Ok(Some((excess * 1.03).ceil() as usize))
        }
    };
    if rows > 0 {
        split_until_accepted(0..rows, check)?;
    }
    Ok(slices)
}

/// Offers `visit` the range, and then smaller ranges in order until it has accepted all of it.
///
/// `visit` returns `None` to accept a range, or the number of pieces to cut it into. For a single
/// row it must accept or fail.
pub fn split_until_accepted<E>(
    all: Range<usize>,
    mut visit: impl FnMut(Range<usize>) -> Result<Option<usize>, E>,
) -> Result<(), E> {
    let mut waiting = vec![all];
    while let Some(range) = waiting.pop() {
        if let Some(pieces) = visit(range.clone())? {
            let step = range.len().div_ceil(pieces.max(2));
            let starts = range.clone().step_by(step).rev();
            waiting.extend(starts.map(|start| start..range.end.min(start + step)));
        }
    }
    Ok(())
}
