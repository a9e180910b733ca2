//! Partitions a table into one part that all partitions share, so that each column stays in one piece.
//!
//! Any range of partitions is then a table without the copy that an unpack makes. But a partition cannot be
//! sent or fetched by itself.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::internal::retry_exclusively;
use gpushuffle_memory::{Spillable, Tier};

use crate::assignment::{Assignment, PartitionRun};
use crate::backend::{Destinations, Plan};
use crate::ffi::Owner;
use crate::keys::Keys;
use crate::layout::{Layout, ROWS};
use crate::slices::{MAX_PART_BYTES, SLICES_PER_DEVICE};
use crate::table::TableView;
use crate::{Error, HashFunction, Packed, Partitioner, Result, Scheme, Table};

/// The kernels find a buffer within a part by 32-bit arithmetic, and without offsets nothing else limits it.
const MAX_BYTES_WITHOUT_OFFSETS: usize = u32::MAX as usize;

/// A table's rows in the order of their partitions. It can be spilled while no table shares its memory.
#[derive(Debug)]
pub struct PartitionedTable {
    layout: Arc<Layout>,
    data: Spillable,
    /// As if the data were at address zero.
    view: TableView,
    /// The element at which each partition starts, and the last ends, as `[section][partition]`.
    bounds: Vec<Vec<usize>>,
}

impl PartitionedTable {
    /// `None` unless the partitioning is by hash, and the table suits a single part and the device's memory.
    pub fn new(partitioner: &Partitioner, table: &Table) -> Result<Option<Self>> {
        let Plan { context, layout, partitioning, .. } = &partitioner.plan;
        let table = table.conformed(context, layout)?;
        let Scheme::Hash(function) = partitioning.scheme() else { return Ok(None) };
        if !suits_one_part(partitioner, &table.view().counts()) {
            return Ok(None);
        }
        let ours = context.stream();
        ours.wait_for(table.context.stream())?;
        let new = Self::scatter(partitioner, function, &table);
        // The table is freed in its own stream's order, so that stream must wait for this work.
        table.context.stream().wait_for(ours).or_else(|_| ours.synchronize())?;
        match new {
            Err(error) if error.is_out_of_memory() => Ok(None),
            new => new.map(Some),
        }
    }

    fn scatter(
        Partitioner { plan, backend, .. }: &Partitioner,
        function: HashFunction,
        table: &Table,
    ) -> Result<Self> {
        let (layout, source) = (&*plan.layout, &*table.view());
        let assignment = Assignment::Hash(Keys::of(plan, function, source, &|_| {
            unreachable!("it has no dictionary")
        })?);
        let _arrays = plan.context.reserve_host(crate::pack::host_bytes(plan))?;
        let (counts, mut bounds) = (source.counts(), Vec::new());
        let part = plan.context.allocate(layout.packed.bytes(counts.iter().copied()))?;
        let mut share_part = |totals: &[u32]| {
            let destinations = Destinations::sharing(layout, part.address(), totals);
            let sections = destinations.of_cells.chunks(plan.partitions()).zip(&counts);
            bounds.extend(sections.map(|(of_section, &count)| {
                Vec::from_iter(of_section.iter().map(|own| own.first as usize).chain([count]))
            }));
            Ok(destinations)
        };
        // SAFETY: `new` checked that the table has the plan's layout, has a row and fits one part, and it
        // orders the streams. The totals add up to `counts`, for which the new part is sized.
        unsafe { backend.pack(plan, source, &assignment, &mut share_part)? };
        let mut view = TableView::of_part(layout, 0, &counts);
        // The offsets are as wide as their types say, and a column without a bitmap gets none.
        view.has_narrow_offsets = false;
        view.bases.iter_mut().zip(&source.bases).for_each(|(own, old)| *own = old.and(*own));
        let (layout, data) = (plan.layout.clone(), plan.context.spillable(part)?);
        Ok(PartitionedTable { layout, data, view, bounds })
    }

    /// A partition's rows, and the bytes of the table that its part would unpack into.
    pub fn size(&self, partition: usize) -> (usize, usize) {
        let count = |bounds: &Vec<usize>| bounds[partition + 1] - bounds[partition];
        (count(&self.bounds[ROWS]), self.layout.unpacked.bytes(self.bounds.iter().map(count)))
    }

    /// The rows of some partitions in place, unless they have been spilled.
    pub fn in_place(&self, partitions: Range<usize>) -> Option<Table> {
        let resident = self.data.keep_resident()?;
        Some(self.table_at(resident.address(), Arc::new(resident), partitions))
    }

    /// Packs the partitions that are `wanted`, each into a part of its own.
    pub fn pack(&self, partitioner: &Partitioner, wanted: &[bool]) -> Result<Vec<Packed>> {
        let (address, owner): (_, Owner) = match self.data.keep_resident() {
            Some(resident) => (resident.address(), Arc::new(resident)),
            None => {
                let context = self.data.context();
                let allocate = || Ok(context.allocate(self.data.len())?);
                let mut copy = retry_exclusively(context, allocate, Error::is_out_of_memory)?;
                self.data.copy_to(0..self.data.len(), &mut copy)?;
                (copy.address(), Arc::new(copy))
            }
        };
        let (rows, mut packed, mut next) = (&self.bounds[ROWS], Vec::new(), 0);
        for alike in wanted.chunk_by(|one, other| one == other) {
            let partitions = next..next + alike.len();
            next = partitions.end;
            if alike[0] {
                let table = self.table_at(address, owner.clone(), partitions.clone());
                let first = rows[partitions.start];
                let with_rows = partitions.filter(|&id| rows[id] < rows[id + 1]);
                let runs =
                    with_rows.map(|id| PartitionRun { end: rows[id + 1] - first, partition: id });
                packed.extend(partitioner.packing(&table)?.with_runs(runs.collect()).finish()?);
            }
        }
        Ok(packed)
    }

    /// `owner` must keep the data, or a copy of it, at `address`.
    fn table_at(&self, address: usize, owner: Owner, partitions: Range<usize>) -> Table {
        let mut view = self.view.clone();
        self.layout.buffer_ids().for_each(|buffer| view.relocate(&self.layout, buffer, address));
        let elements = |bounds: &Vec<usize>| bounds[partitions.start]..bounds[partitions.end];
        view.ranges = self.bounds.iter().map(elements).collect();
        Table::shared(self.data.context(), &self.layout, view, owner)
    }
}

fn suits_one_part(Partitioner { plan, backend, .. }: &Partitioner, counts: &[usize]) -> bool {
    let layout = &*plan.layout;
    // A part's offsets have 4 bytes, and its dictionary indices may have to be remapped.
    let is_a_table = layout.dictionaries.is_empty()
        && layout.child_sections().all(|section| layout.offsets(layout.parent_of(section)).0 == 4);
    if !is_a_table || counts[ROWS] == 0 || counts.iter().any(|&count| count > MAX_PART_BYTES) {
        return false;
    }
    let bytes = layout.packed.bytes(counts.iter().copied());
    // Reading any partition keeps all of them on the device, so half of the device must stay free.
    let capacity = plan.capacity.unwrap_or(usize::MAX);
    let held = plan.context.usage(Tier::Device).counters.current_bytes as usize;
    let room = (capacity / SLICES_PER_DEVICE).min((capacity / 2).saturating_sub(held));
    bytes <= if counts.len() == 1 { MAX_BYTES_WITHOUT_OFFSETS } else { MAX_PART_BYTES }
        && bytes + backend.scratch_bytes(plan, counts) <= room
}
