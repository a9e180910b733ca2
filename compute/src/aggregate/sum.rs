//! Adds up or counts the values of each group.

use std::array::from_fn;
use std::sync::Arc;

use gpushuffle_memory::Buffer;
use gpushuffle_memory::internal::Workers;

use super::groups::Groups;
use crate::kernels::aggregate::{SHARED_SUM_WORDS, Sum};
use crate::kernels::flat::{FlatColumn, Kind};
use crate::kernels::interleaved_sums::{
    AddInterleaved, Deinterleave, InterleavedSums, MAX_INTERLEAVED, Summand,
};
use crate::kernels::{ITEMS_PER_TILE, THREADS};
use crate::{Executor, Result};

/// Another copy of the sums is worth merging only if each sum in it gets this many rows.
const MIN_ROWS_PER_SUM: usize = 4;
/// A block that has all the groups in shared memory takes this many rows, to make merging them cheap.
/// Any other takes one tile, so that the blocks that run at once add to nearby groups.
const ROWS_PER_MERGE: usize = 16 * ITEMS_PER_TILE;

/// Whether all the groups' sums of one column fit a block's shared memory.
fn fit_shared_memory(groups: usize, width: usize) -> bool {
    groups * width / 4 <= SHARED_SUM_WORDS
}

impl Groups {
    /// [`Groups::sum`] for several columns, each with the width of its sums. The counts of all columns
    /// without nulls are found once, and shared.
    ///
    /// # Safety
    /// As for that, for each of them.
    pub(super) unsafe fn sums(
        &self,
        executor: &Executor,
        summands: &[(Summand, usize)],
    ) -> Result<Vec<Arc<Buffer>>> {
        let (mut unlike, mut row_count) = (Vec::new(), None);
        let places = Vec::from_iter(summands.iter().map(|own| {
            let mut add = || {
                unlike.push(*own);
                unlike.len() - 1
            };
            if own.0.counts_every_row() { *row_count.get_or_insert_with(add) } else { add() }
        }));
        // SAFETY: these are some of the caller's columns.
        let sums = unsafe { self.separate_sums(executor, &unlike)? };
        let sums = Vec::from_iter(sums.into_iter().map(Arc::new));
        Ok(places.into_iter().map(|at| sums[at].clone()).collect())
    }

    /// # Safety
    /// As for [`Groups::sums`].
    unsafe fn separate_sums(
        &self,
        executor: &Executor,
        summands: &[(Summand, usize)],
    ) -> Result<Vec<Buffer>> {
        let can_interleave = |&at: &usize| {
            let (Summand { column, is_count }, width) = summands[at];
            let is_word = is_count != 0 || (column.is_word() && width <= 16);
            executor.runs_cuda() && is_word && !fit_shared_memory(self.count(), width)
        };
        let interleaved = Vec::from_iter((0..summands.len()).filter(can_interleave));
        let mut found = Vec::from_iter(summands.iter().map(|_| None));
        for some in interleaved.chunks(MAX_INTERLEAVED).filter(|some| some.len() > 1) {
            let own = Vec::from_iter(some.iter().map(|&at| summands[at]));
            // SAFETY: the caller guarantees the columns, and these are counted or are words.
            let sums = unsafe { self.interleaved_sums(executor, &own)? };
            some.iter().zip(sums).for_each(|(&at, sums)| found[at] = Some(sums));
        }
        let alone = |&(Summand { column, is_count }, width): &(Summand, usize)| {
            // SAFETY: the caller guarantees the column.
            unsafe { self.sum(executor, column, width, is_count != 0) }
        };
        found
            .into_iter()
            .zip(summands)
            .map(|(sums, own)| sums.map_or_else(|| alone(own), Ok))
            .collect()
    }

    /// # Safety
    /// As for [`Groups::sums`], and the columns must suit [`InterleavedSums`]. The kernels must be CUDA's.
    unsafe fn interleaved_sums(
        &self,
        executor: &Executor,
        summands: &[(Summand, usize)],
    ) -> Result<Vec<Buffer>> {
        let (context, groups, rows) = (&executor.context, self.count(), self.ids().len());
        assert!(rows <= i32::MAX as usize, "a hash table takes no more");
        let stride = summands.len().next_power_of_two();
        let mut scratch = context.allocate(2 * 8 * stride * groups)?;
        scratch.fill(0)?;
        let sums = InterleavedSums {
            summands: from_fn(|at| summands.get(at).map_or_else(Summand::default, |own| own.0)),
            lows: scratch.address(),
            highs: scratch.address() + scratch.len() / 2,
            count: summands.len() as u32,
            stride_bits: stride.ilog2(),
            groups: groups as u32,
        };
        let columns = summands.iter().map(|(_, width)| Ok(context.allocate(groups * width)?));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let outs = from_fn(|at| columns.get(at).map_or(0, Buffer::address));
        let widths = from_fn(|at| summands.get(at).map_or(0, |own| own.1));
        // SAFETY: each row has a group, the scratch has zeros for every group, and each output has room.
        unsafe {
            executor.launch(&AddInterleaved { sums, group_ids: self.ids().address(), rows })?;
            executor.launch(&Deinterleave { sums, outs, widths })?;
        }
        Ok(columns)
    }

    /// Each group's sum in `width` bytes, or with `is_count` its number of valid values. If the groups
    /// are few, the CPU adds up into several copies of the sums, and then merges the copies.
    ///
    /// # Safety
    /// The column must be live, and have the groups' rows. Unless it is only counted, it must hold
    /// numbers or booleans. The width must be 8 for floats and counts, and else a multiple of 8.
    pub(super) unsafe fn sum(
        &self,
        executor: &Executor,
        column: FlatColumn,
        width: usize,
        is_count: bool,
    ) -> Result<Buffer> {
        let (context, groups, rows) = (&executor.context, self.count().max(1), self.ids().len());
        let useful_copies = if executor.runs_cuda() { 1 } else { Workers::of(context).available() };
        let (window, rows_per_block) = match fit_shared_memory(groups, width) {
            true => (groups as u32, ROWS_PER_MERGE as u32),
            false => (THREADS as u32, ITEMS_PER_TILE as u32),
        };
        let sum = Sum {
            column,
            group_ids: self.ids().address(),
            out: 0,
            rows: rows as u32,
            group_count: self.count() as u32,
            copies: useful_copies.min(rows / groups / MIN_ROWS_PER_SUM).max(1) as u32,
            limbs: width as u32 / 8,
            is_count: is_count.into(),
            window,
            rows_per_block,
        };
        let run = |sum: Sum| -> Result<Buffer> {
            let mut out = context.allocate(groups * sum.copies as usize * width)?;
            out.fill(0)?;
            // SAFETY: the column is the caller's or the first launch's output, and `out` has a zero for
            // every copy of every sum.
            unsafe { executor.launch(&Sum { out: out.address(), ..sum }) }.map(|()| out)
        };
        let unmerged = run(sum)?;
        if sum.copies == 1 {
            return Ok(unmerged);
        }
        let kind = if !is_count && column.kind == Kind::Float { Kind::Float } else { Kind::Signed };
        let column = FlatColumn { kind, ..FlatColumn::unsigned(unmerged.address(), width) };
        let rows = sum.copies * sum.group_count;
        run(Sum { column, group_ids: 0, rows, copies: 1, is_count: 0, ..sum })
    }
}
