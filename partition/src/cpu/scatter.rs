//! Writes parts: first their headers and padding, and then each tile's rows.

use std::ptr::copy_nonoverlapping;

use super::bits::{copy_bits, write_bits};
use super::buffers::{Offsets, bit, elements, row_bounds};
use super::sort::{SortedTile, TileRun};
use crate::backend::{Destination, Plan};
use crate::layout::{BufferId, BufferKind, ROWS};
use crate::table::TableView;
use gpushuffle_memory::internal::Workers;

const PARTITIONS_PER_TASK: usize = 1024;
/// A copy of this fixed size takes two instructions, where a call to `memcpy` takes dozens.
const SHORT_COPY: usize = 32;

/// Writes each part's header, leading offsets and padding, and sets all its bits.
///
/// # Safety
/// The destinations of the first `parts` partitions must describe whole parts in host memory, which nothing
/// else uses.
pub(super) unsafe fn prepare_parts(plan: &Plan, destinations: &[Destination], parts: usize) {
    Workers::of(&plan.context).for_each((0..parts).step_by(PARTITIONS_PER_TASK), |first| {
        let last = parts.min(first + PARTITIONS_PER_TASK);
        for partition in (first..last).filter(|&partition| destinations[partition].count > 0) {
            // SAFETY: the partition has rows and so a part, and no other task has this partition.
            unsafe { prepare_part(plan, destinations, partition) };
        }
    });
}

/// # Safety
/// The partition must have a part in host memory, which no other thread uses.
unsafe fn prepare_part(plan: &Plan, destinations: &[Destination], partition: usize) {
    let packed = &plan.layout.packed;
    // SAFETY: each range filled below is the header, bitmaps or padding of this part.
    let fill =
        |at: usize, value: u8, bytes: usize| unsafe { (at as *mut u8).write_bytes(value, bytes) };
    // SAFETY: each word set below is in this part's header or offsets, which are aligned to 4
    // bytes.
    let set = |at: usize, value: u32| unsafe { (at as *mut u32).write(value) };

    let header = destinations[partition].address - packed.header_bytes;
    fill(header, 0, packed.header_bytes);
    set(header, partition as u32);
    for (section, geometry) in packed.sections.iter().enumerate() {
        let Destination { address, count, .. } =
            destinations[section * plan.partitions() + partition];
        set(header + 4 * (1 + section), count);
        let (count, extent) = (count as usize, packed.extent(section, count as usize));
        for buffer in 0..geometry.offset_buffers {
            set(address + geometry.offsets.at(extent) + buffer * 4 * (count + 1), 0);
        }
        let bitmap_bytes = geometry.bitmap_buffers * extent.bitmap_bytes;
        fill(address + geometry.bitmaps.at(extent), 0xFF, bitmap_bytes);
        let end = geometry.end.at(extent);
        fill(address + end, 0, packed.section_bytes(section, count) - end);
    }
}

/// # Safety
/// The tile must come from this table, which must be valid and in host memory. The destinations
/// must be prepared, and sized for the totals that gave the tile's runs their starts.
pub(super) unsafe fn scatter_tile(
    plan: &Plan,
    table: &TableView,
    destinations: &[Destination],
    tile: &SortedTile,
) {
    let layout = &*plan.layout;
    let mut bounds = Vec::new();
    for (id, section) in layout.sections.iter().enumerate() {
        let destinations = &destinations[id * plan.partitions()..][..plan.partitions()];
        let scatter = Scatter { plan, table, destinations, tile };
        // SAFETY: the tile's rows are the table's, `destinations` is now this section's, and
        // `bounds` is computed for this tile and section just before it is used.
        unsafe {
            if id == ROWS {
                section.buffers.iter().for_each(|&buffer| scatter.row_buffer(buffer));
            } else {
                row_bounds(layout, table, id, tile.rows.clone(), &mut bounds);
                section.buffers.iter().for_each(|&buffer| scatter.child_buffer(buffer, &bounds));
            }
        }
    }
}

/// Scatters one section of one tile.
struct Scatter<'a> {
    plan: &'a Plan,
    table: &'a TableView,
    destinations: &'a [Destination],
    tile: &'a SortedTile<'a>,
}

