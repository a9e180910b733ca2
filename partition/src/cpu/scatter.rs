//! Writes parts: first what surrounds their rows, then each tile's runs of rows.

use std::ptr::copy_nonoverlapping;

use super::bits::{copy_bits, write_bits};
use super::lanes::{Offsets, bit, elements, row_bounds};
use super::sort::{Run, SortedTile};
use crate::backend::{Place, Plan};
use crate::layout::{LaneId, LaneKind, ROWS};
use crate::table::View;
use gpushuffle_memory::internal::Workers;

const PARTITIONS_PER_TASK: usize = 1024;
/// A copy of this fixed size takes two instructions, where a call to `memcpy` takes dozens.
const SHORT_COPY: usize = 32;

/// Writes each part's header, leading offsets and padding, and sets all its bits.
///
/// # Safety
/// The places must be ours to write.
pub(super) unsafe fn prepare_parts(plan: &Plan, places: &[Place]) {
    let partitions = plan.partitions();
    Workers::of(&plan.context).for_each((0..partitions).step_by(PARTITIONS_PER_TASK), |first| {
        let last = partitions.min(first + PARTITIONS_PER_TASK);
        for partition in (first..last).filter(|&partition| places[partition].count > 0) {
            // SAFETY: the caller's promise, and each task has its own partitions.
            unsafe { prepare_part(plan, places, partition) };
        }
    });
}

unsafe fn prepare_part(plan: &Plan, places: &[Place], partition: usize) {
    let geometry = &plan.layout.packed;
    // SAFETY: every range is one that the geometry gives this part.
    let fill =
        |at: usize, value: u8, bytes: usize| unsafe { (at as *mut u8).write_bytes(value, bytes) };
    // SAFETY: as above.
    let set = |at: usize, value: u32| unsafe { (at as *mut u32).write(value) };

    let header = places[partition].address - geometry.header_bytes;
    fill(header, 0, geometry.header_bytes);
    set(header, partition as u32);
    for (section, outline) in geometry.outlines.iter().enumerate() {
        let Place { address, count, .. } = places[section * plan.partitions() + partition];
        set(header + 4 * (1 + section), count);
        let (count, extent) = (count as usize, geometry.extent(section, count as usize));
        for lane in 0..outline.offset_lanes {
            set(address + outline.offsets.at(extent) + lane * 4 * (count + 1), 0);
        }
        fill(
            address + outline.bitmaps.at(extent),
            0xFF,
            outline.bitmap_lanes * extent.bitmap_bytes,
        );
        let end = outline.end.at(extent);
        fill(address + end, 0, geometry.section_bytes(section, count) - end);
    }
}

/// # Safety
/// The tile must be of this live table, and the places prepared and laid out from its totals.
pub(super) unsafe fn scatter_tile(plan: &Plan, table: &View, places: &[Place], tile: &SortedTile) {
    let layout = &*plan.layout;
    let mut bounds = Vec::new();
    for (id, section) in layout.sections.iter().enumerate() {
        let places = &places[id * plan.partitions()..][..plan.partitions()];
        let scatter = Scatter { plan, table, places, tile };
        // SAFETY: the caller's promise.
        unsafe {
            if id == ROWS {
                section.lanes.iter().for_each(|&lane| scatter.row_lane(lane));
            } else {
                row_bounds(layout, table, id, tile.rows.clone(), &mut bounds);
                section.lanes.iter().for_each(|&lane| scatter.child_lane(lane, &bounds));
            }
        }
    }
}

/// One section of one tile.
struct Scatter<'a> {
    plan: &'a Plan,
    table: &'a View,
    places: &'a [Place],
    tile: &'a SortedTile<'a>,
}

