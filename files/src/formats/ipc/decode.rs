//! Decodes a range of rows of an array, and reads only the bytes that they need. Every array is
//! validated.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, IntervalUnit};

use super::buffer::StoredBuffer;
use super::error::{Result, TooLarge, damaged};
use super::node::Node;

pub(super) struct Decoder<'a> {
    pub(super) is_big_endian: bool,
    pub(super) dictionaries: &'a HashMap<i64, ArrayRef>,
    /// How much more may be read, before [`TooLarge`].
    pub(super) bytes_left: usize,
    /// Whether the budget has room to keep the data buffers of views decompressed.
    pub(super) caches_view_data: bool,
}

/// An array's buffers other than its validity, and its children.
pub(super) type ArrayParts = (Vec<Buffer>, Vec<ArrayData>);

impl Decoder<'_> {
    pub(super) fn array(&mut self, node: &mut Node, rows: Range<usize>) -> Result<ArrayData> {
        use DataType::*;
        let rows = if rows.is_empty() { 0..0 } else { rows };
        if rows.end > node.len {
            return Err(damaged("an array's length").into());
        }
        let (data_type, len) = (node.field.data_type().clone(), rows.len());
        let validity = node.validity.as_mut().map(|bits| self.bits(bits, &rows)).transpose()?;
        let nulls = validity.map(NullBuffer::new);
        let (buffers, children) = match &data_type {
            Null => ArrayParts::default(),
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
                return Err("it has a union with top-level nulls, which Arrow 1.0 forbids".into());
            }
            Union(fields, mode) => return self.union(node, &rows, fields, *mode),
            RunEndEncoded(..) => self.runs(node, &rows)?,
            Dictionary(key, values) => {
                // A writer may omit the dictionary of an array whose rows are all null.
                let found =
                    super::dictionary_id(&node.field).and_then(|id| self.dictionaries.get(&id));
                let values =
                    found.map_or_else(|| ArrayData::new_empty(values), |array| array.to_data());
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
    ) -> Result<Vec<ArrayData>> {
        node.children.iter_mut().map(|child| self.array(child, rows.clone())).collect()
    }

    fn strings(
        &mut self,
        node: &mut Node,
        rows: &Range<usize>,
        width: usize,
    ) -> Result<ArrayParts> {
        let (offsets, bytes) = self.offsets(&mut node.buffers[0], rows, width)?;
        Ok((vec![offsets, self.bytes(&mut node.buffers[1], bytes)?], vec![]))
    }

    fn lists(&mut self, node: &mut Node, rows: &Range<usize>, width: usize) -> Result<ArrayParts> {
        let (offsets, items) = self.offsets(&mut node.buffers[0], rows, width)?;
        Ok((vec![offsets], self.children(node, &items)?))
    }

    /// The rows' offsets, rebased to start at zero, and the range of items that they covered.
    fn offsets(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        width: usize,
    ) -> Result<(Buffer, Range<usize>)> {
        // An empty array need not have its one offset.
        if rows.is_empty() {
            return Ok((to_buffer([0].into_iter(), width), 0..0));
        }
        let offsets = self.integers(buffer, &(rows.start..rows.end + 1), width)?;
        if !offsets.is_sorted() {
            return Err(damaged("an offset in a column").into());
        }
        let items = offsets[0]..offsets[rows.len()];
        Ok((to_buffer(offsets.into_iter().map(|offset| offset - items.start), width), items))
    }

    /// Reads signed integers of `width` bytes, and fails if any is negative.
    pub(super) fn integers(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        width: usize,
    ) -> Result<Vec<usize>> {
        let bytes = self.numbers(buffer, rows, &[width])?;
        let integers: Vec<usize> = match width {
            2 => bytes.as_chunks().0.iter().map(|&b| i16::from_le_bytes(b) as usize).collect(),
            4 => bytes.as_chunks().0.iter().map(|&b| i32::from_le_bytes(b) as usize).collect(),
            _ => bytes.as_chunks().0.iter().map(|&b| i64::from_le_bytes(b) as usize).collect(),
        };
        match integers.iter().fold(0, |all, integer| all | integer) as isize {
            0.. => Ok(integers),
            _ => Err(damaged("an offset in a column").into()),
        }
    }

    fn values(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        data_type: &DataType,
    ) -> Result<Buffer> {
        match data_type {
            DataType::FixedSizeBinary(width) => self.bytes(buffer, scale(rows, *width as usize)),
            DataType::Interval(IntervalUnit::DayTime) => self.numbers(buffer, rows, &[4, 4]),
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                self.numbers(buffer, rows, &[4, 4, 8])
            }
            other => {
                self.numbers(buffer, rows, &[other.primitive_width().expect("it is primitive")])
            }
        }
    }

    /// Reads values that each consist of numbers of these widths, and swaps their bytes if the file
    /// is big-endian.
    fn numbers(
        &mut self,
        buffer: &mut StoredBuffer,
        rows: &Range<usize>,
        widths: &[usize],
    ) -> Result<Buffer> {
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

    fn bits(&mut self, buffer: &mut StoredBuffer, rows: &Range<usize>) -> Result<BooleanBuffer> {
        let bytes = self.bytes(buffer, rows.start / 8..rows.end.div_ceil(8))?;
        Ok(BooleanBuffer::new(bytes, rows.start % 8, rows.len()))
    }

    pub(super) fn bytes(
        &mut self,
        buffer: &mut StoredBuffer,
        bytes: Range<usize>,
    ) -> Result<Buffer> {
        buffer.check(&bytes)?;
        self.bytes_left = self.bytes_left.checked_sub(bytes.len()).ok_or(TooLarge)?;
        buffer.read(bytes)
    }
}

/// Multiplies both ends of a range. An overflow gives a range that fails every bounds check.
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
