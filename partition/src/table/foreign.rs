//! Finds the lanes of another library's table, in place where Arrow has them as the kernels do.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use gpushuffle_memory::Context;

use super::view::View;
use super::{Storage, Table};
use crate::ffi::{ArrowDeviceArray, Checked, Owner, Reader, import_batch};
use crate::layout::{LaneId, LaneKind, Layout, Node, ROWS, Shape};
use crate::{Error, Result};

/// Lanes in an array that is released when this is dropped.
pub(super) struct ForeignTable {
    pub(super) view: View,
    pub(super) array: Arc<ArrowDeviceArray>,
    context: Context,
    /// The lanes that the array lacks.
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
    /// As for [`import_batch`]. Of the buffers that stay on a GPU, only the first and last offsets
    /// are checked, so the others, the type ids and the dictionary indices must be valid.
    pub unsafe fn from_device_array(
        context: &Context,
        schema: SchemaRef,
        array: Arc<ArrowDeviceArray>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            match array.is_on_host() {
                true => Table::from_batch(context, &import_batch(context, schema, array)?),
                false => Table::in_place(context, schema, array),
            }
        }
    }

    /// # Safety
    /// As for [`Table::from_device_array`], and the context's kernels must reach the buffers.
    pub(super) unsafe fn in_place(
        context: &Context,
        schema: SchemaRef,
        array: Arc<ArrowDeviceArray>,
    ) -> Result<Self> {
        let layout = Arc::new(Layout::new(schema)?);
        // SAFETY: the caller's promise.
        let (table, reader) = unsafe { Reader::open(context, &layout, &array)? };
        let (fields, rows) = (layout.schema.fields(), table.in_buffers(0..table.len));
        let mut nulls = vec![0; fields.len()];
        for index in (0..fields.len()).filter(|&index| !fields[index].is_nullable()) {
            nulls[index] = reader.null_count(&table.children[index], rows.clone())?;
        }
        layout.check_columns(&layout.schema, |index| nulls[index] > 0)?;

        let mut view = View::empty(&layout);
        view.ranges[ROWS] = 0..table.len;
        let (copies, dictionaries) = Default::default();
        let mut finder = Finder { context, layout: &layout, reader, view, copies, dictionaries };
        for ((node, column), field) in layout.columns.iter().zip(&table.children).zip(fields) {
            finder.find(node, column, table.offset).map_err(|error| error.naming(field))?;
        }
        let Finder { view, copies, dictionaries, .. } = finder;
        layout.check_counts(&view.counts())?;
        let context = context.clone();
        let foreign = ForeignTable { view, array, context: context.clone(), _copies: copies };
        let storage = Storage::Foreign(Arc::new(foreign));
        Ok(Table { context, layout, storage, dictionaries: dictionaries.into() })
    }
}

struct Finder<'a> {
    context: &'a Context,
    layout: &'a Layout,
    reader: Reader<'a>,
    view: View,
    copies: Vec<Owner>,
    dictionaries: Vec<ArrayRef>,
}