impl Scatter<'_> {
    /// Each run, and the address of `lane` in its part.
    fn targets(&self, lane: LaneId) -> impl Iterator<Item = (Run<'_>, usize)> {
        let geometry = &self.plan.layout.packed;
        let (section, position) = (self.plan.layout.lanes[lane].section, geometry.positions[lane]);
        self.tile.runs().map(move |run| {
            let Place { address, count, .. } = self.places[run.partition()];
            (run, address + position.at(geometry.extent(section, count as usize)))
        })
    }

    unsafe fn row_lane(&self, lane: LaneId) {
        let Some(origin) = self.table.origins[lane] else { return };
        let first = self.tile.rows.start;
        // SAFETY: each run reads rows of the tile, and writes only its own elements of a part.
        unsafe {
            match self.plan.layout.lanes[lane].kind {
                LaneKind::Values { width: 1 } => self.gather::<1>(lane),
                LaneKind::Values { width: 2 } => self.gather::<2>(lane),
                LaneKind::Values { width: 4 } => self.gather::<4>(lane),
                LaneKind::Values { width: 8 } => self.gather::<8>(lane),
                LaneKind::Values { width: 16 } => self.gather::<16>(lane),
                LaneKind::Values { width } => {
                    for (run, address) in self.targets(lane) {
                        for (index, &row) in run.elements(ROWS).zip(run.rows) {
                            let from = origin.wrapping_add((first + row as usize) * width);
                            copy_bytes(from, address + index * width, width);
                        }
                    }
                }
                LaneKind::Bits => {
                    let origin = origin.wrapping_add(first);
                    for (run, address) in self.targets(lane) {
                        let to = address * 8 + run.elements(ROWS).start;
                        write_bits::<true>(to, run.rows.len(), |index, count| {
                            let bits = run.rows[index..][..count].iter();
                            bits.rfold(0, |word, &row| {
                                word << 1 | u32::from(bit(origin + row as usize))
                            })
                        });
                    }
                }
                LaneKind::Offsets { child, .. } => {
                    let offsets = Offsets::of(&self.plan.layout, self.table, lane);
                    for (run, address) in self.targets(lane) {
                        let mut end = run.elements(child).start;
                        for (index, &row) in run.elements(ROWS).zip(run.rows) {
                            let row = first + row as usize;
                            end += offsets.get(row + 1) - offsets.get(row);
                            (address as *mut u32).add(index + 1).write(end as u32);
                        }
                    }
                }
            }
        }
    }

    unsafe fn gather<const WIDTH: usize>(&self, lane: LaneId) {
        // SAFETY: the tile's rows are within the lane.
        let values =
            unsafe { elements::<[u8; WIDTH]>(self.table.origin(lane), self.tile.rows.clone()) };
        warm(values.as_flattened());
        for (run, address) in self.targets(lane) {
            for (index, &row) in run.elements(ROWS).zip(run.rows) {
                // SAFETY: the order holds rows of the tile, and the run owns these elements.
                unsafe {
                    (address as *mut [u8; WIDTH])
                        .add(index)
                        .write(*values.get_unchecked(row as usize));
                }
            }
        }
    }

    /// `bounds` has where each row of the tile starts in the lane's section.
    unsafe fn child_lane(&self, lane: LaneId, bounds: &[usize]) {
        let Some(origin) = self.table.origins[lane] else { return };
        let layout = &*self.plan.layout;
        let (section, tile_end) = (layout.lanes[lane].section, bounds[bounds.len() - 1]);
        for (run, address) in self.targets(lane) {
            let ranges = run.rows.iter().map(|&row| bounds[row as usize]..bounds[row as usize + 1]);
            let (mut next, run_end) = (run.elements(section).start, run.elements(section).end);
            // SAFETY: each row reads its own elements, and writes the next ones of its run. A
            // short copy goes past them only within the tile and the run.
            unsafe {
                match layout.lanes[lane].kind {
                    LaneKind::Values { width } => ranges.for_each(|range| {
                        let (from, to) =
                            (origin.wrapping_add(range.start * width), address + next * width);
                        let room = (tile_end - range.start).min(run_end - next) * width;
                        if range.len() * width <= SHORT_COPY && room >= SHORT_COPY {
                            copy_bytes(from, to, SHORT_COPY);
                        } else if !range.is_empty() {
                            copy_bytes(from, to, range.len() * width);
                        }
                        next += range.len();
                    }),
                    LaneKind::Bits => ranges.for_each(|range| {
                        copy_bits::<true>(
                            address * 8 + next,
                            origin.wrapping_add(range.start),
                            range.len(),
                        );
                        next += range.len();
                    }),
                    LaneKind::Offsets { child, .. } => {
                        let offsets = Offsets::of(layout, self.table, lane);
                        let mut end = run.elements(child).start;
                        for element in ranges.flatten() {
                            end += offsets.get(element + 1) - offsets.get(element);
                            next += 1;
                            (address as *mut u32).add(next).write(end as u32);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_bytes(from: usize, to: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) }
}

/// Reads the bytes in order, which the processor prefetches far better than a gather.
fn warm(bytes: &[u8]) {
    std::hint::black_box(bytes.iter().step_by(64).fold(0, |seen, byte| seen | byte));
}
