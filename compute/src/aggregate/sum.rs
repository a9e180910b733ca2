//! Adds up or counts the values of each group.

use gpushuffle_memory::Buffer;
use gpushuffle_memory::internal::Workers;

use super::groups::Groups;
use crate::kernels::aggregate::Sum;
use crate::kernels::flat::{FlatColumn, Kind};
use crate::{Executor, Result};

/// With fewer sums than this, a GPU's threads would mostly wait for each other's atomic adds.
const MIN_SUMS_ON_GPU: usize = 8192;
/// Another copy of the sums is worth merging only if each sum in it gets this many rows.
const MIN_ROWS_PER_SUM: usize = 4;

impl Groups {
    /// Each group's sum in `width` bytes, or with `is_count` its number of valid values. If the groups
    /// are few, it adds up into several copies of the sums, and then merges the copies.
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
        let useful_copies = match executor.runs_cuda() {
            true => MIN_SUMS_ON_GPU / groups,
            false => Workers::of(context).available(),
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
