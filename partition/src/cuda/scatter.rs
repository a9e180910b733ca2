//! The second half of a pass: moves every column buffer to its destinations.

use super::abi::{
    self, RUN_THREADS, RowBounds, RunBuffer, STEPS_PER_LAUNCH, Step, StepKind, WARP, padded,
};
use super::arrays::{ArrayId, KernelArrays, UploadedArrays};
use super::pass::{Pass, id_width};
use super::tuning::{STAGE_PADDING, SharedMemory};
use super::{Cuda, grid, launch};
use crate::Result;
use crate::backend::Plan;
use crate::layout::{BufferId, BufferKind, BufferPosition, ROWS};

/// This many blocks keep a multiprocessor busy.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;
const BITMAP_BYTES_PER_WARP: usize = 2048;
const MAX_PREPARE_WARPS: usize = 1 << 15;

/// The addresses of the scratch that tells `move_runs` where each row's child elements go.
#[derive(Clone, Copy)]
struct RunScratch {
    long_runs: usize,
    slots: usize,
    starts: usize,
}

pub(super) fn run_scratch_bytes(plan: &Plan, counts: &[usize]) -> usize {
    match counts.len() {
        1 => 0,
        sections => long_run_list_bytes(plan, counts) + 4 * sections * counts[ROWS],
    }
}

fn long_run_list_bytes(plan: &Plan, counts: &[usize]) -> usize {
    let sections = plan.layout.packed.sections.iter().zip(counts).skip(1);
    let bytes: usize = sections.map(|(section, count)| section.end.per_element * count).sum();
    abi::CHUNK_LIST_HEADER_BYTES + bytes / abi::LONG_RUN_BYTES * abi::CHUNK_RECORD_BYTES
}

impl Cuda {
    /// Writes the header, leading offsets and padding of parts, and sets all their bits. Each
    /// section has `all_bins` destinations, and only the first `parts` are prepared.
    ///
    /// # Safety
    /// The destinations must describe whole parts that nothing else uses, and that stay allocated
    /// in the order of the plan's stream.
    pub(super) unsafe fn prepare(
        &self,
        plan: &Plan,
        arrays: &UploadedArrays,
        destinations: ArrayId,
        (all_bins, parts): (usize, usize),
        counts: &[usize],
    ) -> Result<()> {
        let (geometry, warps) = (&plan.layout.packed, parts * counts.len());
        let bitmaps =
            geometry.sections.iter().zip(counts).map(|(g, count)| g.bitmap_buffers * count / 8);
        let blocks_y =
            (bitmaps.max().unwrap_or(0) / BITMAP_BYTES_PER_WARP).min(MAX_PREPARE_WARPS / warps);
        let prepare = abi::Prepare {
            destinations: arrays.address(destinations),
            geometries: arrays.address(KernelArrays::GEOMETRIES),
            all_bins: all_bins as u32,
            parts: parts as u32,
            sections: counts.len() as u32,
            header_bytes: geometry.header_bytes as u32,
        };
        let grid = grid((warps * WARP).div_ceil(abi::PREPARE_THREADS), abi::PREPARE_THREADS);
        // SAFETY: the grid has a warp for each section of each part, and surplus warps return. Each
        // writes only within its part, which the caller guarantees.
        unsafe { launch(plan, &self.kernels.prepare, grid.rows(blocks_y.max(1) as u32), &prepare) }
    }
}

