//! Exports a table as an `ArrowDeviceArray`. Column buffers are shared in place wherever the
//! kernels' form is Arrow's.

use std::sync::Arc;

use super::export::BatchExporter;
use super::view::TableView;
use super::{Storage, Table};
use crate::ffi::{ArrowDeviceArray, ExportedArray, Owner};
use crate::layout::{BufferId, Node, Shape};
use crate::nulls::count_nulls_on_device;
use crate::partitioner::pack_parts;
use crate::{Partitioner, Partitioning, Result};

impl Table {
    /// Exports the table, sharing its memory. The array outlives the table and its context, though
    /// not a stream that the context has borrowed. Its consumer must wait for `sync_event`.
    /// Releasing it waits for all the work that is queued on the GPU, unless the consumer has
    /// [named its stream](ArrowDeviceArray::set_consumer_stream).
    ///
    /// This waits for the stream only to count the nulls of nullable columns. The values of
    /// dictionaries are copied from the host. String and list views, dense unions and run-end encoding
    /// are copied by way of the host. A slice is copied on the device, unless its offsets start at zero
    /// and its bitmaps at a multiple of 32 bits.
    pub fn to_device_array(&self) -> Result<ArrowDeviceArray> {
        match self.context.device().is_cpu() {
            true => Ok(ArrowDeviceArray::from_batch(&self.to_batch()?)),
            false => self.export_in_place(),
        }
    }

    pub(super) fn export_in_place(&self) -> Result<ArrowDeviceArray> {
        self.export(true)
    }

    /// A copy whose buffers start with its first row.
    fn compacted(&self) -> Result<Table> {
        let copier =
            Partitioner::new(&self.context, self.schema().clone(), &Partitioning::single())?;
        copier.unpack(&pack_parts(&copier, self)?)
    }

    fn export(&self, may_compact: bool) -> Result<ArrowDeviceArray> {
        let owner: Owner = match &self.storage {
            Storage::Unpacked(memory, _) | Storage::Uploaded(memory, _) => memory.clone(),
            Storage::Borrowed(host) => host.clone(),
            Storage::Shared(shared) => shared.clone(),
            Storage::Foreign(foreign) => {
                // Dropping the table waits for the stream, and only then releases the array.
                let owner: Owner = foreign.clone();
                let mut array = ExportedArray::alias(&foreign.array.array, &owner);
                // SAFETY: the array was checked against this schema, and is ready on this stream.
                unsafe { array.make_explicit(&self.context, self.schema())? };
                return array.into_device_array(&self.context);
            }
        };
        let view = self.view();
        let exporter =
            DeviceExporter { table: self, view: &view, null_counts: self.null_counts()?, owner };
        if may_compact && self.layout.columns.iter().any(|node| exporter.starts_midway(node)) {
            match self.compacted() {
                // Going through the host takes less of the device.
                Err(error) if error.is_out_of_memory() => {}
                copy => return copy?.export(false),
            }
        }
        let children = self.layout.columns.iter().map(|node| exporter.array(node));
        let children = children.collect::<Result<_>>()?;
        let (len, null_count, buffers) = (view.rows(), Some(0), vec![0]);
        let table = ExportedArray { len, null_count, buffers, children, ..Default::default() };
        table.into_device_array(&self.context)
    }

    /// The null count of each validity buffer, by its id. Arrow allows -1 for an unknown count, but
    /// cuDF reads that as a number of nulls.
    pub(super) fn null_counts(&self) -> Result<Vec<usize>> {
        fn find_validity(node: &Node, buffers: &mut Vec<BufferId>) {
            buffers.extend(node.validity);
            node.children().iter().for_each(|child| find_validity(child, buffers));
        }
        let (layout, mut buffers) = (&*self.layout, Vec::new());
        layout.columns.iter().for_each(|node| find_validity(node, &mut buffers));
        let (view, mut counts) = (self.view(), vec![0; layout.buffers.len()]);
        let bits_of = |buffer| {
            let (start, len) =
                (view.start(layout, buffer)?, view.ranges[layout.section_of(buffer)].len());
            (len > 0).then(|| (buffer, start..start + len))
        };
        let (buffers, bitmaps): (Vec<_>, Vec<_>) = buffers.into_iter().filter_map(bits_of).unzip();
        // SAFETY: these are the table's own bitmaps, which are ready on its context's stream.
        let nulls = unsafe { count_nulls_on_device(&self.context, &bitmaps)? };
        buffers.into_iter().zip(nulls).for_each(|(buffer, nulls)| counts[buffer] = nulls);
        Ok(counts)
    }
}

