//! Turns another library's arrays into arrow-rs arrays: in place on the host, or by copying them
//! from a GPU.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder, BufferSpec, layout};
use arrow_schema::{DataType, Field, SchemaRef, UnionMode};
use gpushuffle_memory::Context;

use super::{ArrowDeviceArray, CheckedArray};
use crate::arrow_buffers::{into_arrow, wrap};
use crate::layout::Layout;
use crate::nulls::null_buffer;
use crate::{Error, Result};

/// Imports a table of `schema` as a batch. If the array is on the host, the batch shares its memory
/// and keeps it from being released. If it is on the context's GPU, the rows are copied.
///
/// The array's buffers and children, lengths, offsets, indices and nulls are all checked. A failure
/// drops only this reference to the array.
///
/// # Safety
/// The array's pointers must be null or valid under Arrow's C Device Data Interface: each buffer as
/// long as the lengths and offsets say, in the stated kind of memory, and left unchanged. Strings
/// must be UTF-8.
pub unsafe fn import_batch(
    context: &Context,
    schema: SchemaRef,
    array: Arc<ArrowDeviceArray>,
) -> Result<RecordBatch> {
    let layout = Layout::new(schema)?;
    // SAFETY: the caller guarantees the array's pointers and buffers, and the reader is given only
    // `table`'s columns below.
    let (table, reader) = unsafe { ArrayReader::open(context, &layout, &array)? };
    let column = |(field, column): (&Arc<Field>, &CheckedArray)| {
        let data = reader.array(column, table.in_buffers(0..table.len));
        let data = data.map_err(|error| error.with_column(field))?;
        Ok(make_array(data))
    };
    let columns = layout.schema.fields().iter().zip(&table.children).map(column);
    let columns = columns.collect::<Result<Vec<_>>>()?;
    layout.check_columns(&layout.schema, |index| columns[index].null_count() > 0)?;
    let options = RecordBatchOptions::new().with_row_count(Some(table.len));
    RecordBatch::try_new_with_options(layout.schema.clone(), columns, &options).map_err(invalid)
}

/// Reads the buffers of one table.
pub(crate) struct ArrayReader<'a> {
    context: &'a Context,
    array: &'a Arc<ArrowDeviceArray>,
}

impl<'a> ArrayReader<'a> {
    /// Checks a table's structs, and waits for its event.
    ///
    /// # Safety
    /// The array must meet the conditions of [`import_batch`], and the reader must be given only
    /// this table's arrays.
    pub(crate) unsafe fn open(
        context: &'a Context,
        layout: &'a Layout,
        array: &'a Arc<ArrowDeviceArray>,
    ) -> Result<(CheckedArray<'a>, Self)> {
        // SAFETY: the caller guarantees that each pointer in the array's structs is null or valid.
        let table = unsafe { CheckedArray::table(array, layout)? };
        // SAFETY: the check above has found that the array is not released, and the caller
        // guarantees its `sync_event`.
        unsafe { array.make_ready(context)? };
        let reader = ArrayReader { context, array };
        if reader.null_count(&table, 0..table.len)? > 0 {
            return Err(invalid("a table cannot have rows that are null"));
        }
        Ok((table, reader))
    }