impl Finder<'_> {
    /// Element `i` of the node's section is element `i + shift` of the array.
    fn find(&mut self, node: &Node, array: &Checked, shift: usize) -> Result<()> {
        let range = self.view.ranges[node.section].clone();
        // An array may leave out the buffers that no element needs, but kernels read an offset.
        if node.is_converted() || range.is_empty() || !is_aligned(array) {
            return self.copy(node, array, range.start + shift..range.end + shift);
        }
        let (first, addresses) = (shift + array.offset, array.buffers);
        if let Some(lane) = node.validity {
            self.view.origins[lane] = array.validity.map(|address| 8 * address + first);
        }
        match &node.shape {
            Shape::Bits(lane) => self.view.origins[*lane] = Some(8 * addresses[0] + first),
            Shape::Values(lane)
            | Shape::Bytes { offsets: lane, .. }
            | Shape::List { offsets: lane, .. }
            | Shape::SparseUnion { type_ids: lane, .. }
            | Shape::Dictionary { indices: lane, .. } => {
                self.view.origins[*lane] = Some(addresses[0] + first * self.layout.width(*lane));
            }
            _ => {}
        }
        match &node.shape {
            Shape::Bytes { offsets, bytes } => {
                let most = if addresses[1] == 0 { 0 } else { usize::MAX };
                self.view.origins[*bytes] = Some(addresses[1]);
                self.find_span(*offsets, range, most)
            }
            Shape::List { offsets, item } => {
                self.find_span(*offsets, range, array.children[0].len)?;
                self.find(item, &array.children[0], 0)
            }
            Shape::FixedList { offsets, item, size } => {
                self.make_offsets(*offsets, range, *size)?;
                self.find(item, &array.children[0], first * size)
            }
            Shape::Struct(fields) | Shape::SparseUnion { fields, .. } => {
                let mut pairs = fields.iter().zip(&array.children);
                pairs.try_for_each(|(field, child)| self.find(field, child, first))
            }
            Shape::Dictionary { .. } => {
                let values = &array.children[0];
                self.dictionaries.push(make_array(self.reader.array(values, 0..values.len)?));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Reads which elements of its child section a range of an offsets lane covers.
    fn find_span(&mut self, lane: LaneId, range: Range<usize>, most: usize) -> Result<()> {
        let (width, child) = self.layout.offsets(lane);
        let offset = |index| self.reader.number(self.view.origin(lane) + index * width, width);
        let (start, end) = (offset(range.start)?, offset(range.end)?);
        if start > end || end > most {
            let reason = format!("the offsets run from {start} to {end}, which its child lacks");
            return Err(Error::InvalidArray { reason });
        }
        self.view.ranges[child] = start..end;
        Ok(())
    }

    /// The offsets that a fixed-size list would have as a large list.
    fn make_offsets(&mut self, lane: LaneId, range: Range<usize>, size: usize) -> Result<()> {
        let mut entries = self.context.allocate_host(8 * (range.len() + 1))?;
        let entries = entries.as_mut_slice().expect("it is host memory");
        let numbers: &mut [usize] = bytemuck::cast_slice_mut(entries);
        numbers.iter_mut().zip(range.start..).for_each(|(entry, index)| *entry = index * size);
        let copy = self.context.upload(entries.len(), &[(0, entries)])?;
        self.view.origins[lane] = Some(copy.address().wrapping_sub(8 * range.start));
        self.view.ranges[self.layout.offsets(lane).1] = range.start * size..range.end * size;
        self.copies.push(Arc::new(copy));
        Ok(())
    }

    /// Makes a table of some of an array's elements, and takes the node's lanes from that.
    fn copy(&mut self, node: &Node, array: &Checked, elements: Range<usize>) -> Result<()> {
        let column = make_array(self.reader.array(array, elements)?);
        let schema = Schema::new(vec![Field::new("", node.data_type.clone(), true)]);
        let batch = RecordBatch::try_new(Arc::new(schema), vec![column]);
        let table = Table::from_batch(self.context, &batch.expect("the schema is the column's"))?;
        let (theirs, view) = (&*table.layout, table.view());
        // They have the same lanes, but for the validity at the start that the node may lack.
        for (lane, their_lane) in node.lanes.clone().rev().zip((0..theirs.lanes.len()).rev()) {
            let section = self.layout.lanes[lane].section;
            let shift = if section == node.section { self.view.ranges[section].start } else { 0 };
            let distance = shift * view.stride(theirs, their_lane);
            self.view.origins[lane] = view.origins[their_lane].map(|at| at.wrapping_sub(distance));
            if let LaneKind::Offsets { child, .. } = self.layout.lanes[lane].kind {
                self.view.ranges[child] = view.ranges[theirs.offsets(their_lane).1].clone();
            }
        }
        self.dictionaries.extend(table.dictionaries.iter().cloned());
        self.copies.push(Arc::new(table));
        Ok(())
    }
}

/// Whether kernels can load its numbers whole. Arrow only recommends alignment.
fn is_aligned(array: &Checked) -> bool {
    use DataType::*;
    let alignment = match array.data_type {
        Utf8 | Binary | List(_) | Map(..) => 4,
        LargeUtf8 | LargeBinary | LargeList(_) => 8,
        Dictionary(index, _) => index.primitive_width().unwrap_or(1),
        other => other.primitive_width().map_or(1, |width| width.min(16)),
    };
    array.buffers.first().is_none_or(|address| address.is_multiple_of(alignment))
}