struct DeviceExporter<'a> {
    table: &'a Table,
    view: &'a TableView,
    null_counts: Vec<usize>,
    owner: Owner,
}

impl DeviceExporter<'_> {
    fn array(&self, node: &Node) -> Result<ExportedArray> {
        let Table { context, layout, dictionaries, .. } = self.table;
        let Some(buffers) = self.buffers(node) else {
            let (view, copy) = self.table.download(&Vec::from_iter(node.buffers.clone()))?;
            // SAFETY: the table is valid, and only this node is exported, whose buffers were just
            // downloaded into `copy`.
            let host =
                unsafe { BatchExporter::new(context, layout, &view, dictionaries, Arc::new(copy)) };
            return ExportedArray::upload(context, &host.array(node)?);
        };
        let len = self.view.ranges[node.section].len();
        let null_count = if node.data_type.is_null() { len } else { self.null_count(node) };
        let dictionary = match node.shape {
            Shape::Dictionary { dict_id, .. } => {
                Some(Box::new(ExportedArray::upload(context, &dictionaries[dict_id].to_data())?))
            }
            _ => None,
        };
        let children = node.children().iter().map(|child| self.array(child));
        Ok(ExportedArray {
            len,
            offset: 0,
            null_count: Some(null_count),
            buffers,
            children: children.collect::<Result<_>>()?,
            dictionary,
            owners: vec![self.owner.clone()],
        })
    }

    /// Whether the node or one of its children could be shared if it were not a slice.
    fn starts_midway(&self, node: &Node) -> bool {
        !node.is_converted()
            && (self.buffers(node).is_none()
                || node.children().iter().any(|child| self.starts_midway(child)))
    }

    fn null_count(&self, node: &Node) -> usize {
        node.validity.map_or(0, |buffer| self.null_counts[buffer])
    }

    /// The addresses of the node's Arrow buffers, or `None` if they cannot be shared as an array at
    /// offset zero.
    fn buffers(&self, node: &Node) -> Option<Vec<usize>> {
        let (layout, view) = (&*self.table.layout, self.view);
        let start = |buffer| view.start(layout, buffer);
        // cuDF reads a bitmap in place, as aligned words of 32 bits.
        let bits = |buffer| start(buffer).filter(|bit| bit % 32 == 0).map(|bit| bit / 8);
        let offsets = |id| start(id).filter(|_| view.ranges[layout.offsets(id).1].start == 0);
        let validity = node.validity.filter(|_| self.null_count(node) > 0).map_or(Some(0), bits)?;
        Some(match node.shape {
            Shape::Empty if node.data_type.is_null() => vec![],
            Shape::Empty => vec![validity, 0],
            Shape::Struct(_) | Shape::FixedList { .. } => vec![validity],
            Shape::Bits(buffer) => vec![validity, bits(buffer)?],
            Shape::Values(id) | Shape::Dictionary { indices: id, .. } => vec![validity, start(id)?],
            Shape::Bytes { offsets: id, bytes } => vec![validity, offsets(id)?, start(bytes)?],
            Shape::List { offsets: buffer, .. } => vec![validity, offsets(buffer)?],
            Shape::SparseUnion { type_ids, .. } => vec![start(type_ids)?],
            Shape::Views { .. }
            | Shape::ListView { .. }
            | Shape::DenseUnion { .. }
            | Shape::RunEnds(_) => return None,
        })
    }
}
