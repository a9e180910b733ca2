//! The CUDA back end, which is a radix sort by partition id: it counts each tile's rows, scans the
//! counts, and then scatters.
//!
//! A pass sorts by one digit of the id. [`rounds`] handles ids of several digits.

mod abi;
mod arrays;
mod assign;
mod count;
mod count_valid;
mod gather_offsets;
mod kernels;
mod pass;
mod rounds;
mod scatter;
mod tuning;

use self::arrays::KernelArrays;
pub(crate) use self::count_valid::count_valid;
pub(crate) use self::gather_offsets::gather_offsets;
use self::kernels::Kernels;
use self::pass::{Pass, PassInput, id_width};
use self::scatter::run_scratch_bytes;
use self::tuning::{Digit, Hardware};
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::{Backend, Destinations, PartAllocator, Plan};
use crate::layout::ROWS;
use crate::table::TableView;
use crate::unpack::{PlanJob, UnpackJob};
use gpushuffle_memory::internal::{Grid, Kernel};

pub(crate) struct Cuda {
    kernels: Kernels,
    hardware: Hardware,
    digits: Vec<Digit>,
}

impl Cuda {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let device = plan.context.device();
        let (hardware, kernels) = (Hardware::of(device), Kernels::load(device)?);
        let layout = &*plan.layout;
        let is_narrow = layout.sections.len() == 1
            && layout.buffer_ids().all(|buffer| layout.width(buffer) <= 4);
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
        table: &TableView,
        assignment: &Assignment,
        allocate_parts: PartAllocator<'_>,
    ) -> Result<()> {
        if self.digits.len() > 1 {
            // SAFETY: `rounds::pack` needs a valid table, assignment and destinations, which this
            // method's caller guarantees, and more than one digit.
            return unsafe { rounds::pack(self, plan, (table, assignment), allocate_parts) };
        }
        // Child sections are counted by the stored ids, so only a table without any can skip them.
        let key = assign::plain_key(table, assignment).filter(|_| plan.layout.sections.len() == 1);
        let stored =
            plan.context.allocate(if key.is_some() { 0 } else { table.rows() * id_width(plan) })?;
        let (ids, key_width) = key.unwrap_or((stored.address(), 0));
        let input = PassInput { table: table.clone(), ids, key_width, segments: None };
        let pass = Pass::new(self, plan, &self.digits[0], &input)?;
        // SAFETY: the caller guarantees the table and the assignment, and `stored` has room for the
        // ids. Each step is queued after those that it needs, the destinations are sized for this
        // pass's totals, and all scratch is freed in the stream's order.
        unsafe {
            let are_rows_counted = pass.assign(assignment)?;
            pass.find_nested_bounds()?;
            pass.count(are_rows_counted, None)?;
            let mut arrays = KernelArrays::new(plan);
            let Destinations { of_cells, parts } = allocate_parts(&pass.totals()?)?;
            let destinations = arrays.push(&of_cells);
            let arrays = arrays.upload(plan)?;
            self.prepare(plan, &arrays, destinations, (plan.partitions(), parts), &table.counts())?;
            pass.scatter(arrays.address(destinations), None)
        }
    }

    unsafe fn plan_copies(&self, plan: &Plan, job: &PlanJob) -> Result<()> {
        let blocks = (job.table_count as usize * abi::WARP).div_ceil(abi::PLAN_THREADS);
        // SAFETY: the caller guarantees a valid job. The grid has a warp per table, and surplus warps return.
        unsafe { launch(plan, &self.kernels.plan_copies, grid(blocks, abi::PLAN_THREADS), job) }
    }

    unsafe fn unpack(&self, plan: &Plan, job: &UnpackJob) -> Result<()> {
        // SAFETY: the caller guarantees a valid job, and the grid has exactly one block per task.
        unsafe {
            launch(plan, &self.kernels.unpack, grid(job.task_count, abi::UNPACK_THREADS), job)
        }
    }

    unsafe fn remap(&self, plan: &Plan, tasks: usize, count: usize) -> Result<()> {
        // SAFETY: the caller guarantees `count` valid tasks, and the grid has exactly one block for
        // each.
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
/// `T` must be the kernel's argument struct, the kernel must stay in bounds with this grid and
/// argument, and its memory must stay allocated in the order of the plan's stream.
unsafe fn launch<T: Copy>(plan: &Plan, kernel: &Kernel, grid: Grid, argument: &T) -> Result<()> {
    // SAFETY: the caller guarantees the argument's layout, the grid, and that the memory outlives
    // the kernel on this stream.
    Ok(unsafe { kernel.launch(plan.context.stream(), grid, argument) }?)
}
