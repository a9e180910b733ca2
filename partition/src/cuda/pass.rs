//! Cuts the input of one radix pass into tiles, and allocates the scratch that its kernels share.

use std::ops::Range;

use gpushuffle_memory::Buffer;

use super::Cuda;
use super::abi::{self, Group, RowBounds};
use super::arrays::{ArrayId, KernelArrays};
use super::tuning::Digit;
use crate::Result;
use crate::backend::{Destination, Plan};
use crate::layout::{BufferId, ROWS, SectionId};
use crate::modulus::Modulus;
use crate::table::TableView;

/// Enough groups to fill the GPU twice, and few enough that their scan is quick.
const GROUPS_PER_MULTIPROCESSOR: usize = 8;

/// The rows that a pass sorts, which are in order of the earlier digits, and their partition ids.
pub(super) struct PassInput {
    pub table: TableView,
    pub ids: usize,
    /// If this is not zero, `ids` points to keys of this width, which the scatter hashes again.
    pub key_width: u32,
    /// `None` if all the rows are one segment.
    pub segments: Option<Segments<usize>>,
}

/// The ranges of rows that are sorted separately, each cut into groups of tiles. A segment is a
/// round, or the rows that agree in the earlier digits.
#[derive(Clone, Copy)]
pub(super) struct Segments<Array> {
    pub count: usize,
    group_count: usize,
    groups: Array,
    /// Each segment's first group, and one past the last.
    pub first_groups: Array,
}

pub(super) struct Pass<'a> {
    pub cuda: &'a Cuda,
    pub plan: &'a Plan,
    pub digit: &'a Digit,
    pub input: &'a PassInput,
    pub argument: abi::Pass,
    /// Holds the totals, the group starts, the tile starts and the nested bounds, in that order.
    pub scratch: Buffer,
    /// The address of the row bounds of every nested section.
    nested_bounds: usize,
    pub tile_count: usize,
}

