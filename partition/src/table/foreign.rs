//! Imports another library's device array as a table. Column buffers are used in place wherever
//! Arrow's form is the kernels' form.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use gpushuffle_memory::Context;

use super::import::even_offsets;
use super::view::TableView;
use super::{Storage, Table};
use crate::ffi::{ArrayReader, ArrowDeviceArray, CheckedArray, Owner, import_batch};
use crate::layout::{BufferId, BufferKind, Layout, Node, ROWS, Shape};
use crate::{Error, Result};

/// Column buffers in another library's array, which is released when this is dropped.
pub(super) struct ForeignTable {
    pub(super) view: TableView,
    pub(super) array: Arc<ArrowDeviceArray>,
    context: Context,
    /// The buffers that had to be built or copied.
    _copies: Vec<Owner>,
}

impl Drop for ForeignTable {
    /// The producer may reuse the memory as soon as it is released, on any stream.
    fn drop(&mut self) {
        // A stream that fails here has stopped, so it no longer uses the memory either.
        _ = self.context.stream().synchronize();
    }
}

impl Table {
    /// A table that shares the memory of an array on the context's GPU. Work on it is ordered after
    /// the array's `sync_event`. Dropping its last clone waits for the context's stream, and only
    /// then lets go of the array. A failure drops only this reference to it.
    ///
    /// The values of dictionaries are copied to the host. String and list views, dense unions,
    /// run-end encoding and misaligned buffers are copied by way of the host. An array that is on
    /// the host is taken as by [`import_batch`] and [`Table::from_batch`].
    ///
    /// # Safety
    /// The array must meet the conditions of [`import_batch`]. Of the buffers that stay on a GPU,
    /// only the first and last offsets are checked, so the other offsets, the type ids and the
    /// dictionary indices must be valid.
    pub unsafe fn from_device_array(
        context: &Context,
        schema: SchemaRef,
        array: Arc<ArrowDeviceArray>,
    ) -> Result<Self> {
        // SAFETY: the caller guarantees the pointers and buffers that both paths need. The second
        // is for device memory, and it refuses a GPU other than the context's.
        unsafe {
            match array.is_on_host() {
                true => Table::from_batch(context, &import_batch(context, schema, array)?),
                false => Table::import_in_place(context, schema, array),
            }
        }
    }

    /// # Safety
    /// The array must meet the conditions of [`Table::from_device_array`]. If it is on the host,
    /// the context must be the CPU's.
    pub(super) unsafe fn import_in_place(
        context: &Context,
        schema: SchemaRef,
        array: Arc<ArrowDeviceArray>,
    ) -> Result<Self> {
        let layout = Arc::new(Layout::new(schema)?);
        // SAFETY: the caller guarantees the array's pointers and buffers, and the reader is given
        // only `table`'s columns below.
        let (table, reader) = unsafe { ArrayReader::open(context, &layout, &array)? };
        let (fields, rows) = (layout.schema.fields(), table.in_buffers(0..table.len));
        let mut nulls = vec![0; fields.len()];
        for index in (0..fields.len()).filter(|&index| !fields[index].is_nullable()) {
            nulls[index] = reader.null_count(&table.children[index], rows.clone())?;
        }
        layout.check_columns(&layout.schema, |index| nulls[index] > 0)?;

        let mut view = TableView::empty(&layout);
        view.ranges[ROWS] = 0..table.len;
        let (copies, dictionaries) = Default::default();
        let mut importer =
            ForeignImporter { context, layout: &layout, reader, view, copies, dictionaries };
        for ((node, column), field) in layout.columns.iter().zip(&table.children).zip(fields) {
            let imported = importer.import(node, column, table.offset);
            imported.map_err(|error| error.with_column(field))?;
        }
        let ForeignImporter { view, copies, dictionaries, .. } = importer;
        layout.check_counts(&view.counts())?;
        let context = context.clone();
        let foreign = ForeignTable { view, array, context: context.clone(), _copies: copies };
        let storage = Storage::Foreign(Arc::new(foreign));
        Ok(Table { context, layout, storage, dictionaries: dictionaries.into() })
    }
}

struct ForeignImporter<'a> {
    context: &'a Context,
    layout: &'a Layout,
    reader: ArrayReader<'a>,
    view: TableView,
    copies: Vec<Owner>,
    dictionaries: Vec<ArrayRef>,
}