    /// Imports a range of an array's elements, and validates everything but UTF-8.
    pub(crate) fn array(&self, array: &CheckedArray, elements: Range<usize>) -> Result<ArrayData> {
        use DataType::*;
        let range = array.in_buffers(elements.clone());
        let (offsets, items) = self.list_offsets(array, range.clone())?.unzip();
        let child = |child: &CheckedArray| match array.data_type {
            Struct(_) | Union(_, UnionMode::Sparse) => self.array(child, range.clone()),
            &FixedSizeList(_, size) => {
                self.array(child, range.start * size as usize..range.end * size as usize)
            }
            _ => self.array(child, items.clone().unwrap_or(0..child.len)),
        };
        let builder = ArrayData::builder(array.data_type.clone())
            .len(range.len())
            .nulls(self.nulls(array, elements)?)
            .child_data(array.children.iter().map(child).collect::<Result<_>>()?);
        let builder = match offsets {
            Some(offsets) => builder.add_buffer(offsets),
            None => self.with_buffers(builder, array, range)?,
        };
        let builder = builder.align_buffers(true);
        let bytes = match array.data_type {
            Utf8 => Binary,
            LargeUtf8 => LargeBinary,
            Utf8View => BinaryView,
            _ => return builder.build().map_err(invalid),
        };
        let data = builder.data_type(bytes).build().map_err(invalid)?;
        // SAFETY: `build` has validated the data as binary, and the caller of `open` guarantees
        // that strings are UTF-8.
        Ok(unsafe { data.into_builder().data_type(array.data_type.clone()).build_unchecked() })
    }

    /// How many of `elements` are null. It reads the bitmap only if the array's own count cannot
    /// tell.
    pub(crate) fn null_count(&self, array: &CheckedArray, elements: Range<usize>) -> Result<usize> {
        match array.null_count.filter(|_| array.validity.is_some() && elements.len() == array.len) {
            Some(count) => Ok(count),
            None => Ok(self.nulls(array, elements)?.map_or(0, |nulls| nulls.null_count())),
        }
    }

    /// The offset at `address`, which is `width` bytes long and cannot be negative.
    pub(crate) fn number(&self, address: usize, width: usize) -> Result<usize> {
        last_number(&self.bytes(address, 0..width)?, width)
    }

    /// For a list or a map, returns the offsets of `range`, shifted to start at zero, and the items
    /// that it covers. The slices of a table share all its items, so to check all for each slice
    /// would take quadratic time.
    fn list_offsets(
        &self,
        array: &CheckedArray,
        range: Range<usize>,
    ) -> Result<Option<(Buffer, Range<usize>)>> {
        let width = match array.data_type {
            DataType::List(_) | DataType::Map(..) => 4,
            DataType::LargeList(_) => 8,
            _ => return Ok(None),
        };
        // An array without elements may have no offsets, or any one.
        if range.is_empty() {
            return Ok(Some((MutableBuffer::from_len_zeroed(width).into(), 0..0)));
        }
        let offsets = self.bytes(array.buffers[0], range.start * width..(range.end + 1) * width)?;
        let (first, last) = (last_number(&offsets[..width], width)?, last_number(&offsets, width)?);
        if first > last || last > array.children[0].len {
            return Err(invalid(format!(
                "the offsets run from {first} to {last}, outside its child array"
            )));
        } else if first == 0 {
            return Ok(Some((offsets, 0..last)));
        }
        let mut copy = self.context.allocate_host(offsets.len())?;
        let entries = copy.as_mut_slice().expect("it is host memory").chunks_mut(width);
        for (entry, offset) in entries.zip(offsets.chunks(width)) {
            entry.copy_from_slice(
                &last_number(offset, width)?.wrapping_sub(first).to_le_bytes()[..width],
            );
        }
        Ok(Some((into_arrow(copy), first..last)))
    }

