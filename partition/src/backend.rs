//! What a device has to do. Everything else is the same code on the CPU and the GPU.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use gpushuffle_memory::Context;

use crate::assignment::Assignment;
use crate::dictionary::Dictionaries;
use crate::layout::Layout;
use crate::table::View;
use crate::unpack::Job;
use crate::{Partitioning, Result};

/// What one partitioner works with.
pub(crate) struct Plan {
    pub(crate) context: Context,
    pub(crate) layout: Arc<Layout>,
    /// The positions of the partitioning's columns.
    pub(crate) keys: Vec<usize>,
    pub(crate) dictionaries: Arc<Dictionaries>,
    pub(crate) partitioning: Partitioning,
    /// The least device memory that a part may have to be unpacked in.
    pub(crate) capacity: Option<usize>,
}

impl Plan {
    pub(crate) fn partitions(&self) -> usize {
        self.partitioning.partitions
    }

    /// The length of a table with an entry for each section and partition, section by section.
    pub(crate) fn cells(&self) -> usize {
        self.layout.sections.len() * self.partitions()
    }
}

/// Where one section of one partition's rows goes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Place {
    /// The start of the section in its part.
    pub(crate) address: usize,
    /// The elements that the section holds.
    pub(crate) count: u32,
    /// The first of them that is this partition's, for when partitions share a part.
    pub(crate) first: u32,
}

/// Turns the element count of every section and partition into their places.
pub(crate) type Placer<'a> = &'a mut dyn FnMut(&[u32]) -> Result<Vec<Place>>;

pub(crate) trait Backend: Send + Sync {
    /// The device memory that packing takes besides the table and the result.
    fn scratch_bytes(&self, plan: &Plan, counts: &[usize]) -> usize;

    /// The most scratch that is worth taking at once.
    fn scratch_allowance(&self) -> usize;

    /// Counts each partition's elements, asks `place` once where they go, and writes whole parts.
    ///
    /// # Safety
    /// `table` must have a row and the plan's layout, fit in one part, and be ready and stay
    /// allocated in the order of the plan's stream. So must the memory of the places, and what the
    /// assignment points to, which must be of the same rows.
    unsafe fn pack(
        &self,
        plan: &Plan,
        table: &View,
        assignment: &Assignment,
        place: Placer<'_>,
    ) -> Result<()>;

    /// Copies parts into tables.
    ///
    /// # Safety
    /// The job's parts must be valid, its tables ours to write, and all of it must stay allocated
    /// in the order of the plan's stream.
    unsafe fn unpack(&self, plan: &Plan, job: &Job) -> Result<()>;

    /// Runs the `count` [`RemapTask`](crate::dictionary::RemapTask)s at `tasks`.
    ///
    /// # Safety
    /// As for [`Backend::unpack`].
    unsafe fn remap(&self, plan: &Plan, tasks: usize, count: usize) -> Result<()>;

    /// About how many bytes one task of an unpack job should move.
    fn task_bytes(&self) -> usize;
}
