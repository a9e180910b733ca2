//! Describes a table's lanes to another library, in place where Arrow has them as the kernels do.

use std::sync::Arc;

use super::export::Exporter;
use super::view::View;
use super::{Storage, Table};
use crate::Result;
use crate::ffi::{ArrowDeviceArray, Exported, Owner};
use crate::layout::{LaneId, Node, Shape};
use crate::nulls::count_nulls;

impl Table {
    /// Exports the table, sharing its memory. The array outlives the table and its context, though
    /// not a stream that the context has borrowed. Its consumer must wait for `sync_event`.
    /// Releasing it waits for all the work that is queued on the GPU, unless the consumer has
    /// [named its stream](ArrowDeviceArray::set_consumer_stream).
    ///
    /// This waits for the stream only to count the nulls of nullable columns. The values of
    /// dictionaries are copied from the host. String and list views, dense unions, run-end encoding
    /// and the columns of a sliced batch are copied by way of the host.
    pub fn to_device_array(&self) -> Result<ArrowDeviceArray> {
        match self.context.device().is_cpu() {
            true => Ok(ArrowDeviceArray::from_batch(&self.to_batch()?)),
            false => self.share(),
        }
    }

    pub(super) fn share(&self) -> Result<ArrowDeviceArray> {
        let owner: Owner = match &self.storage {
            Storage::Unpacked(buffer, _) | Storage::Uploaded(buffer, _) => buffer.clone(),
            Storage::Borrowed(host) => host.clone(),
            Storage::Shared(shared) => shared.clone(),
            Storage::Foreign(foreign) => {
                // Dropping the table waits for the stream, and only then releases the array.
                let owner: Owner = foreign.clone();
                let mut array = Exported::alias(&foreign.array.array, &owner);
                // SAFETY: the array was checked against this schema, and is ready on this stream.
                unsafe { array.make_explicit(&self.context, self.schema())? };
                return array.into_device_array(&self.context);
            }
        };
        let view = self.view();
        let sharer = Sharer { table: self, view: &view, null_counts: self.null_counts()?, owner };
        let children = self.layout.columns.iter().map(|node| sharer.array(node));
        let children = children.collect::<Result<_>>()?;
        let (len, null_count) = (view.rows(), Some(0));
        let table = Exported { len, null_count, buffers: vec![0], children, ..Exported::default() };
        table.into_device_array(&self.context)
    }

    /// By lane. Arrow lets them be unknown, but cuDF takes that for a count.
    pub(super) fn null_counts(&self) -> Result<Vec<usize>> {
        fn find_validity(node: &Node, lanes: &mut Vec<LaneId>) {
            lanes.extend(node.validity);
            node.children().iter().for_each(|child| find_validity(child, lanes));
        }
        let (layout, mut lanes) = (&*self.layout, Vec::new());
        layout.columns.iter().for_each(|node| find_validity(node, &mut lanes));
        let (view, copy) = self.download(&lanes)?;
        let mut counts = vec![0; layout.lanes.len()];
        for lane in lanes {
            let len = view.ranges[layout.lanes[lane].section].len();
            if let Some(start) = view.start(layout, lane).filter(|_| len > 0) {
                let bytes = copy.as_slice().expect("it is host memory");
                counts[lane] = count_nulls(&self.context, bytes, start - 8 * copy.address(), len);
            }
        }
        Ok(counts)
    }
}

struct Sharer<'a> {
    table: &'a Table,
    view: &'a View,
    null_counts: Vec<usize>,
    owner: Owner,
}

impl Sharer<'_> {
    fn array(&self, node: &Node) -> Result<Exported> {
        let Table { context, layout, dictionaries, .. } = self.table;
        let Some(buffers) = self.buffers(node) else {
            let (view, copy) = self.table.download(&Vec::from_iter(node.lanes.clone()))?;
            // SAFETY: the node's lanes are in the copy, and no others are read.
            let host =
                unsafe { Exporter::new(context, layout, &view, dictionaries, Arc::new(copy)) };
            return Exported::upload(context, &host.array(node)?);
        };
        let len = self.view.ranges[node.section].len();
        let null_count = if node.data_type.is_null() { len } else { self.null_count(node) };
        let dictionary = match node.shape {
            Shape::Dictionary { slot, .. } => {
                Some(Box::new(Exported::upload(context, &dictionaries[slot].to_data())?))
            }
            _ => None,
        };
        Ok(Exported {
            len,
            offset: 0,
            null_count: Some(null_count),
            buffers,
            children: node
                .children()
                .iter()
                .map(|child| self.array(child))
                .collect::<Result<_>>()?,
            dictionary,
            owners: vec![self.owner.clone()],
        })
    }

    fn null_count(&self, node: &Node) -> usize {
        node.validity.map_or(0, |lane| self.null_counts[lane])
    }

    /// The node's own buffers, unless its lanes are not those of an array at offset zero.
    fn buffers(&self, node: &Node) -> Option<Vec<usize>> {
        let (layout, view) = (&*self.table.layout, self.view);
        let start = |lane| view.start(layout, lane);
        let bits = |lane| start(lane).filter(|bit| bit % 8 == 0).map(|bit| bit / 8);
        let offsets = |lane| start(lane).filter(|_| view.ranges[layout.offsets(lane).1].start == 0);
        let validity = node.validity.filter(|_| self.null_count(node) > 0).map_or(Some(0), bits)?;
        Some(match node.shape {
            Shape::Empty if node.data_type.is_null() => vec![],
            Shape::Empty => vec![validity, 0],
            Shape::Struct(_) | Shape::FixedList { .. } => vec![validity],
            Shape::Bits(lane) => vec![validity, bits(lane)?],
            Shape::Values(lane) | Shape::Dictionary { indices: lane, .. } => {
                vec![validity, start(lane)?]
            }
            Shape::Bytes { offsets: lane, bytes } => vec![validity, offsets(lane)?, start(bytes)?],
            Shape::List { offsets: lane, .. } => vec![validity, offsets(lane)?],
            Shape::SparseUnion { type_ids, .. } => vec![start(type_ids)?],
            Shape::Views { .. }
            | Shape::ListView { .. }
            | Shape::DenseUnion { .. }
            | Shape::RunEnds(_) => return None,
        })
    }
}
