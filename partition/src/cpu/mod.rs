//! The CPU back end. Threads sort tiles of rows that fit their caches, then gather each lane.

mod bits;
mod hash;
mod lanes;
mod scatter;
mod sort;
mod unpack;

use self::sort::{SortedTiles, Tiling};
use crate::Result;
use crate::backend::{Backend, Placer, Plan};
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

    unsafe fn pack(&self, plan: &Plan, table: &View, place: Placer<'_>) -> Result<()> {
        // SAFETY: the caller vouches for the table and the places.
        unsafe {
            let mut sorted = SortedTiles::new(plan, table)?;
            let places = place(&sorted.assign_starts(plan))?;
            scatter::prepare_parts(plan, &places);
            plan.context.workers().for_each(sorted.tiles(), |tile| {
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

    fn task_bytes(&self) -> usize {
        256 << 10
    }
}
