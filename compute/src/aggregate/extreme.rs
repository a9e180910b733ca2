//! Finds the row that has each group's minimum or maximum.

use arrow_schema::Field;
use gpushuffle_partition::internal::RawArray;

use super::groups::Groups;
use crate::kernels::aggregate::ArgMinMax;
use crate::kernels::flat::Kind;
use crate::types::is_ordered_dictionary;
use crate::u32_array::U32Array;
use crate::{Executor, Result};

/// In groups of fewer rows, too many rows are the best so far for a test of their ranks to pay.
const MIN_ROWS_TO_KEEP_RANKS: usize = 8;
/// Every row that a GPU takes at first is its group's best so far, and in so few groups their atomics queue.
/// So a first launch finds the best of some rows.
const FEW_GROUPS: usize = 1 << 12;
const FIRST_ROWS_PER_GROUP: usize = 64;

impl Groups {
    /// Of rows with equal values, the first wins. A group with only nulls gives its first row.
    ///
    /// # Safety
    /// The array must be live, have the groups' rows, and be of the field's type, which must be flat
    /// under any dictionary.
    pub(super) unsafe fn extreme_rows(
        &self,
        executor: &Executor,
        (array, field): (&RawArray, &Field),
        is_max: bool,
    ) -> Result<U32Array> {
        let mut scratch = executor.arena(usize::MAX);
        // SAFETY: the array is live and has this type.
        let column = unsafe {
            match is_ordered_dictionary(field) {
                true => scratch.dictionary_positions(array, field.data_type())?,
                false => scratch.flat_column(array, field.data_type())?.0,
            }
        };
        let (best, ids) = (self.first_rows.copy(executor)?, self.ids());
        let (group_ids, best_rows, rows) = (ids.address(), best.address(), ids.len() as u32);
        let keeps_ranks = executor.runs_cuda()
            && column.is_word()
            && column.kind != Kind::Null
            && ids.len() >= MIN_ROWS_TO_KEEP_RANKS * self.count();
        let best_ranks = if keeps_ranks { scratch.allocate_zeros(8 * self.count())? } else { 0 };
        let kernel =
            ArgMinMax { column, group_ids, best_rows, best_ranks, rows, is_max: is_max.into() };
        let first_rows = FIRST_ROWS_PER_GROUP * self.count();
        if keeps_ranks && self.count() <= FEW_GROUPS && 4 * first_rows <= ids.len() {
            // SAFETY: as below, for fewer rows.
            unsafe { executor.launch(&ArgMinMax { rows: first_rows as u32, ..kernel })? };
        }
        // SAFETY: the column has a row for each group id, `best` always holds rows of it, and there is a
        // rank for each group or none.
        unsafe { executor.launch(&kernel) }.map(|()| best)
    }
}
