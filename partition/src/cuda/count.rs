//! The first half of a pass: counts each tile's elements in each bin, and scans the counts.

use super::abi::{self, COUNT_THREADS, ROUND_THREADS, SCAN_THREADS, padded};
use super::pass::Pass;
use super::{grid, launch};
use crate::Result;

/// The counts of this many bins fill a 32-byte sector.
const MIN_BINS_PER_SCAN_BLOCK: usize = 8;
const ROUND_BLOCKS_PER_MULTIPROCESSOR: usize = 4;

impl Pass<'_> {
    /// Finds where each tile's elements start in their bin. `placed` is the address of the counts
    /// that earlier rounds put in each section and bin, to which this round's are added.
    ///
    /// # Safety
    /// The input and its ids must be ready, and stay allocated, in the order of the plan's stream,
    /// as must `placed`. [`Pass::find_nested_bounds`] must have run.
    pub(super) unsafe fn count(&self, are_rows_counted: bool, placed: Option<usize>) -> Result<()> {
        let bounds = self.bounds();
        // SAFETY: the caller guarantees the input, its ids and its bounds. `Pass::new` sized the
        // scratch for a block per group and section, and the scan is queued after all the counts.
        unsafe {
            for sections in bounds[usize::from(are_rows_counted)..].chunks(abi::SECTIONS_PER_LAUNCH)
            {
                let grid = grid(self.argument.group_count as usize, COUNT_THREADS);
                let argument = abi::CountTiles { pass: self.argument, sections: padded(sections) };
                launch(
                    self.plan,
                    &self.cuda.kernels.count_tiles,
                    grid.rows(sections.len() as u32),
                    &argument,
                )?;
            }
            self.scan(placed)
        }
    }

    /// Waits for the scan, and returns the element count of each section and bin.
    pub(super) fn totals(&self) -> Result<Vec<u32>> {
        let mut totals = vec![0; self.plan.layout.sections.len() * self.digit.all_bins];
        self.scratch.read(0, bytemuck::cast_slice_mut(&mut totals))?;
        Ok(totals)
    }

    /// Counts the elements of each round of `round_rows` rows, waits, and returns the counts as
    /// `[round][section][partition]`.
    ///
    /// # Safety
    /// The input and its stored ids must be ready, and stay allocated, in the order of the plan's
    /// stream. [`Pass::find_nested_bounds`] must have run.
    pub(super) unsafe fn count_rounds(&self, round_rows: usize) -> Result<Vec<u32>> {
        let (plan, hardware, bounds) = (self.plan, &self.cuda.hardware, self.bounds());
        let rounds = self.input.table.rows().div_ceil(round_rows);
        let mut round_counts = vec![0; rounds * plan.cells()];
        let mut out = plan.context.allocate(size_of_val(&round_counts[..]))?;
        out.fill(0)?;
        let window = plan.partitions().min(hardware.shared_bytes / 4);
        let wanted_blocks = hardware.multiprocessors
            * (hardware.shared_bytes / (4 * window)).min(ROUND_BLOCKS_PER_MULTIPROCESSOR);
        let blocks_per_round = (wanted_blocks / rounds)
            .clamp(1, round_rows.div_ceil(ROUND_THREADS * abi::ROWS_PER_THREAD));
        let pass = abi::Pass {
            all_bins: plan.partitions() as u32,
            digit_shift: 0,
            digit_mask: u32::MAX,
            ..self.argument
        };
        // SAFETY: the caller guarantees the input, its ids and its bounds. `out` has a count for
        // each round, section and partition, and shared memory one for each bin of the window.
        unsafe {
            for sections in bounds.chunks(abi::SECTIONS_PER_LAUNCH) {
                let argument = abi::CountRounds {
                    count_tiles: abi::CountTiles { pass, sections: padded(sections) },
                    out: out.address(),
                    round_rows: round_rows as u32,
                    blocks_per_round: blocks_per_round as u32,
                    sections: bounds.len() as u32,
                    window: window as u32,
                };
                let grid =
                    grid(rounds * blocks_per_round, ROUND_THREADS).rows(sections.len() as u32);
                launch(
                    plan,
                    &self.cuda.kernels.count_rounds,
                    grid.shared_bytes(4 * window as u32),
                    &argument,
                )?;
            }
        }
        out.read(0, bytemuck::cast_slice_mut(&mut round_counts))?;
        Ok(round_counts)
    }

    /// Computes the row bounds of each nested section from those of its parent.
    ///
    /// # Safety
    /// The input must be a valid table that is ready, and stays allocated, in the order of the
    /// plan's stream.
    pub(super) unsafe fn find_nested_bounds(&self) -> Result<()> {
        let (layout, table, bounds) = (&*self.plan.layout, &self.input.table, self.bounds());
        for section in layout.child_sections().filter(|&section| layout.is_nested(section)) {
            let buffer = layout.parent_of(section);
            let argument = abi::NestedBounds {
                parent: bounds[layout.section_of(buffer)],
                offsets: table.base(buffer),
                out: bounds[section].address,
                offset_width: self.offset_width(buffer) as u32,
                entries: table.rows() as u32 + 1,
            };
            let grid = grid((table.rows() + 1).div_ceil(COUNT_THREADS), COUNT_THREADS);
            // SAFETY: the scratch has `rows + 1` bounds for this section. Parents come first, so
            // the parent's bounds are queued already, and in a valid table they index these
            // offsets.
            unsafe { launch(self.plan, &self.cuda.kernels.nested_bounds, grid, &argument)? };
        }
        Ok(())
    }

    /// # Safety
    /// Every section must have been counted. `placed` must have a count for each section and bin,
    /// and stay allocated in the order of the plan's stream.
    unsafe fn scan(&self, placed: Option<usize>) -> Result<()> {
        let (bins, segments) = (self.digit.bins, self.input.segments.map_or(1, |all| all.count));
        let groups_per_segment = (self.argument.group_count as usize).div_ceil(segments);
        let bins_per_block = (SCAN_THREADS / groups_per_segment.next_power_of_two())
            .max(MIN_BINS_PER_SCAN_BLOCK)
            .min(bins.next_power_of_two());
        let scan = abi::Scan {
            pass: self.argument,
            first_groups: self.input.segments.map_or(0, |all| all.first_groups),
            totals: placed.unwrap_or(self.scratch.address()),
            continues: placed.is_some().into(),
            segments: segments as u32,
            bins_per_block: bins_per_block as u32,
        };
        let blocks = bins.div_ceil(bins_per_block) * segments * self.plan.layout.sections.len();
        // SAFETY: the grid covers each bin, segment and section once, and both the scratch and
        // `placed` have a total for each.
        unsafe { launch(self.plan, &self.cuda.kernels.scan, grid(blocks, SCAN_THREADS), &scan) }
    }
}
