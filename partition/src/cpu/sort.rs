//! Sorts each tile's rows by partition, and finds where each run of them goes.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use gpushuffle_memory::internal::Workers;
use gpushuffle_memory::{Buffer, Reservation};

use super::assign::assign;
use super::buffers::row_bounds;
use crate::Result;
use crate::assignment::Assignment;
use crate::backend::Plan;
use crate::layout::{ROWS, SectionId};
use crate::table::TableView;

/// A row's index in its tile must fit in 16 bits.
const MAX_TILE_ROWS: usize = 1 << 16;
const MIN_TILE_ROWS: usize = 1 << 13;
/// Runs this long make the work per run small beside the work per row.
const WANTED_RUN: usize = 64;
/// More partitions than this are sorted in two passes, so that the counters stay in the cache.
const MAX_DIGIT_BITS: u32 = 13;
/// The bytes per row of a thread's ids, row bounds and first-pass order.
const THREAD_BYTES_PER_ROW: usize = 4 + 8 + 2;

/// How a table is cut into tiles, and the scratch memory that each takes.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    rows: usize,
    tile_rows: usize,
    /// The words of one run: its partition, and then a count and a start for each section.
    run_words: usize,
    /// The words of one tile: its number of runs, and then room for as many as there can be.
    tile_words: usize,
}

impl Tiling {
    pub(super) fn new(plan: &Plan, rows: usize) -> Self {
        let wanted =
            (plan.partitions() * WANTED_RUN).min(rows / Workers::of(&plan.context).threads());
        let tile_rows = wanted.clamp(MIN_TILE_ROWS, MAX_TILE_ROWS);
        let tile_rows = rows.div_ceil(rows.div_ceil(tile_rows).max(1)).max(1);
        let run_words = 1 + 2 * plan.layout.sections.len();
        let tile_words = 1 + run_words * tile_rows.min(plan.partitions());
        Tiling { rows, tile_rows, run_words, tile_words }
    }

    fn tiles(&self) -> usize {
        self.rows.div_ceil(self.tile_rows)
    }

    fn run_bytes(&self) -> usize {
        4 * self.tiles() * self.tile_words
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.run_bytes() + 2 * self.rows
    }
}

pub(super) struct SortedTiles {
    tiling: Tiling,
    first_row: usize,
    /// Every tile's runs, then every tile's order.
    scratch: Buffer,
    _thread_memory: Reservation,
}

pub(super) struct SortedTile<'a> {
    pub(super) rows: Range<usize>,
    order: &'a [u16],
    runs: &'a [u32],
    run_words: usize,
}

/// The rows of one tile that go to one partition.
pub(super) struct TileRun<'a> {
    /// The rows' indices in the tile, in order.
    pub(super) rows: &'a [u16],
    words: &'a [u32],
}

impl TileRun<'_> {
    pub(super) fn partition(&self) -> usize {
        self.words[0] as usize
    }

    /// The run's elements of a section, numbered as in its part.
    pub(super) fn elements(&self, section: SectionId) -> Range<usize> {
        let (count, start) = (self.words[1 + 2 * section], self.words[2 + 2 * section]);
        start as usize..(start + count) as usize
    }
}

impl SortedTile<'_> {
    pub(super) fn runs(&self) -> impl Iterator<Item = TileRun<'_>> {
        self.runs.chunks_exact(self.run_words).scan(self.order, |order, words| {
            Some(TileRun { rows: order.split_off(..words[1] as usize)?, words })
        })
    }
}

impl SortedTiles {
    /// # Safety
    /// The table must be valid and in host memory, and the assignment must be for its rows.
    pub(super) unsafe fn new(
        plan: &Plan,
        table: &TableView,
        assignment: &Assignment,
    ) -> Result<Self> {
        let (context, tiling) = (&plan.context, Tiling::new(plan, table.rows()));
        let threads = Workers::of(context).threads().min(tiling.tiles());
        let _thread_memory =
            context.reserve_host(threads * tiling.tile_rows * THREAD_BYTES_PER_ROW)?;
        let mut scratch = context.allocate(tiling.scratch_bytes())?;
        let first_row = table.ranges[ROWS].start;

        let bytes = scratch.as_mut_slice().expect("the CPU's memory is the host's");
        let (runs, order) = bytes.split_at_mut(tiling.run_bytes());
        let runs = cast_slice_mut(runs).chunks_mut(tiling.tile_words);
        let tiles = cast_slice_mut(order).chunks_mut(tiling.tile_rows).zip(runs).enumerate();
        Workers::of(context).for_each(tiles, |(tile, (order, runs))| {
            let (first, mut ids) = (first_row + tile * tiling.tile_rows, vec![0; order.len()]);
            // SAFETY: `order` has an entry for each row of the table, so this chunk's rows are in
            // the table, and in the assignment's columns.
            unsafe {
                assign(plan, assignment, first_row, first - first_row, &mut ids);
                sort_tile(plan, table, first, &ids, order, runs);
            }
        });
        Ok(SortedTiles { tiling, first_row, scratch, _thread_memory })
    }