    fn with_buffers(
        &self,
        builder: ArrayDataBuilder,
        array: &CheckedArray,
        range: Range<usize>,
    ) -> Result<ArrayDataBuilder> {
        use DataType::*;
        let (addresses, specs) = (array.buffers, layout(array.data_type).buffers);
        let widths = Vec::from_iter(specs.iter().map_while(|spec| match spec {
            BufferSpec::FixedWidth { byte_width, .. } => Some(*byte_width),
            _ => None,
        }));
        let fixed = |index: usize, more: usize| {
            let width = widths[index];
            self.bytes(addresses[index], range.start * width..(range.end + more) * width)
        };
        // An array without elements may have no offsets, or any one.
        let offsets = || match range.is_empty() {
            true => Ok(Buffer::from(MutableBuffer::from_len_zeroed(widths[0]))),
            false => fixed(0, 1),
        };
        Ok(match array.data_type {
            RunEndEncoded(..) => builder.offset(range.start),
            Boolean => {
                let bits = self.bits(addresses[0], range)?;
                builder.offset(bits.offset()).add_buffer(bits.into_inner())
            }
            Utf8 | Binary | LargeUtf8 | LargeBinary => {
                let offsets = offsets()?;
                let bytes = self.bytes(addresses[1], 0..last_number(&offsets, widths[0])?)?;
                builder.add_buffer(offsets).add_buffer(bytes)
            }
            Utf8View | BinaryView => {
                let (data, lens) =
                    (&addresses[1..addresses.len() - 1], addresses[addresses.len() - 1]);
                let lens = self.bytes(lens, 0..8 * data.len())?;
                let data = data.iter().zip(lens.chunks(8));
                let data = data.map(|(&address, len)| self.bytes(address, 0..last_number(len, 8)?));
                builder.buffers([fixed(0, 0)].into_iter().chain(data).collect::<Result<_>>()?)
            }
            _ => builder.buffers((0..widths.len()).map(|at| fixed(at, 0)).collect::<Result<_>>()?),
        })
    }

    fn nulls(&self, array: &CheckedArray, elements: Range<usize>) -> Result<Option<NullBuffer>> {
        let bits = array.validity.map(|address| self.bits(address, array.in_buffers(elements)));
        Ok(bits.transpose()?.map(|bits| null_buffer(self.context, bits)))
    }

    fn bits(&self, address: usize, range: Range<usize>) -> Result<BooleanBuffer> {
        let range = if range.is_empty() { 0..0 } else { range };
        let bytes = self.bytes(address, range.start / 8..range.end.div_ceil(8))?;
        Ok(BooleanBuffer::new(bytes, range.start % 8, range.len()))
    }

    fn bytes(&self, address: usize, range: Range<usize>) -> Result<Buffer> {
        let (start, len) = (address.wrapping_add(range.start), range.len());
        if len == 0 {
            return Ok(MutableBuffer::new(0).into());
        } else if address == 0 {
            return Err(invalid(format!("a buffer of {} bytes is null", range.end)));
        }
        // SAFETY: the caller of `open` guarantees that the buffers are as long as the lengths and
        // offsets say, and unchanged. `open` has waited for them, and `self.array` keeps them
        // allocated.
        unsafe {
            match self.array.is_on_host() {
                true => Ok(wrap(start..start + len, self.array.clone())),
                false => download(self.context, start..start + len),
            }
        }
    }
}

/// Copies bytes to the host, where they count against its limit.
///
/// # Safety
/// The bytes must be allocated, and ready in the order of the context's stream.
unsafe fn download(context: &Context, bytes: Range<usize>) -> Result<Buffer> {
    let copy = context.allocate_host(bytes.len())?;
    // SAFETY: the caller guarantees the source. `copy` is a new allocation of the same length, and
    // the stream is synchronized before it is read.
    unsafe { context.stream().copy(copy.address(), bytes.start, bytes.len())? };
    context.stream().synchronize()?;
    Ok(into_arrow(copy))
}

fn last_number(numbers: &[u8], width: usize) -> Result<usize> {
    let number = match width {
        4 => numbers.last_chunk().map_or(0, |bytes| i32::from_le_bytes(*bytes).into()),
        _ => numbers.last_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes)),
    };
    usize::try_from(number).map_err(|_| invalid(format!("an offset or length is {number}")))
}

fn invalid(reason: impl ToString) -> Error {
    Error::InvalidArray { reason: reason.to_string() }
}

impl Error {
    pub(crate) fn in_column(field: &Field, reason: String) -> Self {
        invalid(format!("in column {:?}, {reason}", field.name()))
    }

    /// Adds the column's name to an [`Error::InvalidArray`].
    pub(crate) fn with_column(self, field: &Field) -> Self {
        match self {
            Error::InvalidArray { reason } => Error::in_column(field, reason),
            other => other,
        }
    }
}
