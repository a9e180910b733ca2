//! The CUDA back end: count each tile's rows, scan the counts, then scatter.
//!
//! A pass sorts by one digit of the partition id. If one is not enough, see [`rounds`].

mod abi;
mod assign;
mod count;
mod kernels;
mod pass;
mod rounds;
mod scatter;
mod tables;
mod tuning;

use self::kernels::Kernels;
use self::pass::{Pass, Source, id_width};
use self::scatter::run_scratch_bytes;
use self::tables::Tables;
use self::tuning::{Digit, Hardware};
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::{Backend, Placer, Plan};
use crate::layout::ROWS;
use crate::table::View;
use crate::unpack::Job;
use gpushuffle_memory::internal::{Grid, Kernel};

pub(crate) struct Cuda {
    kernels: Kernels,
    hardware: Hardware,
    digits: Vec<Digit>,
}

impl Cuda {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let device = plan.context.device();
        let hardware = Hardware::of(device.gpu_info().expect("the device is a GPU"));
        let kernels = Kernels::load(device, hardware.is_turing)?;
        let layout = &*plan.layout;
        let is_narrow = layout.sections.len() == 1
            && (0..layout.lanes.len()).all(|lane| layout.width(lane) <= 4);
        Ok(Cuda { kernels, hardware, digits: hardware.digits(plan.partitions(), is_narrow) })
    }
}

impl Backend for Cuda {
    fn scratch_bytes(&self, plan: &Plan, counts: &[usize]) -> usize {
        let moving = match self.digits.len() {
            1 => run_scratch_bytes(plan, counts),
            _ => rounds::scratch_bytes(self, plan, counts),
        };
        counts[ROWS] * id_width(plan) + Pass::scratch_bytes(plan, &self.digits[0], counts) + moving
    }

    fn scratch_allowance(&self) -> usize {
        320 << 20
    }

    unsafe fn pack(
        &self,
        plan: &Plan,
        table: &View,
        assignment: &Assignment,
        place: Placer<'_>,
    ) -> Result<()> {
        if self.digits.len() > 1 {
            // SAFETY: the caller's promise.
            return unsafe { rounds::pack(self, plan, (table, assignment), place) };
        }
        // Other sections are counted by the stored ids.
        let key = assign::plain_key(table, assignment).filter(|_| plan.layout.sections.len() == 1);
        let stored =
            plan.context.allocate(if key.is_some() { 0 } else { table.rows() * id_width(plan) })?;
        let (ids, key_width) = key.unwrap_or((stored.address(), 0));
        let source = Source { table: table.clone(), ids, key_width, segments: None };
        let pass = Pass::new(self, plan, &self.digits[0], &source)?;
        // SAFETY: the caller vouches for the table and its places, and the rest is our own.
        unsafe {
            let are_rows_counted = pass.assign(assignment)?;
            pass.compose()?;
            pass.count(are_rows_counted, None)?;
            let mut tables = Tables::new(plan);
            let places = tables.push(&place(&pass.totals()?)?);
            let tables = tables.upload(plan)?;
            self.prepare(
                plan,
                &tables,
                places,
                (plan.partitions(), plan.partitions()),
                &table.counts(),
            )?;
            pass.scatter(tables.address(places), None)
        }
    }

    unsafe fn unpack(&self, plan: &Plan, job: &Job) -> Result<()> {
        // SAFETY: the caller vouches for the job, and each block takes one task.
        unsafe {
            launch(plan, &self.kernels.unpack, grid(job.task_count, abi::UNPACK_THREADS), job)
        }
    }

    unsafe fn remap(&self, plan: &Plan, tasks: usize, count: usize) -> Result<()> {
        // SAFETY: the caller vouches for the tasks, and each block takes one.
        unsafe { launch(plan, &self.kernels.remap, grid(count, abi::REMAP_THREADS), &tasks) }
    }

    fn task_bytes(&self) -> usize {
        64 << 10
    }
}

fn grid(blocks: usize, threads: usize) -> Grid {
    Grid::new(blocks as u32, threads as u32)
}

/// # Safety
/// As for [`Kernel::launch`].
unsafe fn launch<T: Copy>(plan: &Plan, kernel: &Kernel, grid: Grid, argument: &T) -> Result<()> {
    // SAFETY: the caller's promise.
    Ok(unsafe { kernel.launch(plan.context.stream(), grid, argument) }?)
}
