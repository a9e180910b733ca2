//! Takes in packed bytes from elsewhere.

use std::sync::Arc;

use gpushuffle_memory::SpillableBuffer;

use crate::backend::Plan;
use crate::layout::{LaneId, Layout, Node, ROWS, Shape};
use crate::packed::Record;
use crate::slices::MAX_PART_BYTES;
use crate::table::View;
use crate::{Error, Packed, PartitionId, Result};

/// Checks the index against the length of the data, and trusts the data itself.
pub(crate) fn assemble(plan: &Plan, index: &[u32], data: Arc<SpillableBuffer>) -> Result<Packed> {
    let (layout, rule) = (&plan.layout, &plan.partitioning);
    require(data.context() == &plan.context, "it is of another context")?;
    require(
        !index.is_empty() && index.len().is_multiple_of(Record::words(layout)),
        "its index is cut short",
    )?;
    let (owner, mut previous, mut end) = (rule.owner_of(Record(index).partition()), None, 0);
    for record in index.chunks(Record::words(layout)).map(Record) {
        let id = record.partition();
        let is_next = previous.replace(id) < Some(id) && id.index() < rule.partitions;
        require(
            is_next && rule.owner_of(id) == owner,
            "its partitions are not one owner's, in order",
        )?;
        let start = std::mem::replace(&mut end, record.bytes().end);
        require(
            record.bytes() == (start..start + part_bytes(layout, record.counts())?),
            "a part has the wrong size",
        )?;
    }
    require(end == data.len(), "its length is not that of its parts")?;
    Packed::new(&plan.context, layout, owner, data, index)
}

/// Rebuilds the index from the parts' headers, and checks all that Arrow asks of the values.
pub(crate) fn decode(plan: &Plan, bytes: &[u8]) -> Result<Packed> {
    let (layout, mut index, mut start) = (&*plan.layout, Vec::new(), 0);
    while start < bytes.len() {
        let header = bytes[start..]
            .get(..4 * (1 + layout.sections.len()))
            .ok_or(invalid("a header is cut short"))?;
        let header = Vec::from_iter(words(header));
        let end = start + part_bytes(layout, &header[1..])?;
        check_part(
            layout,
            bytes.get(start..end).ok_or(invalid("a part is cut short"))?,
            &header[1..],
        )?;
        Record::push(&mut index, PartitionId(header[0]), start..end, header[1..].iter().copied());
        start = end;
    }
    let data = plan.context.spillable(plan.context.upload(bytes.len(), &[(0, bytes)])?)?;
    assemble(plan, &index, Arc::new(data))
}

fn part_bytes(layout: &Layout, counts: &[u32]) -> Result<usize> {
    let fits = |(section, &count): (usize, &u32)| {
        (count as usize).saturating_mul(layout.packed.outlines[section].end.per_element.max(1))
            <= MAX_PART_BYTES
    };
    require(
        counts[ROWS] > 0 && counts.iter().enumerate().all(fits),
        "a part has no rows, or too many",
    )?;
    let bytes = layout.packed.bytes(counts.iter().map(|&count| count as usize));
    require(bytes <= MAX_PART_BYTES, "a part is over 2 GiB").map(|()| bytes)
}

fn check_part(layout: &Layout, part: &[u8], counts: &[u32]) -> Result<()> {
    let view =
        View::of_part(layout, 0, &Vec::from_iter(counts.iter().map(|&count| count as usize)));
    let lane = |lane: LaneId| &part[view.bytes(layout, lane).expect("a part has every lane")];
    for section in layout.child_sections() {
        let offsets = || words(lane(layout.parent_of(section)));
        let ends = (offsets().next(), offsets().next_back());
        require(
            ends == (Some(0), Some(counts[section])) && offsets().is_sorted(),
            "offsets are out of order or range",
        )?;
    }
    let mut nodes = Vec::<&Node>::from_iter(&layout.columns);
    while let Some(node) = nodes.pop() {
        match &node.shape {
            Shape::Bytes { offsets, bytes } | Shape::Views { offsets, bytes }
                if node.data_type.is_string() =>
            {
                let are_whole =
                    |text: &str| words(lane(*offsets)).all(|at| text.is_char_boundary(at as usize));
                require(
                    str::from_utf8(lane(*bytes)).is_ok_and(are_whole),
                    "a string is not UTF-8",
                )?;
            }
            Shape::List { item, .. } => nodes.push(item),
            Shape::Struct(fields) => nodes.extend(fields),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn words(bytes: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

fn invalid(reason: &'static str) -> Error {
    Error::InvalidPacked { reason }
}

fn require(holds: bool, reason: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(reason)) }
}
