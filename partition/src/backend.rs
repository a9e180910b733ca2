//! The trait that the CPU and CUDA back ends implement. All other code is the same on both.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use gpushuffle_memory::Context;

use crate::assignment::Assignment;
use crate::dictionary::Dictionaries;
use crate::field_path::FieldPath;
use crate::layout::Layout;
use crate::table::TableView;
use crate::unpack::{PlanJob, UnpackJob};
use crate::{Partitioning, Result};

/// A partitioner's context, layout, partitioning and dictionaries.
pub(crate) struct Plan {
    pub(crate) context: Context,
    pub(crate) layout: Arc<Layout>,
    /// The indices of the key columns, or of the column that holds the partition ids.
    pub(crate) keys: Vec<FieldPath>,
    pub(crate) dictionaries: Arc<Dictionaries>,
    pub(crate) partitioning: Partitioning,
    /// The smallest device memory that a part may have to be unpacked in, on any rank.
    pub(crate) capacity: Option<usize>,
}

impl Plan {
    pub(crate) fn partitions(&self) -> usize {
        self.partitioning.partitions
    }

    /// The length of an array with an entry for each section and partition, as
    /// `[section][partition]`.
    pub(crate) fn cells(&self) -> usize {
        self.layout.sections.len() * self.partitions()
    }
}

/// Where one section of one partition's rows goes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Destination {
    /// The address of the section in its part.
    pub(crate) address: usize,
    /// How many elements the section holds.
    pub(crate) count: u32,
    /// The index of this partition's first element. It is zero unless partitions share a part.
    pub(crate) first: u32,
}

/// Where all the rows go.
pub(crate) struct Destinations {
    /// As `[section][partition]`.
    pub(crate) of_cells: Vec<Destination>,
    /// How many partitions at the start have a part to prepare: all, or else one whose part they all share.
    pub(crate) parts: usize,
}

impl Destinations {
    /// Puts bins after each other in the part at `address`. `totals` has their elements, as `[section][bin]`.
    pub(crate) fn sharing(layout: &Layout, address: usize, totals: &[u32]) -> Self {
        let (mut address, mut of_cells) = (address + layout.packed.header_bytes, Vec::new());
        for (section, totals) in totals.chunks(totals.len() / layout.sections.len()).enumerate() {
            let (count, mut first) = (totals.iter().sum(), 0);
            for total in totals {
                of_cells.push(Destination { address, count, first });
                first += total;
            }
            address += layout.packed.section_bytes(section, count as usize);
        }
        Destinations { of_cells, parts: 1 }
    }
}

/// Allocates the parts for the element counts of every section and partition, and returns their
/// destinations.
pub(crate) type PartAllocator<'a> = &'a mut dyn FnMut(&[u32]) -> Result<Destinations>;

pub(crate) trait Backend: Send + Sync {
    /// The device memory that packing takes besides the table and the result.
    fn scratch_bytes(&self, plan: &Plan, counts: &[usize]) -> usize;

    /// The most scratch memory that one slice should take.
    fn scratch_allowance(&self) -> usize;

    /// Counts each partition's elements, calls `allocate_parts` once, and writes the whole parts.
    ///
    /// # Safety
    /// `table` must be a valid table of the plan's layout, with at least one row, that fits in one
    /// part. `assignment` must be for the same rows. The memory that both point to must be ready,
    /// and stay allocated, in the order of the plan's stream. The destinations that
    /// `allocate_parts` returns must be sized for its counts, used by nothing else, and stay
    /// allocated likewise.
    unsafe fn pack(
        &self,
        plan: &Plan,
        table: &TableView,
        assignment: &Assignment,
        allocate_parts: PartAllocator<'_>,
    ) -> Result<()>;

    /// Writes the copies and tasks of `job.unpack`.
    ///
    /// # Safety
    /// The job must have a run, and each run a record. The records must have the plan's layout, be in
    /// order within a run, and be of the job's partitions. Each table section must start with nothing
    /// planned, and have room for its tasks from `next_task` on. There must be room for all copies.
    /// Nothing else may use those, and all must stay allocated in the order of the plan's stream.
    unsafe fn plan_copies(&self, plan: &Plan, job: &PlanJob) -> Result<()>;

    /// Copies parts into tables.
    ///
    /// # Safety
    /// The job must have a task, and describe valid parts and tables of the plan's layout. Nothing
    /// else may use the tables, and all the memory must stay allocated in the order of the plan's
    /// stream.
    unsafe fn unpack(&self, plan: &Plan, job: &UnpackJob) -> Result<()>;

    /// Runs the `count` [`RemapTask`](crate::dictionary::RemapTask)s at `tasks`.
    ///
    /// # Safety
    /// The tasks and their sources and mappings must be ready, their destinations disjoint and used
    /// by nothing else, and all of it must stay allocated in the order of the plan's stream.
    unsafe fn remap(&self, plan: &Plan, tasks: usize, count: usize) -> Result<()>;

    /// About how many bytes one task of an unpack job should move.
    fn task_bytes(&self) -> usize;
}
