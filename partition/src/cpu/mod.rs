//! The CPU back end. Threads sort tiles of rows that fit their caches, and then gather each column
//! buffer into the parts.

mod assign;
mod bits;
mod buffers;
mod hash;
mod plan_copies;
mod row_hash;
mod scatter;
mod sort;
mod unpack;

use gpushuffle_memory::Stream;
use gpushuffle_memory::internal::Workers;

pub(crate) use self::assign::first_invalid_id;
use self::buffers::elements;
use self::sort::{SortedTiles, Tiling};
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::{Backend, Destinations, PartAllocator, Plan};
use crate::dictionary::{RemapTask, remap_on_host};
use crate::layout::ROWS;
use crate::table::TableView;
use crate::unpack::{PlanJob, UnpackJob};

pub(crate) struct Cpu;

impl Backend for Cpu {
    fn scratch_bytes(&self, plan: &Plan, counts: &[usize]) -> usize {
        Tiling::new(plan, counts[ROWS]).scratch_bytes()
    }

    fn scratch_allowance(&self) -> usize {
        64 << 20
    }

    unsafe fn pack(
        &self,
        plan: &Plan,
        table: &TableView,
        assignment: &Assignment,
        allocate_parts: PartAllocator<'_>,
    ) -> Result<()> {
        // SAFETY: the caller guarantees that the table and the assignment are valid, and the CPU's
        // memory is the host's. The destinations are sized for the tiles' own totals, and are
        // prepared before any tile is scattered.
        unsafe {
            if let Assignment::Column(ids) = assignment
                && let Some(row) = first_invalid_id(ids, 0..table.rows())
            {
                return ids.reject(plan, &Stream::host(), row);
            }
            let mut sorted = SortedTiles::new(plan, table, assignment)?;
            let Destinations { of_cells: destinations, parts } =
                allocate_parts(&sorted.assign_starts(plan, vec![0; plan.cells()]))?;
            if parts < plan.partitions() {
                sorted.assign_starts(plan, destinations.iter().map(|own| own.first).collect());
            }
            scatter::prepare_parts(plan, &destinations, parts);
            Workers::of(&plan.context).for_each(sorted.tiles(), |tile| {
                scatter::scatter_tile(plan, table, &destinations, &tile);
            });
        }
        Ok(())
    }

    unsafe fn plan_copies(&self, plan: &Plan, job: &PlanJob) -> Result<()> {
        // SAFETY: the caller guarantees a valid job, and the CPU's memory is the host's.
        unsafe { plan_copies::run(plan, job) };
        Ok(())
    }

    unsafe fn unpack(&self, plan: &Plan, job: &UnpackJob) -> Result<()> {
        // SAFETY: the caller guarantees a valid job whose tables nothing else uses, and the CPU's
        // memory is the host's.
        unsafe { unpack::run(plan, job) };
        Ok(())
    }

    unsafe fn remap(&self, plan: &Plan, tasks: usize, count: usize) -> Result<()> {
        // SAFETY: the caller guarantees that `count` tasks are at this address for the whole call.
        let tasks = unsafe { elements::<RemapTask>(tasks, 0..count) };
        Workers::of(&plan.context).for_each(tasks.iter(), |task| {
            let (width, to) = (task.width as usize, task.to as *mut u8);
            let bytes = task.count as usize * width;
            // SAFETY: the caller guarantees that the task's source and mapping are readable, and
            // that no other task uses its destination. `copy_from` allows `from` and `to` to be the
            // same.
            unsafe {
                to.copy_from(task.from as *const u8, bytes);
                let mapping = elements(task.mapping, 0..task.mapping_len);
                remap_on_host(mapping, std::slice::from_raw_parts_mut(to, bytes), width);
            }
        });
        Ok(())
    }

    fn task_bytes(&self) -> usize {
        256 << 10
    }
}