impl Pass<'_> {
    /// If the destinations share one temporary part, `ids` is the byte offset from its first
    /// section at which the rows' ids go.
    ///
    /// # Safety
    /// The pass must have been counted. The destinations must be sized for its totals, prepared,
    /// and used by nothing else.
    pub(super) unsafe fn scatter(mut self, destinations: usize, ids: Option<usize>) -> Result<()> {
        let (context, counts) = (&self.plan.context, self.input.table.counts());
        self.argument.destinations = destinations;

        let run_memory =
            (counts.len() > 1).then(|| context.allocate(run_scratch_bytes(self.plan, &counts)));
        let run_memory = run_memory.transpose()?;
        let runs = run_memory.as_ref().map(|memory| {
            let slots = memory.address() + long_run_list_bytes(self.plan, &counts);
            RunScratch { long_runs: memory.address(), slots, starts: slots + 4 * counts[ROWS] }
        });
        let bounds = self.bounds();
        // SAFETY: the caller guarantees the counts and the destinations. `runs` is sized for this
        // input, and the scatters fill it before `move_runs` reads it.
        unsafe {
            for (index, steps) in self.steps(ids, &bounds).chunks(STEPS_PER_LAUNCH).enumerate() {
                self.scatter_rows(steps, runs, index == 0)?;
            }
            runs.map_or(Ok(()), |runs| self.move_runs(runs, &bounds))
        }
    }

    fn steps(&self, ids: Option<usize>, bounds: &[RowBounds]) -> Vec<Step> {
        let layout = &*self.plan.layout;
        let mut steps =
            Vec::from_iter(layout.sections[ROWS].buffers.iter().filter_map(|&id| self.step(id)));
        let nested = layout.child_sections().filter(|&section| layout.is_nested(section));
        steps.extend(nested.map(|section| Step {
            kind: StepKind::Bounds,
            source: bounds[section].address,
            width: bounds[section].width,
            operand: section as u32,
            ..Step::default()
        }));
        if let Some(fixed) = ids {
            let position = BufferPosition { fixed, ..BufferPosition::default() };
            let width = id_width(self.plan) as u32;
            steps.push(Step { source: self.input.ids, position, width, ..Step::default() });
        }
        // Sorting by width puts narrow buffers side by side, so that they share stages.
        steps.sort_by_key(|step| std::cmp::Reverse(step.width));
        steps
    }

    fn step(&self, buffer: BufferId) -> Option<Step> {
        let layout = &*self.plan.layout;
        let source = self.input.table.start(layout, buffer)?;
        let (kind, width, operand) = match layout.kind(buffer) {
            BufferKind::Bits => (StepKind::Bits, 0, 0),
            BufferKind::Offsets { child, .. } => {
                (StepKind::Offsets, self.offset_width(buffer), child)
            }
            BufferKind::Values { width } => match 1 << (width | source | 16).trailing_zeros() {
                unit @ ..=8 if unit == width => (StepKind::Values, width, 0),
                unit => (StepKind::WideValues, width, unit),
            },
        };
        let position = layout.packed.positions[buffer];
        Some(Step {
            source,
            position,
            kind,
            width: width as u32,
            operand: operand as u32,
            ..Step::default()
        })
    }

    /// # Safety
    /// The conditions of [`Pass::scatter`] must hold, `steps` must come from [`Pass::steps`], and
    /// `runs` must be sized for the input if that has child sections.
    unsafe fn scatter_rows(
        &self,
        steps: &[Step],
        runs: Option<RunScratch>,
        is_first: bool,
    ) -> Result<()> {
        let (threads, tile_rows) = (self.digit.threads, self.digit.tile_rows());
        let mut steps = steps.to_vec();
        let (mut first_steps, mut used, mut stage_bytes) = (vec![0], 0, 0);
        for (index, step) in steps.iter_mut().enumerate() {
            let bytes = match step.kind {
                StepKind::WideValues => 0,
                StepKind::Bits => tile_rows / 8 + STAGE_PADDING,
                _ => tile_rows * step.width as usize + STAGE_PADDING,
            };
            if used + bytes > self.digit.max_stage_bytes() {
                first_steps.push(index as u8);
                used = 0;
            }
            step.stage_offset = used as u32;
            used += bytes;
            stage_bytes = used.max(stage_bytes);
        }
        let stage_count = first_steps.len();
        first_steps.push(steps.len() as u8);

        // With few tiles, several blocks divide a tile's stages among them, though each has to rank
        // it.
        let wanted_blocks = self.cuda.hardware.multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
        let stages_per_block = stage_count.div_ceil((wanted_blocks / self.tile_count).max(1));
        let shared = SharedMemory::new(self.digit, stage_bytes);
        let scatter = abi::Scatter {
            pass: self.argument,
            slots_out: runs.filter(|_| is_first).map_or(0, |runs| runs.slots),
            starts_out: runs.map_or(0, |runs| runs.starts),
            stage_bytes: stage_bytes as u32,
            order_offset: shared.order as u32,
            bins_offset: shared.bins as u32,
            stage_count: stage_count as u32,
            stages_per_block: stages_per_block as u32,
            first_steps: padded(&first_steps),
            steps: padded(&steps),
        };
        let grid = grid(self.tile_count, threads)
            .rows(stage_count.div_ceil(stages_per_block) as u32)
            .shared_bytes(shared.total as u32);
        let kernels = &self.cuda.kernels;
        let kernel = if self.digit.is_tall { &kernels.scatter_tall } else { &kernels.scatter };
        // SAFETY: the grid has a block per tile with the digit's threads, and `shared` is sized for
        // the largest stage. The caller guarantees the steps' sources and the destinations.
        unsafe { launch(self.plan, kernel, grid, &scatter) }
    }

    /// # Safety
    /// The conditions of [`Pass::scatter`] must hold, and [`Pass::scatter_rows`] must have been
    /// queued to fill `scratch` for every step.
    unsafe fn move_runs(&self, scratch: RunScratch, bounds: &[RowBounds]) -> Result<()> {
        let (layout, kernels) = (&*self.plan.layout, &self.cuda.kernels);
        let run_buffer = |(id, buffer): (BufferId, &crate::layout::ColumnBuffer)| {
            let base = self.input.table.bases[id].filter(|_| buffer.section != ROWS)?;
            let (width, child) = match buffer.kind {
                BufferKind::Values { width } => (width, ROWS),
                BufferKind::Offsets { child, .. } => (self.offset_width(id), child),
                BufferKind::Bits => (0, ROWS),
            };
            let (position, bounds) = (layout.packed.positions[id], bounds[buffer.section]);
            Some(RunBuffer { base, position, bounds, width: width as u32, child: child as u32 })
        };
        let buffers: Vec<_> = layout.buffers.iter().enumerate().filter_map(run_buffer).collect();
        let RunScratch { long_runs, slots, starts } = scratch;
        let blocks = self.tile_count * (self.digit.tile_rows() / RUN_THREADS);
        let long_blocks = self.cuda.hardware.multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
        // SAFETY: the grid has a thread per slot, which reads what the scatter wrote to `scratch`.
        // The chunk list is emptied first, and has room for a chunk per `LONG_RUN_BYTES` of the
        // input.
        unsafe {
            self.plan.context.stream().fill(long_runs, 0, abi::CHUNK_LIST_HEADER_BYTES)?;
            for buffers in buffers.chunks(abi::RUN_BUFFERS_PER_LAUNCH) {
                let argument = abi::MoveRuns {
                    pass: self.argument,
                    slots,
                    starts,
                    long_runs,
                    buffers: padded(buffers),
                };
                let grid = grid(blocks, RUN_THREADS).rows(buffers.len() as u32);
                launch(self.plan, &kernels.move_runs, grid, &argument)?;
            }
            launch(self.plan, &kernels.move_long_runs, grid(long_blocks, RUN_THREADS), &long_runs)
        }
    }
}
