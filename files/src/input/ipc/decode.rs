//! Reads some rows of an array, and only the bytes that they need. Every array is validated.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use arrow_array::{Array, ArrayRef, UnionArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, IntervalUnit, UnionFields, UnionMode};

use super::buffer::StoredBuffer;
use super::node::Node;
use super::{Outcome, damaged};

/// Strings this close together are fetched in one read, with what lies between them.
const MAX_GAP_BYTES: usize = 64;

/// The rows asked for take more than was allowed.
#[derive(Debug)]
pub(super) struct TooLarge;

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it has a row that is too large for the host limit")
    }
}

impl std::error::Error for TooLarge {}

pub(super) struct Decoder<'a> {
    pub(super) is_big_endian: bool,
    pub(super) dictionaries: &'a HashMap<i64, ArrayRef>,
    /// How much more may be read, before [`TooLarge`].
    pub(super) bytes_left: usize,
    /// Whether there is room to keep the strings of views decompressed.
    pub(super) keeps_strings: bool,
}

/// An array's buffers other than its validity, and its children.
type Parts = (Vec<Buffer>, Vec<ArrayData>);

impl Decoder<'_> {
    pub(super) fn array(&mut self, node: &mut Node, rows: Range<usize>) -> Outcome<ArrayData> {
        use DataType::*;
        let rows = if rows.is_empty() { 0..0 } else { rows };
        if rows.end > node.len {
            return Err(damaged("an array's length").into());
        }
        let (data_type, len) = (node.field.data_type().clone(), rows.len());
        let validity = node.validity.as_mut().map(|bits| self.bits(bits, &rows)).transpose()?;
        let nulls = validity.map(NullBuffer::new);
        let (buffers, children) = match &data_type {
            Null => Parts::default(),
            Boolean => (vec![self.bits(&mut node.buffers[0], &rows)?.sliced()], vec![]),
            Utf8 | Binary => self.strings(node, &rows, 4)?,
            LargeUtf8 | LargeBinary => self.strings(node, &rows, 8)?,
            Utf8View | BinaryView => self.views(node, &rows, nulls.as_ref())?,
            List(_) | Map(..) => self.lists(node, &rows, 4)?,
            LargeList(_) => self.lists(node, &rows, 8)?,
            ListView(_) => self.list_views(node, &rows, 4)?,
            LargeListView(_) => self.list_views(node, &rows, 8)?,
            FixedSizeList(_, size) => (vec![], self.children(node, &scale(&rows, *size as usize))?),
            Struct(_) => (vec![], self.children(node, &rows)?),
            Union(..) if nulls.as_ref().is_some_and(|nulls| nulls.null_count() > 0) => {
                return Err("it has a union with nulls of its own, which Arrow 1.0 ended".into());
            }
            Union(fields, mode) => return self.union(node, &rows, fields, *mode),
            RunEndEncoded(..) => self.runs(node, &rows)?,
            Dictionary(key, values) => {
                // One whose rows are all null need not have been sent.
                let found =
                    super::dictionary_id(&node.field).and_then(|id| self.dictionaries.get(&id));
                let values =
                    found.map_or_else(|| ArrayData::new_empty(values), |own| own.to_data());
                (vec![self.values(&mut node.buffers[0], &rows, key)?], vec![values])
            }
            _ => (vec![self.values(&mut node.buffers[0], &rows, &data_type)?], vec![]),
        };
        let data = ArrayData::builder(data_type).len(len).nulls(nulls).buffers(buffers);
        Ok(data.child_data(children).align_buffers(true).build()?)
    }

    fn children(&mut self, node: &mut Node, rows: &Range<usize>) -> Outcome<Vec<ArrayData>> {
        node.children.iter_mut().map(|child| self.array(child, rows.clone())).collect()
    }

    fn strings(&mut self, node: &mut Node, rows: &Range<usize>, width: usize) -> Outcome<Parts> {
        let (offsets, bytes) = self.offsets(&mut node.buffers[0], rows, width)?;
        Ok((vec![offsets, self.bytes(&mut node.buffers[1], bytes)?], vec![]))
    }

    fn lists(&mut self, node: &mut Node, rows: &Range<usize>, width: usize) -> Outcome<Parts> {
        let (offsets, items) = self.offsets(&mut node.buffers[0], rows, width)?;
        Ok((vec![offsets], self.children(node, &items)?))
    }

    fn list_views(&mut self, node: &mut Node, rows: &Range<usize>, width: usize) -> Outcome<Parts> {
        let starts = self.integers(&mut node.buffers[0], rows, width)?;
        let sizes = self.integers(&mut node.buffers[1], rows, width)?;
        let lists = starts.iter().zip(&sizes).map(|(&start, &size)| start..start + size);
        let items = span(lists.clone());
        let starts = lists.map(|list| if list.is_empty() { 0 } else { list.start - items.start });
        let buffers = vec![to_buffer(starts, width), to_buffer(sizes.iter().copied(), width)];
        Ok((buffers, self.children(node, &items)?))
    }

    /// Views may point anywhere, so their strings are fetched in the order that they are stored.
    fn views(
        &mut self,
        node: &mut Node,
        rows: &Range<usize>,
        nulls: Option<&NullBuffer>,
    ) -> Outcome<Parts> {
        let (stored, data) = node.buffers.split_first_mut().expect("the views come first");
        let stored = self.bytes(stored, scale(rows, 16))?;
        let view = |(row, bytes): (usize, &[u8; 16])| match nulls {
            Some(nulls) if nulls.is_null(row) => 0,
            _ => self.view(*bytes),
        };
        let mut views = Vec::from_iter(stored.as_chunks().0.iter().enumerate().map(view));
        let long = views.iter().enumerate().filter(|(_, view)| **view as u32 > MAX_INLINE_VIEW_LEN);
        let mut long = Vec::from_iter(long.map(|(row, &view)| (ByteView::from(view), row)));
        long.sort_by_key(|(view, _)| (view.buffer_index, view.offset));

        let mut buffers = vec![Buffer::default()];
        let mut groups = long.chunk_by(|a, b| a.0.buffer_index == b.0.buffer_index).peekable();
        while let Some(group) = groups.next() {
            let source = data.get_mut(group[0].0.buffer_index as usize).ok_or(damaged("a view"))?;
            if self.keeps_strings && source.is_compressed() {
                source.read(0..source.len)?;
            }
            let (mut fetched, mut pending) = (Vec::new(), 0..0);
            for &(view, row) in group {
                let (start, len) = (view.offset as usize, view.length as usize);
                if start > pending.end + MAX_GAP_BYTES {
                    fetched.extend_from_slice(&self.bytes(source, pending)?);
                    pending = start..start;
                }
                pending.end = pending.end.max(start + len);
                let offset = (fetched.len() + start - pending.start) as u32;
                let buffer_index = buffers.len() as u32 - 1;
                views[row] = ByteView { offset, buffer_index, ..view }.into();
            }
            let last = self.bytes(source, pending)?;
            buffers.push(if fetched.is_empty() {
                last
            } else {
                [&fetched, &*last].concat().into()
            });
            if groups.peek().is_some() && !self.keeps_strings {
                source.rest();
            }
        }
        buffers[0] = views.into();
        Ok((buffers, vec![]))
    }

    fn view(&self, mut bytes: [u8; 16]) -> u128 {
        if self.is_big_endian {
            bytes[..4].reverse();
            if u128::from_le_bytes(bytes) as u32 > MAX_INLINE_VIEW_LEN {
                bytes[8..].chunks_mut(4).for_each(<[u8]>::reverse);
            }
        }
        u128::from_le_bytes(bytes)
    }

    fn union(
        &mut self,
        node: &mut Node,
        rows: &Range<usize>,
        fields: &UnionFields,
        mode: UnionMode,
    ) -> Outcome<ArrayData> {
        let ids = self.bytes(&mut node.buffers[0], rows.clone())?;
        let (offsets, children) = if mode == UnionMode::Sparse {
            (None, self.children(node, rows)?)
        } else {
            let (mut offsets, mut children) =
                (self.integers(&mut node.buffers[1], rows, 4)?, vec![]);
            for ((id, _), child) in fields.iter().zip(&mut node.children) {
                let own = || (0..rows.len()).filter(|&row| ids[row] as i8 == id);
                let items = span(own().map(|row| offsets[row]..offsets[row] + 1));
                own().for_each(|row| offsets[row] -= items.start);
                children.push(self.array(child, items)?);
            }
            (Some(to_buffer(offsets.into_iter(), 4).into()), children)
        };
        let children = children.into_iter().map(make_array).collect();
        Ok(UnionArray::try_new(fields.clone(), ids.into(), offsets, children)?.into_data())
    }

    fn runs(&mut self, node: &mut Node, rows: &Range<usize>) -> Outcome<Parts> {
        /// How many runs are passed over at a time, at least.
        const STRIDE: usize = 1024;
        let [ends, values] = &mut node.children[..] else { unreachable!("it has two children") };
        let end_type = ends.field.data_type().clone();
        let width = end_type.primitive_width().expect("the schema was checked");
        let (mut run, mut start) =
            Some(node.last_run).filter(|r| r.1 <= rows.start).unwrap_or((0, 0));
        let mut kept = Vec::new();
        while !rows.is_empty() && start < rows.end {
            let (next, allowed) =
                (run..ends.len.min(run + rows.len().max(STRIDE)), self.bytes_left);
            // Looking ahead is not the rows' fault.
            self.bytes_left = usize::MAX;
            let found = self.integers(&mut ends.buffers[0], &next, width);
            self.bytes_left = allowed;
            let found = found?;
            if found.is_empty() {
                return Err(damaged("a column's runs").into());
            }
            for end in found {
                if end <= start {
                    return Err(damaged("a column's runs").into());
                }
                if end > rows.start {
                    kept.push(end.min(rows.end) - rows.start);
                }
                node.last_run = (run, start);
                (run, start) = (run + 1, end);
                if start >= rows.end {
                    break;
                }
            }
        }
        let values = self.array(values, run - kept.len()..run)?;
        let ends = ArrayData::builder(end_type).len(kept.len());
        Ok((vec![], vec![ends.add_buffer(to_buffer(kept.into_iter(), width)).build()?, values]))
    }

    /// The rows' offsets from zero, and the items that they stood for.
    fn offsets(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        width: usize,
    ) -> Outcome<(Buffer, Range<usize>)> {
        // An empty array need not have its one offset.
        if rows.is_empty() {
            return Ok((to_buffer([0].into_iter(), width), 0..0));
        }
        let offsets = self.integers(buffer, &(rows.start..rows.end + 1), width)?;
        if !offsets.is_sorted() {
            return Err(damaged("a column's offsets").into());
        }
        let items = offsets[0]..offsets[rows.len()];
        Ok((to_buffer(offsets.into_iter().map(|offset| offset - items.start), width), items))
    }

    /// Signed integers that must not be negative.
    fn integers(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        width: usize,
    ) -> Outcome<Vec<usize>> {
        let bytes = self.words(buffer, rows, &[width])?;
        let integers: Vec<usize> = match width {
            2 => bytes.as_chunks().0.iter().map(|&b| i16::from_le_bytes(b) as usize).collect(),
            4 => bytes.as_chunks().0.iter().map(|&b| i32::from_le_bytes(b) as usize).collect(),
            _ => bytes.as_chunks().0.iter().map(|&b| i64::from_le_bytes(b) as usize).collect(),
        };
        match integers.iter().fold(0, |all, integer| all | integer) as isize {
            0.. => Ok(integers),
            _ => Err(damaged("a column's offsets").into()),
        }
    }

    fn values(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        data_type: &DataType,
    ) -> Outcome<Buffer> {
        match data_type {
            DataType::FixedSizeBinary(width) => self.bytes(buffer, scale(rows, *width as usize)),
            DataType::Interval(IntervalUnit::DayTime) => self.words(buffer, rows, &[4, 4]),
            DataType::Interval(IntervalUnit::MonthDayNano) => self.words(buffer, rows, &[4, 4, 8]),
            other => {
                self.words(buffer, rows, &[other.primitive_width().expect("no other type is left")])
            }
        }
    }

    /// Values that are each made of numbers of these widths, in little-endian order.
    fn words(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        widths: &[usize],
    ) -> Outcome<Buffer> {
        let stored = self.bytes(buffer, scale(rows, widths.iter().sum()))?;
        if !self.is_big_endian {
            return Ok(stored);
        }
        let (mut bytes, mut at) = (stored.to_vec(), 0);
        for width in widths.iter().cycle().take(rows.len() * widths.len()) {
            bytes[at..at + width].reverse();
            at += width;
        }
        Ok(bytes.into())
    }

    fn bits(&mut self, buffer: &mut StoredBuffer, rows: &Range<usize>) -> Outcome<BooleanBuffer> {
        let bytes = self.bytes(buffer, rows.start / 8..rows.end.div_ceil(8))?;
        Ok(BooleanBuffer::new(bytes, rows.start % 8, rows.len()))
    }

    fn bytes(&mut self, buffer: &mut StoredBuffer, bytes: Range<usize>) -> Outcome<Buffer> {
        buffer.check(&bytes)?;
        self.bytes_left = self.bytes_left.checked_sub(bytes.len()).ok_or(TooLarge)?;
        buffer.read(bytes)
    }
}

/// An overflow gives a range that no buffer has.
fn scale(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start.saturating_mul(by).min(usize::MAX - 1)..range.end.saturating_mul(by)
}

/// The least range that holds all that are not empty.
fn span(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    let ranges = ranges.filter(|range| !range.is_empty());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

fn to_buffer(integers: impl Iterator<Item = usize>, width: usize) -> Buffer {
    match width {
        2 => Vec::from_iter(integers.map(|integer| integer as i16)).into(),
        4 => Vec::from_iter(integers.map(|integer| integer as i32)).into(),
        _ => Vec::from_iter(integers.map(|integer| integer as i64)).into(),
    }
}