impl Scatter<'_> {
    /// Each run, with the address of `buffer` in the run's part.
    fn targets(&self, buffer: BufferId) -> impl Iterator<Item = (TileRun<'_>, usize)> {
        let geometry = &self.plan.layout.packed;
        let (section, position) = (self.plan.layout.section_of(buffer), geometry.positions[buffer]);
        self.tile.runs().map(move |run| {
            let Destination { address, count, .. } = self.destinations[run.partition()];
            (run, address + position.at(geometry.extent(section, count as usize)))
        })
    }

    /// # Safety
    /// The conditions of [`scatter_tile`] must hold, and `buffer` must be in the rows' section.
    unsafe fn row_buffer(&self, buffer: BufferId) {
        let Some(base) = self.table.bases[buffer] else { return };
        let first = self.tile.rows.start;
        // SAFETY: each run reads rows of the tile, and writes only its own elements of a part.
        unsafe {
            match self.plan.layout.kind(buffer) {
                BufferKind::Values { width: 1 } => self.gather::<1>(buffer),
                BufferKind::Values { width: 2 } => self.gather::<2>(buffer),
                BufferKind::Values { width: 4 } => self.gather::<4>(buffer),
                BufferKind::Values { width: 8 } => self.gather::<8>(buffer),
                BufferKind::Values { width: 16 } => self.gather::<16>(buffer),
                BufferKind::Values { width } => {
                    for (run, address) in self.targets(buffer) {
                        for (index, &row) in run.elements(ROWS).zip(run.rows) {
                            let from = base.wrapping_add((first + row as usize) * width);
                            copy_bytes(from, address + index * width, width);
                        }
                    }
                }
                BufferKind::Bits => {
                    let base = base.wrapping_add(first);
                    for (run, address) in self.targets(buffer) {
                        let to = address * 8 + run.elements(ROWS).start;
                        write_bits::<true>(to, run.rows.len(), |index, count| {
                            let bits = run.rows[index..][..count].iter();
                            bits.rfold(0, |word, &row| {
                                word << 1 | u32::from(bit(base + row as usize))
                            })
                        });
                    }
                }
                BufferKind::Offsets { child, .. } => {
                    let offsets = Offsets::of(&self.plan.layout, self.table, buffer);
                    for (run, address) in self.targets(buffer) {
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

    /// # Safety
    /// The conditions of [`scatter_tile`] must hold, and `buffer` must have a value of `WIDTH`
    /// bytes for each row.
    unsafe fn gather<const WIDTH: usize>(&self, buffer: BufferId) {
        // SAFETY: the buffer has a value for each of the tile's rows, and byte arrays need no
        // alignment.
        let values =
            unsafe { elements::<[u8; WIDTH]>(self.table.base(buffer), self.tile.rows.clone()) };
        prefetch(values.as_flattened());
        for (run, address) in self.targets(buffer) {
            let out = address as *mut [u8; WIDTH];
            for (index, &row) in run.elements(ROWS).zip(run.rows) {
                // SAFETY: a run's rows are indices into the tile, and so into `values`. No other
                // run writes these elements of the part.
                unsafe { out.add(index).write(*values.get_unchecked(row as usize)) };
            }
        }
    }

    /// # Safety
    /// The conditions of [`scatter_tile`] must hold, and `bounds` must have where each row of the
    /// tile starts in the buffer's section, and where the last ends.
    unsafe fn child_buffer(&self, buffer: BufferId, bounds: &[usize]) {
        let Some(base) = self.table.bases[buffer] else { return };
        let layout = &*self.plan.layout;
        let (section, tile_end) = (layout.section_of(buffer), bounds[bounds.len() - 1]);
        for (run, address) in self.targets(buffer) {
            let ranges = run.rows.iter().map(|&row| bounds[row as usize]..bounds[row as usize + 1]);
            let (mut next, run_end) = (run.elements(section).start, run.elements(section).end);
            // SAFETY: each row reads its own elements, and writes the next ones of its run. A short
            // copy goes past them, but `room` keeps it within the tile's source and the run's
            // destination.
            unsafe {
                match layout.kind(buffer) {
                    BufferKind::Values { width } => ranges.for_each(|range| {
                        let (from, to) =
                            (base.wrapping_add(range.start * width), address + next * width);
                        let room = (tile_end - range.start).min(run_end - next) * width;
                        if range.len() * width <= SHORT_COPY && room >= SHORT_COPY {
                            copy_bytes(from, to, SHORT_COPY);
                        } else if !range.is_empty() {
                            copy_bytes(from, to, range.len() * width);
                        }
                        next += range.len();
                    }),
                    BufferKind::Bits => ranges.for_each(|range| {
                        let from = base.wrapping_add(range.start);
                        copy_bits::<true>(address * 8 + next, from, range.len());
                        next += range.len();
                    }),
                    BufferKind::Offsets { child, .. } => {
                        let offsets = Offsets::of(layout, self.table, buffer);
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

/// # Safety
/// `bytes` bytes must be readable at `from` and writable at `to`, without overlap.
#[inline(always)]
unsafe fn copy_bytes(from: usize, to: usize, bytes: usize) {
    // SAFETY: the caller guarantees that both ranges are valid and do not overlap.
    unsafe { copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) }
}

/// Pulls the bytes into the cache in order, which the processor prefetches far better than a
/// gather.
fn prefetch(bytes: &[u8]) {
    std::hint::black_box(bytes.iter().step_by(64).fold(0, |seen, byte| seen | byte));
}
