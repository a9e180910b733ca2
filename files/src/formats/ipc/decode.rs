//! Reads some rows of an array, and only the bytes that they need. Every array is validated.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, IntervalUnit};

use super::buffer::StoredBuffer;
use super::node::Node;
use super::{Outcome, damaged};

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
pub(super) type Parts = (Vec<Buffer>, Vec<ArrayData>);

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

    pub(super) fn children(
        &mut self,
        node: &mut Node,
        rows: &Range<usize>,
    ) -> Outcome<Vec<ArrayData>> {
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
    pub(super) fn integers(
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

    pub(super) fn bytes(
        &mut self,
        buffer: &mut StoredBuffer,
        bytes: Range<usize>,
    ) -> Outcome<Buffer> {
        buffer.check(&bytes)?;
        self.bytes_left = self.bytes_left.checked_sub(bytes.len()).ok_or(TooLarge)?;
        buffer.read(bytes)
    }
}

/// An overflow gives a range that no buffer has.
pub(super) fn scale(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start.saturating_mul(by).min(usize::MAX - 1)..range.end.saturating_mul(by)
}

pub(super) fn to_buffer(integers: impl Iterator<Item = usize>, width: usize) -> Buffer {
    match width {
        2 => Vec::from_iter(integers.map(|integer| integer as i16)).into(),
        4 => Vec::from_iter(integers.map(|integer| integer as i32)).into(),
        _ => Vec::from_iter(integers.map(|integer| integer as i64)).into(),
    }
}
