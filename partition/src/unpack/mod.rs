//! Joins parts into tables, so that one launch makes many tables.

mod copies;
mod job;
mod launch;

use self::copies::Copies;
pub(crate) use self::job::{Job, JobLane, JobSection, Piece, Task};
use crate::backend::{Backend, Plan};
use crate::internal::PartRun;
use crate::layout::{LaneKind, Layout, ROWS};
use crate::{Part, PartitionId, Result, Table};

/// A task of a very wide table still moves this much of each lane on average.
const MIN_LANE_BYTES: usize = 1024;

/// The arrays of a [`Job`] that depend on the layout alone.
pub(crate) struct Unpacker {
    sections: Vec<JobSection>,
    lanes: Vec<JobLane>,
}

impl Unpacker {
    pub(crate) fn new(layout: &Layout, task_bytes: usize) -> Self {
        let (mut sections, mut lanes) = (Vec::new(), Vec::new());
        for (section, outline) in layout.sections.iter().zip(&layout.unpacked.outlines) {
            let element_bits = 8 * outline.end.per_element + outline.end.bitmaps;
            sections.push(JobSection {
                first_lane: lanes.len() as u32,
                lane_count: section.lanes.len() as u32,
                granule: outline.granule as u32,
                elements_per_task: (8 * task_bytes / element_bits.max(1))
                    .max(MIN_LANE_BYTES * section.lanes.len() / outline.end.per_element.max(1))
                    .next_power_of_two() as u32,
            });
            lanes.extend(section.lanes.iter().map(|&lane| {
                let (width, child) = match layout.lanes[lane].kind {
                    LaneKind::Values { width } => (width, ROWS),
                    LaneKind::Offsets { width, child } => (width, child),
                    LaneKind::Bits => (0, ROWS),
                };
                JobLane {
                    in_part: layout.packed.positions[lane],
                    in_table: layout.unpacked.positions[lane],
                    width: width as u32,
                    child: child as u32,
                }
            }));
        }
        Unpacker { sections, lanes }
    }

    /// Makes one table of each group of parts.
    pub(crate) fn unpack(
        &self,
        plan: &Plan,
        backend: &dyn Backend,
        groups: &[&[Part]],
    ) -> Result<Vec<Table>> {
        let parts = groups.iter().map(|group| group.len()).sum();
        let mut copies = Copies::new(self, plan, groups.len(), parts)?;
        for (table, group) in groups.iter().enumerate() {
            group.iter().try_for_each(|part| copies.add_part(table, part))?;
        }
        copies.make_tables(backend)
    }

    /// Makes `tables` tables, each of the parts that `table_of` gives it, in the order of the runs.
    pub(crate) fn unpack_runs(
        &self,
        plan: &Plan,
        backend: &dyn Backend,
        runs: &[PartRun],
        (tables, table_of): (usize, impl Fn(PartitionId) -> usize),
    ) -> Result<Vec<Table>> {
        let mut copies = Copies::new(self, plan, tables, runs.iter().map(PartRun::len).sum())?;
        runs.iter().try_for_each(|run| copies.add_run(run, &table_of))?;
        copies.make_tables(backend)
    }
}