/// The width in bytes of a stored partition id.
pub(super) fn id_width(plan: &Plan) -> usize {
    match plan.partitions() {
        ..=0x100 => 1,
        0x101..=0x1_0000 => 2,
        _ => 4,
    }
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        cuda: &'a Cuda,
        plan: &'a Plan,
        digit: &'a Digit,
        input: &'a PassInput,
    ) -> Result<Self> {
        let (rows, sections) = (input.table.rows(), plan.layout.sections.len());
        let tiles_per_group = tiles_per_group(cuda, digit, rows);
        let (group_count, groups) = match input.segments {
            None => (rows.div_ceil(tiles_per_group * digit.tile_rows()), 0),
            Some(Segments { group_count, groups, .. }) => (group_count, groups),
        };

        let totals = (4 * sections * digit.all_bins).next_multiple_of(16);
        let group_starts = (4 * sections * group_count * digit.bins).next_multiple_of(16);
        let tile_starts = group_starts * tiles_per_group;
        let scratch = plan
            .context
            .allocate(totals + group_starts + tile_starts + nested_bounds_bytes(plan, rows))?;
        let digit_bits = digit.bins.next_power_of_two().ilog2();
        let argument = abi::Pass {
            ids: input.ids,
            groups,
            group_starts: scratch.address() + totals,
            tile_starts: scratch.address() + totals + group_starts,
            destinations: 0,
            rows: rows as u32,
            tile_rows: digit.tile_rows() as u32,
            tiles_per_group: tiles_per_group as u32,
            group_count: group_count as u32,
            bins: digit.bins as u32,
            all_bins: digit.all_bins as u32,
            id_width: id_width(plan) as u32,
            digit_shift: digit.shift,
            digit_mask: (1 << digit_bits) - 1,
            digit_bits,
            key_width: input.key_width,
            seed: plan.partitioning.seed(),
            modulus: Modulus::new(plan.partitions() as u32),
        };
        let nested_bounds = argument.tile_starts + tile_starts;
        let tile_count = group_count * tiles_per_group;
        Ok(Pass { cuda, plan, digit, input, argument, scratch, nested_bounds, tile_count })
    }

    /// Reuses the counts of `counted`, a pass by the same digit in which this pass's rows are
    /// segment `segment`. All its segments but the last must have `segment_rows` rows, and it must
    /// outlive this pass's scatter.
    pub(super) fn share_counts(&mut self, counted: &Pass<'_>, segment: usize, segment_rows: usize) {
        let abi::Pass { group_starts, tile_starts, group_count, tiles_per_group, .. } =
            counted.argument;
        let (tiles, tile_rows) = (tiles_per_group as usize, self.digit.tile_rows());
        let skipped = 4 * self.digit.bins * segment * segment_rows.div_ceil(tiles * tile_rows);
        self.argument = abi::Pass {
            group_starts: group_starts + skipped,
            tile_starts: tile_starts + skipped * tiles,
            group_count,
            tiles_per_group,
            ..self.argument
        };
        self.tile_count = self.input.table.rows().div_ceil(tile_rows);
    }

    /// About what a pass allocates to count a table with these element counts.
    pub(super) fn scratch_bytes(plan: &Plan, digit: &Digit, counts: &[usize]) -> usize {
        let rows = counts[ROWS];
        let tiles = rows.div_ceil(digit.tile_rows()) + digit.all_bins.div_ceil(digit.bins);
        let arrays = counts.len()
            * (8 * tiles * digit.bins + (4 + size_of::<Destination>()) * digit.all_bins);
        let hashes = if plan.keys.len() > abi::KEYS_PER_LAUNCH { 4 * rows } else { 0 };
        arrays + hashes + nested_bounds_bytes(plan, rows)
    }

    /// The width in bytes of an offsets buffer's entries in the input.
    pub(super) fn offset_width(&self, buffer: BufferId) -> usize {
        self.input.table.stride(&self.plan.layout, buffer)
    }

    /// Where each row starts in every section. The entry for the rows' own section has no address.
    pub(super) fn bounds(&self) -> Vec<RowBounds> {
        let (layout, table) = (&*self.plan.layout, &self.input.table);
        let mut next_nested = self.nested_bounds;
        let of_child = |section: SectionId| {
            let buffer = layout.parent_of(section);
            let (address, width) = if layout.is_nested(section) {
                next_nested += 8 * (table.rows() + 1);
                (next_nested - 8 * (table.rows() + 1), 8)
            } else {
                (
                    table.start(layout, buffer).expect("offsets are never absent"),
                    self.offset_width(buffer),
                )
            };
            RowBounds { address, width: width as u32, section: section as u32 }
        };
        [RowBounds::default()].into_iter().chain(layout.child_sections().map(of_child)).collect()
    }
}

fn nested_bounds_bytes(plan: &Plan, rows: usize) -> usize {
    let nested = plan.layout.child_sections().filter(|&section| plan.layout.is_nested(section));
    nested.count() * 8 * (rows + 1)
}

fn tiles_per_group(cuda: &Cuda, digit: &Digit, rows: usize) -> usize {
    rows.div_ceil(digit.tile_rows())
        .div_ceil(cuda.hardware.multiprocessors * GROUPS_PER_MULTIPROCESSOR)
}

impl Segments<ArrayId> {
    pub(super) fn new(
        cuda: &Cuda,
        digit: &Digit,
        segments: &[Range<u32>],
        arrays: &mut KernelArrays,
    ) -> Self {
        let rows = segments.last().map_or(0, |last| last.end as usize);
        let group_rows = tiles_per_group(cuda, digit, rows) * digit.tile_rows();
        let (mut groups, mut first_groups) = (Vec::new(), vec![0]);
        for (segment, rows) in (0..).zip(segments) {
            groups.extend(rows.clone().step_by(group_rows).map(|first_row| Group {
                first_row,
                rows: (rows.end - first_row).min(group_rows as u32),
                segment,
                unused: 0,
            }));
            first_groups.push(groups.len() as u32);
        }
        let (count, group_count) = (segments.len(), groups.len());
        Segments {
            count,
            group_count,
            groups: arrays.push(&groups),
            first_groups: arrays.push(&first_groups),
        }
    }

    pub(super) fn map(self, address: impl Fn(ArrayId) -> usize) -> Segments<usize> {
        let Segments { count, group_count, groups, first_groups } = self;
        Segments {
            count,
            group_count,
            groups: address(groups),
            first_groups: address(first_groups),
        }
    }
}
