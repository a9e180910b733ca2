//! One pass's tiles, and the scratch memory that its kernels share.

use bytemuck::cast_slice;
use gpushuffle_memory::Buffer;

use super::abi::{self, Bounds, Group};
use super::tuning::Digit;
use super::{Cuda, Sorted};
use crate::Result;
use crate::backend::{Place, Plan};
use crate::layout::{LaneId, ROWS, SectionId};

/// Enough groups to fill the GPU twice, and few enough that their scan is quick.
const GROUPS_PER_MULTIPROCESSOR: usize = 8;

pub(super) struct Pass<'a> {
    pub cuda: &'a Cuda,
    pub plan: &'a Plan,
    pub digit: &'a Digit,
    pub source: &'a Sorted,
    pub argument: abi::Pass,
    /// The address of each segment's first group, or zero if there is one segment.
    pub first_groups: usize,
    /// The totals come first.
    pub scratch: Buffer,
    /// Room for the row bounds of every nested section.
    composed: usize,
    _groups: Option<Buffer>,
}

/// The bytes that hold a partition id.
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
        source: &'a Sorted,
    ) -> Result<Self> {
        let (rows, sections) = (source.table.rows(), plan.layout.sections.len());
        let wanted_groups = cuda.hardware.multiprocessors * GROUPS_PER_MULTIPROCESSOR;
        let tiles_per_group = rows.div_ceil(digit.tile_rows()).div_ceil(wanted_groups);
        let group_rows = tiles_per_group * digit.tile_rows();
        let (group_count, groups) = match source.segments.len() {
            1 => (rows.div_ceil(group_rows), None),
            _ => upload_groups(plan, &source.segments, group_rows as u32)
                .map(|(n, g)| (n, Some(g)))?,
        };

        let totals = (4 * sections * digit.targets).next_multiple_of(16);
        let group_starts = (4 * sections * group_count * digit.bins).next_multiple_of(16);
        let tile_starts = group_starts * tiles_per_group;
        let scratch = plan
            .context
            .allocate(totals + group_starts + tile_starts + composed_bytes(plan, rows))?;
        let digit_bits = digit.bins.next_power_of_two().ilog2();
        let argument = abi::Pass {
            ids: source.ids,
            groups: groups.as_ref().map_or(0, Buffer::address),
            group_starts: scratch.address() + totals,
            tile_starts: scratch.address() + totals + group_starts,
            places: 0,
            rows: rows as u32,
            tile_rows: digit.tile_rows() as u32,
            tiles_per_group: tiles_per_group as u32,
            group_count: group_count as u32,
            bins: digit.bins as u32,
            targets: digit.targets as u32,
            id_width: id_width(plan) as u32,
            digit_shift: digit.shift,
            digit_mask: (1 << digit_bits) - 1,
            digit_bits,
        };
        let first_groups =
            groups.as_ref().map_or(0, |g| g.address() + group_count * size_of::<Group>());
        let composed = argument.tile_starts + tile_starts;
        Ok(Pass {
            cuda,
            plan,
            digit,
            source,
            argument,
            first_groups,
            scratch,
            composed,
            _groups: groups,
        })
    }

    /// About what a pass allocates for a table with these element counts.
    pub(super) fn scratch_bytes(plan: &Plan, digit: &Digit, counts: &[usize]) -> usize {
        let rows = counts[ROWS];
        let tiles = rows.div_ceil(digit.tile_rows()) + digit.targets.div_ceil(digit.bins);
        let tables =
            counts.len() * (8 * tiles * digit.bins + (4 + size_of::<Place>()) * digit.targets);
        let hashes = if plan.keys.len() > abi::KEYS_PER_LAUNCH { 4 * rows } else { 0 };
        tables
            + hashes
            + composed_bytes(plan, rows)
            + super::scatter::run_scratch_bytes(plan, counts)
    }

    pub(super) fn tile_count(&self) -> usize {
        (self.argument.group_count * self.argument.tiles_per_group) as usize
    }

    /// The width of an offsets lane's entries in the source.
    pub(super) fn offset_width(&self, lane: LaneId) -> usize {
        self.source.table.stride(&self.plan.layout, lane)
    }

    /// Where each row starts in every section. The rows' own entry has no address.
    pub(super) fn bounds(&self) -> Vec<Bounds> {
        let (layout, table) = (&*self.plan.layout, &self.source.table);
        let mut next_composed = self.composed;
        let of_child = |section: SectionId| {
            let lane = layout.parent_of(section);
            let (address, width) = if layout.is_nested(section) {
                next_composed += 8 * (table.rows() + 1);
                (next_composed - 8 * (table.rows() + 1), 8)
            } else {
                (
                    table.start(layout, lane).expect("offsets are never absent"),
                    self.offset_width(lane),
                )
            };
            Bounds { address, width: width as u32, section: section as u32 }
        };
        [Bounds::default()].into_iter().chain(layout.child_sections().map(of_child)).collect()
    }
}

fn composed_bytes(plan: &Plan, rows: usize) -> usize {
    let nested = plan.layout.child_sections().filter(|&section| plan.layout.is_nested(section));
    nested.count() * 8 * (rows + 1)
}

/// The number of groups, and a buffer of them followed by each segment's first.
fn upload_groups(plan: &Plan, segments: &[u32], group_rows: u32) -> Result<(usize, Buffer)> {
    let (mut groups, mut first_groups, mut start) = (Vec::new(), vec![0], 0);
    for (segment, &rows) in (0..).zip(segments) {
        groups.extend((0..rows).step_by(group_rows as usize).map(|skip| Group {
            first_row: start + skip,
            rows: group_rows.min(rows - skip),
            segment,
            unused: 0,
        }));
        first_groups.push(groups.len() as u32);
        start += rows;
    }
    let (head, tail): (&[u8], &[u8]) = (cast_slice(&groups), cast_slice(&first_groups));
    Ok((
        groups.len(),
        plan.context.upload(head.len() + tail.len(), &[(0, head), (head.len(), tail)])?,
    ))
}
