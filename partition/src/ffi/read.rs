//! Makes Arrow arrays of another library's: in place on the host, or by copying them from a GPU.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::alloc::Allocation;
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder, BufferSpec, layout};
use arrow_schema::{DataType, Field, SchemaRef, UnionMode};
use gpushuffle_memory::Context;

use super::{ArrowDeviceArray, Checked};
use crate::layout::Layout;
use crate::nulls::null_buffer;
use crate::{Error, Result};

/// The rows of a table of `schema`. If the array is on the host, the batch shares its memory and
/// keeps it from being released. From the context's GPU they are copied.
///
/// Everything that the array says of itself is checked: its buffers and children, lengths,
/// offsets, indices and nulls. A failure drops only this reference to it.
///
/// # Safety
/// The array's pointers must be null or as Arrow says: each buffer as long as the lengths and
/// offsets say, in the stated kind of memory, and left unchanged. Strings must be UTF-8.
pub unsafe fn import_batch(
    context: &Context,
    schema: SchemaRef,
    array: Arc<ArrowDeviceArray>,
) -> Result<RecordBatch> {
    let layout = Layout::new(schema)?;
    // SAFETY: the caller's promise.
    let (table, reader) = unsafe { Reader::open(context, &layout, &array)? };
    let column = |(field, column): (&Arc<Field>, &Checked)| {
        let data = reader.array(column, table.in_buffers(0..table.len));
        let data = data.map_err(|error| error.naming(field))?;
        Ok(make_array(data))
    };
    let columns = layout.schema.fields().iter().zip(&table.children).map(column);
    let columns = columns.collect::<Result<Vec<_>>>()?;
    layout.check_columns(&layout.schema, |index| columns[index].null_count() > 0)?;
    let options = RecordBatchOptions::new().with_row_count(Some(table.len));
    RecordBatch::try_new_with_options(layout.schema.clone(), columns, &options).map_err(invalid)
}

/// Reads the buffers of one table.
pub(crate) struct Reader<'a> {
    context: &'a Context,
    array: &'a Arc<ArrowDeviceArray>,
}

impl<'a> Reader<'a> {
    /// Checks a table's structs, and waits for its event.
    ///
    /// # Safety
    /// As for [`import_batch`]. The reader must be given only this table's arrays.
    pub(crate) unsafe fn open(
        context: &'a Context,
        layout: &'a Layout,
        array: &'a Arc<ArrowDeviceArray>,
    ) -> Result<(Checked<'a>, Self)> {
        // SAFETY: the caller's promise.
        let table = unsafe { Checked::table(array, layout)? };
        // SAFETY: as above, and the check has found that it is not released.
        unsafe { array.make_ready(context)? };
        let reader = Reader { context, array };
        if reader.null_count(&table, 0..table.len)? > 0 {
            return Err(invalid("a table cannot have rows that are null"));
        }
        Ok((table, reader))
    }

    /// Some of an array's elements, checked in full but for UTF-8.
    pub(crate) fn array(&self, array: &Checked, elements: Range<usize>) -> Result<ArrayData> {
        use DataType::*;
        let range = array.in_buffers(elements.clone());
        let (offsets, items) = self.list_offsets(array, range.clone())?.unzip();
        let child = |child: &Checked| match array.data_type {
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
        // SAFETY: it is valid as bytes, and the promise of `open` is that they are UTF-8.
        Ok(unsafe { data.into_builder().data_type(array.data_type.clone()).build_unchecked() })
    }

    /// How many of some elements are null. This reads the bitmap only if the array does not say.
    pub(crate) fn null_count(&self, array: &Checked, elements: Range<usize>) -> Result<usize> {
        match array.null_count.filter(|_| array.validity.is_some() && elements.len() == array.len) {
            Some(count) => Ok(count),
            None => Ok(self.nulls(array, elements)?.map_or(0, |nulls| nulls.null_count())),
        }
    }

    /// The offset at `address`, which is `width` bytes long and cannot be negative.
    pub(crate) fn number(&self, address: usize, width: usize) -> Result<usize> {
        last_number(&self.bytes(address, 0..width)?, width)
    }

    /// For a list or a map, the offsets of `range` from zero on, and the items that it covers. The
    /// slices of a table share all its items, and to check those for each would be quadratic.
    fn list_offsets(
        &self,
        array: &Checked,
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
                "the offsets run from {first} to {last}, which its child lacks"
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
        // SAFETY: the range is the whole of the owner, which nothing else can reach.
        Ok(Some((unsafe { wrap(copy.address(), copy.len(), Arc::new(copy)) }, first..last)))
    }

    fn with_buffers(
        &self,
        builder: ArrayDataBuilder,
        array: &Checked,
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

    fn nulls(&self, array: &Checked, elements: Range<usize>) -> Result<Option<NullBuffer>> {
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
        // SAFETY: the promise of `open`, which has waited for the bytes.
        unsafe {
            match self.array.is_on_host() {
                true => Ok(wrap(start, len, self.array.clone())),
                false => download(self.context, start..start + len),
            }
        }
    }
}

/// Copies bytes to the host, where they count against its limit.
///
/// # Safety
/// They must be live, and ready in the order of the context's stream.
unsafe fn download(context: &Context, bytes: Range<usize>) -> Result<Buffer> {
    let copy = context.allocate_host(bytes.len())?;
    // SAFETY: the caller's promise, and the copy is done before the buffer can be freed.
    unsafe { context.stream().copy(copy.address(), bytes.start, bytes.len())? };
    context.stream().synchronize()?;
    // SAFETY: the range is the whole of the owner, which nothing else can reach.
    Ok(unsafe { wrap(copy.address(), copy.len(), Arc::new(copy)) })
}

/// # Safety
/// `owner` must keep the bytes allocated and unchanged.
unsafe fn wrap(start: usize, len: usize, owner: Arc<dyn Allocation>) -> Buffer {
    let start = NonNull::new(start as *mut u8).expect("an allocation is not at address zero");
    // SAFETY: the caller's promise.
    unsafe { Buffer::from_custom_allocation(start, len, owner) }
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

    /// Says which column an invalid array is.
    pub(crate) fn naming(self, field: &Field) -> Self {
        match self {
            Error::InvalidArray { reason } => Error::in_column(field, reason),
            other => other,
        }
    }
}
