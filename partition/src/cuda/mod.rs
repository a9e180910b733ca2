//! The CUDA back end: count each tile's rows, scan the counts, then scatter.
//!
//! A pass sorts by one digit of the partition id. Every pass but the last writes one temporary part
//! that carries the ids along, and the next sorts each segment of that part by the next digit.

mod abi;
mod assign;
mod count;
mod kernels;
mod pass;
mod scatter;
mod tuning;

use gpushuffle_memory::Buffer;
use gpushuffle_memory::cuda::{Grid, Kernel};

use self::kernels::Kernels;
use self::pass::{Pass, id_width};
use self::scatter::Destination;
use self::tuning::{Digit, Hardware};
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::{Backend, Place, Placer, Plan};
use crate::layout::ROWS;
use crate::table::View;
use crate::unpack::Job;

pub(crate) struct Cuda {
    kernels: Kernels,
    hardware: Hardware,
    digits: Vec<Digit>,
}

/// Rows sorted by the digits so far, with their partition ids.
struct Sorted {
    table: View,
    ids: usize,
    /// The rows that share each value of those digits.
    segments: Vec<u32>,
    _memory: Buffer,
}

impl Cuda {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let device = plan.context.device();
        let hardware = Hardware::of(device.gpu_info().expect("the device is a GPU"));
        let kernels = Kernels::load(device, hardware.is_turing)?;
        Ok(Cuda { kernels, hardware, digits: hardware.digits(plan.partitions()) })
    }
}

impl Backend for Cuda {
    fn scratch_bytes(&self, plan: &Plan, counts: &[usize]) -> usize {
        let ids = counts[ROWS] * id_width(plan);
        let temporary = plan.layout.packed.bytes(counts.iter().copied()) + ids;
        let largest_pass = self.digits.iter().map(|digit| Pass::scratch_bytes(plan, digit, counts));
        ids + (self.digits.len() - 1) * temporary + largest_pass.max().unwrap_or(0)
    }

    fn scratch_allowance(&self) -> usize {
        224 << 20
    }

    unsafe fn pack(
        &self,
        plan: &Plan,
        table: &View,
        assignment: &Assignment,
        place: Placer<'_>,
    ) -> Result<()> {
        let ids = plan.context.allocate(table.rows() * id_width(plan))?;
        let segments = vec![table.rows() as u32];
        let mut source =
            Sorted { table: table.clone(), ids: ids.address(), segments, _memory: ids };
        for (index, digit) in self.digits.iter().enumerate() {
            let pass = Pass::new(self, plan, digit, &source)?;
            // SAFETY: the caller vouches for the table and its places, and the rest is our own.
            source = unsafe {
                let totals = pass.count((index == 0).then_some(assignment))?;
                if index + 1 == self.digits.len() {
                    return pass.scatter(&Destination::Parts(&place(&totals)?));
                }
                let (sorted, places) = lay_out_temporary(plan, &source.table, &totals)?;
                pass.scatter(&Destination::Temporary { places: &places, ids: sorted.ids })?;
                sorted
            };
        }
        unreachable!("there is at least one digit")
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
        32 << 10
    }
}

/// One part for all the rows, in which the targets follow each other, and then their ids.
fn lay_out_temporary(plan: &Plan, table: &View, totals: &[u32]) -> Result<(Sorted, Vec<Place>)> {
    let (layout, counts) = (&plan.layout, table.counts());
    let part_bytes = layout.packed.bytes(counts.iter().copied());
    let memory = plan.context.allocate(part_bytes + counts[ROWS] * id_width(plan))?;

    let targets = totals.len() / counts.len();
    let mut places = Vec::with_capacity(totals.len());
    let mut address = memory.address() + layout.packed.header_bytes;
    for (section, totals) in totals.chunks(targets).enumerate() {
        let mut first = 0;
        for total in totals {
            places.push(Place { address, count: counts[section] as u32, first });
            first += total;
        }
        address += layout.packed.section_bytes(section, counts[section]);
    }
    let sorted = Sorted {
        table: View::of_part(layout, memory.address(), &counts),
        ids: memory.address() + part_bytes,
        segments: totals[..targets].to_vec(),
        _memory: memory,
    };
    Ok((sorted, places))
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
