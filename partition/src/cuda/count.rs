//! The first half of a pass: counts for each tile, and their totals.

use super::abi::{self, Bounds, COUNT_THREADS, SCAN_THREADS, padded};
use super::pass::Pass;
use super::{grid, launch};
use crate::Result;
use crate::assignment::Assignment;

/// Their counts fill a 32-byte sector.
const MIN_BINS_PER_SCAN_BLOCK: usize = 8;

impl Pass<'_> {
    /// Waits for each section's elements by target. The first pass also assigns the partitions.
    ///
    /// # Safety
    /// The source and the assignment must be live in the order of the plan's stream.
    pub(super) unsafe fn count(&self, assignment: Option<&Assignment>) -> Result<Vec<u32>> {
        let bounds = self.bounds();
        // SAFETY: the caller vouches for the source, and the scratch is sized for these grids.
        unsafe {
            let are_rows_counted = assignment.map_or(Ok(false), |rule| self.assign(rule))?;
            self.compose(&bounds)?;
            for sections in bounds[usize::from(are_rows_counted)..].chunks(abi::SECTIONS_PER_LAUNCH)
            {
                let grid = grid(self.argument.group_count as usize, COUNT_THREADS);
                let measure = abi::Measure { pass: self.argument, sections: padded(sections) };
                launch(
                    self.plan,
                    &self.cuda.kernels.measure,
                    grid.rows(sections.len() as u32),
                    &measure,
                )?;
            }
            self.scan()?;
        }
        let mut totals = vec![0; bounds.len() * self.digit.targets];
        self.scratch.read(0, bytemuck::cast_slice_mut(&mut totals))?;
        Ok(totals)
    }

    /// Fills in the bounds of nested sections, each from its parent's.
    unsafe fn compose(&self, bounds: &[Bounds]) -> Result<()> {
        let (layout, table) = (&*self.plan.layout, &self.source.table);
        for section in layout.child_sections().filter(|&section| layout.is_nested(section)) {
            let lane = layout.parent_of(section);
            let compose = abi::Compose {
                parent: bounds[layout.lanes[lane].section],
                offsets: table.origin(lane),
                out: bounds[section].address,
                offset_width: self.offset_width(lane) as u32,
                entries: table.rows() as u32 + 1,
            };
            let grid = grid((table.rows() + 1).div_ceil(COUNT_THREADS), COUNT_THREADS);
            // SAFETY: the caller's promise.
            unsafe { launch(self.plan, &self.cuda.kernels.compose, grid, &compose)? };
        }
        Ok(())
    }

    unsafe fn scan(&self) -> Result<()> {
        let (bins, segments) = (self.digit.bins, self.source.segments.len());
        let groups_per_segment = (self.argument.group_count as usize).div_ceil(segments);
        let bins_per_block = (SCAN_THREADS / groups_per_segment.next_power_of_two())
            .max(MIN_BINS_PER_SCAN_BLOCK)
            .min(bins.next_power_of_two());
        let scan = abi::Scan {
            pass: self.argument,
            first_groups: self.first_groups,
            totals: self.scratch.address(),
            segments: segments as u32,
            bins_per_block: bins_per_block as u32,
        };
        let blocks = bins.div_ceil(bins_per_block) * segments * self.plan.layout.sections.len();
        // SAFETY: the caller's promise.
        unsafe { launch(self.plan, &self.cuda.kernels.scan, grid(blocks, SCAN_THREADS), &scan) }
    }
}