impl ForeignImporter<'_> {
    /// Points the view at an array's buffers. Element `i` of the node's section is element `i +
    /// shift` of the array.
    fn import(&mut self, node: &Node, array: &CheckedArray, shift: usize) -> Result<()> {
        let range = self.view.ranges[node.section].clone();
        // An array may leave out the buffers that no element needs, but kernels read an offset.
        if node.is_converted() || range.is_empty() || !is_aligned(array) {
            return self.copy(node, array, range.start + shift..range.end + shift);
        }
        let (first, addresses) = (shift + array.offset, array.buffers);
        if let Some(buffer) = node.validity {
            self.view.bases[buffer] = array.validity.map(|address| 8 * address + first);
        }
        match (&node.shape, node.first_buffer()) {
            (Shape::FixedList { .. }, _) | (_, None) => {}
            (Shape::Bits(_), Some(id)) => self.view.bases[id] = Some(8 * addresses[0] + first),
            (_, Some(id)) => {
                self.view.bases[id] = Some(addresses[0] + first * self.layout.width(id))
            }
        }
        match &node.shape {
            Shape::Bytes { offsets, bytes } => {
                let most = if addresses[1] == 0 { 0 } else { usize::MAX };
                self.view.bases[*bytes] = Some(addresses[1]);
                self.read_span(*offsets, range, most)
            }
            Shape::List { offsets, item } => {
                self.read_span(*offsets, range, array.children[0].len)?;
                self.import(item, &array.children[0], 0)
            }
            Shape::FixedList { offsets, item, size } => {
                self.make_offsets(*offsets, range, *size)?;
                self.import(item, &array.children[0], first * size)
            }
            Shape::Struct(fields) | Shape::SparseUnion { fields, .. } => {
                let mut pairs = fields.iter().zip(&array.children);
                pairs.try_for_each(|(field, child)| self.import(field, child, first))
            }
            Shape::Dictionary { .. } => {
                let values = &array.children[0];
                self.dictionaries.push(make_array(self.reader.array(values, 0..values.len)?));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Reads which elements of its child section a range of an offsets buffer covers.
    fn read_span(&mut self, buffer: BufferId, range: Range<usize>, most: usize) -> Result<()> {
        let (width, child) = self.layout.offsets(buffer);
        let offset = |index| self.reader.number(self.view.base(buffer) + index * width, width);
        let (start, end) = (offset(range.start)?, offset(range.end)?);
        if start > end || end > most {
            let reason = format!("the offsets run from {start} to {end}, outside its child array");
            return Err(Error::InvalidArray { reason });
        }
        self.view.ranges[child] = start..end;
        Ok(())
    }

    /// Uploads the offsets that a fixed-size list would have as a large list.
    fn make_offsets(&mut self, buffer: BufferId, range: Range<usize>, size: usize) -> Result<()> {
        let offsets = even_offsets(self.context, range.clone(), size)?;
        let entries = offsets.as_slice().expect("it is host memory");
        let copy = self.context.upload(entries.len(), &[(0, entries)])?;
        self.view.bases[buffer] = Some(copy.address().wrapping_sub(8 * range.start));
        self.view.ranges[self.layout.offsets(buffer).1] = range.start * size..range.end * size;
        self.copies.push(Arc::new(copy));
        Ok(())
    }

    /// Copies a range of an array by way of the host, and points the view at the copy's buffers.
    fn copy(&mut self, node: &Node, array: &CheckedArray, elements: Range<usize>) -> Result<()> {
        let column = make_array(self.reader.array(array, elements)?);
        let schema = Schema::new(vec![Field::new("", node.data_type.clone(), true)]);
        let batch = RecordBatch::try_new(Arc::new(schema), vec![column]);
        let table = Table::from_batch(self.context, &batch.expect("the schema is the column's"))?;
        let (theirs, view) = (&*table.layout, table.view());
        // Both have the same buffers, except that the node may lack the first, which is the
        // validity.
        for (buffer, their_id) in node.buffers.clone().rev().zip(theirs.buffer_ids().rev()) {
            let section = self.layout.section_of(buffer);
            let shift = if section == node.section { self.view.ranges[section].start } else { 0 };
            let distance = shift * view.stride(theirs, their_id);
            self.view.bases[buffer] = view.bases[their_id].map(|at| at.wrapping_sub(distance));
            if let BufferKind::Offsets { child, .. } = self.layout.kind(buffer) {
                self.view.ranges[child] = view.ranges[theirs.offsets(their_id).1].clone();
            }
        }
        self.dictionaries.extend(table.dictionaries.iter().cloned());
        self.copies.push(Arc::new(table));
        Ok(())
    }
}

/// Whether the array's values or offsets are aligned for kernels. Arrow only recommends alignment.
fn is_aligned(array: &CheckedArray) -> bool {
    use DataType::*;
    let alignment = match array.data_type {
        Utf8 | Binary | List(_) | Map(..) => 4,
        LargeUtf8 | LargeBinary | LargeList(_) => 8,
        Dictionary(index, _) => index.primitive_width().unwrap_or(1),
        other => other.primitive_width().map_or(1, |width| width.min(16)),
    };
    array.buffers.first().is_none_or(|address| address.is_multiple_of(alignment))
}
