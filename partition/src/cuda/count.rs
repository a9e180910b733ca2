//! The first half of a pass: partition ids, counts for each tile, and their totals.

use super::abi::{self, Bounds, COUNT_THREADS, KEYS_PER_LAUNCH, SCAN_THREADS, padded};
use super::pass::Pass;
use super::{grid, launch};
use crate::Result;
use crate::keys::{Key, KeyKind, Modulus};

/// Their counts fill a 32-byte sector.
const MIN_BINS_PER_SCAN_BLOCK: usize = 8;

impl Pass<'_> {
    /// Waits for each section's elements by target. The first pass also hashes the keys.
    ///
    /// # Safety
    /// The source must be live in the order of the plan's stream.
    pub(super) unsafe fn count(&self, is_first: bool) -> Result<Vec<u32>> {
        let bounds = self.bounds();
        // SAFETY: the caller vouches for the source, and the scratch is sized for these grids.
        unsafe {
            if is_first {
                self.assign()?;
            }
            self.compose(&bounds)?;
            for sections in bounds[usize::from(is_first)..].chunks(abi::SECTIONS_PER_LAUNCH) {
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

    unsafe fn assign(&self) -> Result<()> {
        let plan = self.plan;
        let keys: Vec<_> = plan.keys.iter().map(|key| self.key(key)).collect();
        let launches = keys.len().div_ceil(KEYS_PER_LAUNCH).max(1);
        let hashes = (launches > 1).then(|| plan.context.allocate(4 * self.source.table.rows()));
        let hashes = hashes.transpose()?;
        for index in 0..launches {
            let keys = keys.chunks(KEYS_PER_LAUNCH).nth(index).unwrap_or_default();
            let assign = abi::Assign {
                pass: self.argument,
                hashes: hashes.as_ref().map_or(0, |hashes| hashes.address()),
                resumes: u32::from(index > 0),
                finishes: u32::from(index + 1 == launches),
                modulus: Modulus::new(plan.partitions() as u32),
                seed: plan.partitioning.seed,
                key_count: keys.len() as u32,
                keys: padded(keys),
            };
            let grid = grid(self.argument.group_count as usize, COUNT_THREADS);
            // SAFETY: the caller's promise.
            unsafe { launch(plan, &self.cuda.kernels.assign, grid, &assign)? };
        }
        Ok(())
    }

    fn key(&self, key: &Key) -> abi::Key {
        let table = &self.source.table;
        let start = |lane| table.start(&self.plan.layout, lane).unwrap_or(0);
        let (kind, values, width, string_bytes) = match key.kind {
            KeyKind::Null => (abi::KeyKind::Null, 0, 0, 0),
            KeyKind::Empty => (abi::KeyKind::FixedBytes, 0, 0, 0),
            KeyKind::Bool(lane) => (abi::KeyKind::Bool, start(lane), 0, 0),
            KeyKind::Fixed { lane, width: width @ (1 | 2 | 4 | 8) } if start(lane) % width == 0 => {
                (abi::KeyKind::Integer, start(lane), width, 0)
            }
            KeyKind::Fixed { lane, width } => (abi::KeyKind::FixedBytes, start(lane), width, 0),
            KeyKind::Float { lane, width } => (abi::KeyKind::Float, start(lane), width, 0),
            KeyKind::Bytes { offsets, bytes } => (
                abi::KeyKind::String,
                start(offsets),
                self.offset_width(offsets),
                table.origin(bytes),
            ),
        };
        let validity = key.validity.map_or(0, start);
        abi::Key { values, validity, string_bytes, kind, width: width as u32 }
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