    /// Starts each run after those of earlier tiles, from the `starts` of each section and partition on.
    /// Returns where they end.
    pub(super) fn assign_starts(&mut self, plan: &Plan, starts: Vec<u32>) -> Vec<u32> {
        let Tiling { run_words, tile_words, .. } = self.tiling;
        let mut totals = starts;
        let bytes = self.scratch.as_mut_slice().expect("the CPU's memory is the host's");
        let words: &mut [u32] = cast_slice_mut(&mut bytes[..self.tiling.run_bytes()]);
        for tile in words.chunks_mut(tile_words) {
            let run_count = tile[0] as usize;
            for run in tile[1..].chunks_exact_mut(run_words).take(run_count) {
                let partition = run[0] as usize;
                for (section, pair) in run[1..].chunks_exact_mut(2).enumerate() {
                    let total = &mut totals[section * plan.partitions() + partition];
                    pair[1] = *total;
                    *total += pair[0];
                }
            }
        }
        totals
    }

    pub(super) fn tiles(&self) -> impl ExactSizeIterator<Item = SortedTile<'_>> + Send {
        let Tiling { tile_rows, run_words, tile_words, .. } = self.tiling;
        let bytes = self.scratch.as_slice().expect("the CPU's memory is the host's");
        let (runs, order) = bytes.split_at(self.tiling.run_bytes());
        let runs = cast_slice::<_, u32>(runs).chunks(tile_words);
        let first_row = self.first_row;
        cast_slice(order).chunks(tile_rows).zip(runs).enumerate().map(
            move |(tile, (order, runs))| {
                let first = first_row + tile * tile_rows;
                let runs = &runs[1..][..runs[0] as usize * run_words];
                SortedTile { rows: first..first + order.len(), order, runs, run_words }
            },
        )
    }
}

/// # Safety
/// The table must be valid and in host memory, and have the rows `first..first + order.len()`.
unsafe fn sort_tile(
    plan: &Plan,
    table: &TableView,
    first: usize,
    ids: &[u32],
    order: &mut [u16],
    words: &mut [u32],
) {
    let layout = &plan.layout;
    let run_words = 1 + 2 * layout.sections.len();
    let (run_count, runs) = words.split_first_mut().expect("a tile has a run count");
    *run_count = 0;
    sort_rows(ids, plan.partitions(), order, |partition, rows| {
        runs[*run_count as usize * run_words..][..2].copy_from_slice(&[partition, rows]);
        *run_count += 1;
    });

    let mut bounds = Vec::new();
    for section in layout.child_sections() {
        // SAFETY: the caller guarantees that the table is valid and has these rows.
        unsafe { row_bounds(layout, table, section, first..first + order.len(), &mut bounds) };
        let mut rows = order.iter().map(|&row| usize::from(row));
        for run in runs.chunks_exact_mut(run_words).take(*run_count as usize) {
            let lengths = rows.by_ref().take(run[1] as usize).map(|r| bounds[r + 1] - bounds[r]);
            run[1 + 2 * section] = lengths.sum::<usize>() as u32;
        }
    }
}

/// Orders the rows stably by id, and calls `run(id, rows)` for each id that has any, in order.
fn sort_rows(ids: &[u32], partitions: usize, order: &mut [u16], mut run: impl FnMut(u32, u32)) {
    let rows = (0..ids.len()).map(|row| row as u16);
    let bits = partitions.next_power_of_two().ilog2();
    if bits <= MAX_DIGIT_BITS {
        let ends = counting_sort(ids, rows, |id| id as usize, partitions, order);
        let starts = [0].into_iter().chain(ends.iter().copied());
        for (id, (start, &end)) in starts.zip(&ends).enumerate().filter(|(_, (a, b))| a != *b) {
            run(id as u32, end - start);
        }
        return;
    }
    let (low_bits, mut by_low) = (bits / 2, vec![0; ids.len()]);
    counting_sort(ids, rows, |id| id as usize % (1 << low_bits), 1 << low_bits, &mut by_low);
    let high = |id: u32| id as usize >> low_bits;
    counting_sort(ids, by_low.into_iter(), high, 1 << (bits - low_bits), order);
    for rows in order.chunk_by(|&left, &right| ids[left as usize] == ids[right as usize]) {
        run(ids[rows[0] as usize], rows.len() as u32);
    }
}

/// Writes `rows` to `order`, stably by the digit of their id. Returns where each digit's rows end.
#[inline(always)]
fn counting_sort(
    ids: &[u32],
    rows: impl Iterator<Item = u16>,
    digit: impl Fn(u32) -> usize,
    digits: usize,
    order: &mut [u16],
) -> Vec<u32> {
    let mut cursors = vec![0u32; digits];
    ids.iter().for_each(|&id| cursors[digit(id)] += 1);
    cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
    for row in rows {
        let cursor = &mut cursors[digit(ids[row as usize])];
        order[*cursor as usize] = row;
        *cursor += 1;
    }
    cursors
}
