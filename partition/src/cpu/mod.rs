//! The CPU back end. Threads sort tiles of rows that fit their caches, then gather each lane.

mod assign;
mod bits;
mod hash;
mod lanes;
mod row_hash;
mod scatter;
mod sort;
mod unpack;

use gpushuffle_memory::Stream;
use gpushuffle_memory::internal::Workers;

pub(crate) use self::assign::first_invalid_id;
use self::lanes::elements;
use self::sort::{SortedTiles, Tiling};
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::{Backend, Placer, Plan};
use crate::dictionary::{RemapTask, remap_on_host};
use crate::layout::ROWS;
use crate::table::View;
use crate::unpack::Job;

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
        table: &View,
        assignment: &Assignment,
        place: Placer<'_>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the table and the places.
        unsafe {
            if let Assignment::Column(ids) = assignment
                && let Some(row) = first_invalid_id(ids, 0..table.rows())
            {
                return ids.refuse(plan, &Stream::host(), row);
            }
            let mut sorted = SortedTiles::new(plan, table, assignment)?;
            let places = place(&sorted.assign_starts(plan))?;
            scatter::prepare_parts(plan, &places);
            Workers::of(&plan.context).for_each(sorted.tiles(), |tile| {
                scatter::scatter_tile(plan, table, &places, &tile);
            });
        }
        Ok(())
    }

    unsafe fn unpack(&self, plan: &Plan, job: &Job) -> Result<()> {
        // SAFETY: the caller vouches for the job.
        unsafe { unpack::run(plan, job) };
        Ok(())
    }

    unsafe fn remap(&self, plan: &Plan, tasks: usize, count: usize) -> Result<()> {
        // SAFETY: the caller vouches for the tasks.
        let tasks = unsafe { elements::<RemapTask>(tasks, 0..count) };
        Workers::of(&plan.context).for_each(tasks.iter(), |task| {
            let (width, to) = (task.width as usize, task.to as *mut u8);
            let bytes = task.count as usize * width;
            // SAFETY: as above, and each task has its own indices.
            unsafe {
                to.copy_from(task.from as *const u8, bytes);
                let targets = elements(task.targets, 0..task.target_count);
                remap_on_host(targets, std::slice::from_raw_parts_mut(to, bytes), width);
            }
        });
        Ok(())
    }

    fn task_bytes(&self) -> usize {
        256 << 10
    }
}
