//! Checks packed bytes that come from another process, and makes a [`Packed`] of them.

use std::sync::Arc;

use gpushuffle_memory::Spillable;

use crate::backend::Plan;
use crate::layout::{BufferId, Layout, Node, ROWS, Shape};
use crate::packed::IndexRecord;
use crate::slices::MAX_PART_BYTES;
use crate::table::{TableView, unsigned};
use crate::{Error, Packed, PartitionId, Result, Translation};

const NOT_UTF8: &str = "a string is not UTF-8";
const WRONG_TRANSLATION: &str = "its translation was made by another partitioner";

/// Checks the index against the length of the data, and trusts the data itself.
pub(crate) fn assemble(
    plan: &Plan,
    index: &[u32],
    data: Arc<Spillable>,
    translation: &Translation,
) -> Result<Packed> {
    let (layout, rule) = (&plan.layout, &plan.partitioning);
    require(data.context() == &plan.context, "its data belongs to another context")?;
    require(Arc::ptr_eq(&translation.target, &plan.dictionaries), WRONG_TRANSLATION)?;
    let words = IndexRecord::words(layout);
    require(!index.is_empty() && index.len().is_multiple_of(words), "its index is cut short")?;
    let (owner, mut previous, mut end) = (rule.owner_of(IndexRecord(index).partition()), None, 0);
    for record in index.chunks(words).map(IndexRecord) {
        let id = record.partition();
        let is_next = previous.replace(id) < Some(id) && id.index() < rule.partitions;
        require(
            is_next && rule.owner_of(id) == owner,
            "its partitions are out of order or range, or have different owners",
        )?;
        let start = std::mem::replace(&mut end, record.bytes().end);
        let expected = start..start + part_bytes(layout, record.counts())?;
        require(record.bytes() == expected, "a part has the wrong size")?;
    }
    require(end == data.len(), "its length differs from the total of its parts")?;
    Packed::new(layout, translation.clone(), owner, data, index)
}

/// Rebuilds the index from the parts' headers, and checks that each part is valid Arrow data.
pub(crate) fn decode(plan: &Plan, bytes: &[u8], translation: &Translation) -> Result<Packed> {
    require(Arc::ptr_eq(&translation.target, &plan.dictionaries), WRONG_TRANSLATION)?;
    let (layout, mut index, mut start) = (&*plan.layout, Vec::new(), 0);
    while start < bytes.len() {
        let header = bytes[start..].get(..4 * (1 + layout.sections.len()));
        let header = Vec::from_iter(words(header.ok_or(invalid("a header is cut short"))?));
        let end = start + part_bytes(layout, &header[1..])?;
        let part = bytes.get(start..end).ok_or(invalid("a part is cut short"))?;
        check_part(layout, part, &header[1..], translation)?;
        IndexRecord::push(&mut index, PartitionId(header[0]), start..end, &header[1..]);
        start = end;
    }
    let data = plan.context.spillable(plan.context.upload(bytes.len(), &[(0, bytes)])?)?;
    assemble(plan, &index, Arc::new(data), translation)
}

fn part_bytes(layout: &Layout, counts: &[u32]) -> Result<usize> {
    let fits = |(section, &count): (usize, &u32)| {
        (count as usize).saturating_mul(layout.packed.sections[section].end.per_element.max(1))
            <= MAX_PART_BYTES
    };
    let is_in_range = counts[ROWS] > 0 && counts.iter().enumerate().all(fits);
    require(is_in_range, "a part has no rows, or too many")?;
    let bytes = layout.packed.bytes(counts.iter().map(|&count| count as usize));
    require(bytes <= MAX_PART_BYTES, "a part is over 2 GiB").map(|()| bytes)
}

fn check_part(
    layout: &Layout,
    part: &[u8],
    counts: &[u32],
    translation: &Translation,
) -> Result<()> {
    let view =
        TableView::of_part(layout, 0, &Vec::from_iter(counts.iter().map(|&count| count as usize)));
    let buffer = |id: BufferId| &part[view.bytes(layout, id).expect("a part has every buffer")];
    for section in layout.child_sections() {
        let offsets = || words(buffer(layout.parent_of(section)));
        let ends = (offsets().next(), offsets().next_back());
        let cover_section = ends == (Some(0), Some(counts[section]));
        require(cover_section && offsets().is_sorted(), "offsets are out of order or range")?;
    }
    let lengths = |id: BufferId| {
        words(buffer(id)).skip(1).zip(words(buffer(id))).map(|(end, at)| (end - at) as usize)
    };
    let is_valid = |node: &Node, index: usize| {
        node.validity.is_none_or(|bits| buffer(bits)[index / 8] >> (index % 8) & 1 == 1)
    };
    let mut nodes = Vec::<&Node>::from_iter(&layout.columns);
    while let Some(node) = nodes.pop() {
        match &node.shape {
            Shape::Bytes { offsets, bytes } | Shape::Views { offsets, bytes }
                if node.data_type.is_string() =>
            {
                let text = str::from_utf8(buffer(*bytes)).map_err(|_| invalid(NOT_UTF8))?;
                let mut starts = words(buffer(*offsets));
                require(starts.all(|at| text.is_char_boundary(at as usize)), NOT_UTF8)?;
            }
            Shape::FixedList { offsets, size, .. } => {
                let are_even = lengths(*offsets).all(|len| len == *size);
                require(are_even, "a fixed-size list has the wrong size")?
            }
            Shape::SparseUnion { type_ids, .. } => {
                let are_known = buffer(*type_ids).iter().all(|&id| node.field_of(id).is_some());
                require(are_known, "a union's type id is not known")?
            }
            Shape::DenseUnion { type_ids, offsets, .. } => {
                let chosen = || buffer(*type_ids).iter().map(|&id| node.field_of(id));
                let has_its_items = |(field, &offsets)| {
                    lengths(offsets).eq(chosen().map(|chosen| usize::from(chosen == Some(field))))
                };
                let fits = chosen().all(|field| field.is_some())
                    && offsets.iter().enumerate().all(has_its_items);
                require(fits, "a dense union's type ids do not match its items")?
            }
            Shape::Dictionary { indices, dict_id } => {
                let entries =
                    translation.entries(*dict_id).min(layout.dictionaries[*dict_id].max_index + 1);
                let mut all =
                    buffer(*indices).chunks(layout.width(*indices)).map(unsigned).enumerate();
                let are_within = all.all(|(at, index)| index < entries || !is_valid(node, at));
                require(are_within, "an index is not in its dictionary")?
            }
            _ => {}
        }
        nodes.extend(node.children());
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
