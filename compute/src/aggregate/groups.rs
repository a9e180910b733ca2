//! Divides a table's rows into groups of equal keys. Null is a key like any other.

use std::sync::Arc;

use gpushuffle_memory::internal::Workers;

use crate::executor::BorrowedTable;
use crate::kernels::group_ids::AssignGroupIds;
use crate::kernels::prefix_sum::Addend;
use crate::u32_array::{PrefixSum, U32Array};
use crate::{Executor, HashTable, Result};

/// One core with a hash table of its own is about as fast as this many that share one.
const MAX_THREADS_FOR_ONE_PASS: usize = 4;

/// Groups are numbered in the order of their first rows.
pub(super) struct Groups {
    /// The group of each row. It may be left out unless it was asked for.
    pub(super) ids: Option<U32Array>,
    /// The first row of each group.
    pub(super) first_rows: U32Array,
}

impl Groups {
    pub(super) fn new(
        executor: &Executor,
        input: &Arc<BorrowedTable>,
        columns: &[usize],
        needs_ids: bool,
    ) -> Result<Self> {
        let (context, rows) = (&executor.context, input.table.num_rows());
        if context.device().is_cpu() && Workers::of(context).available() <= MAX_THREADS_FOR_ONE_PASS
        {
            let (keys, _memory) = executor.keys(input, columns, true)?;
            let (ids, firsts) = (U32Array::new(executor, rows)?, U32Array::new(executor, rows)?);
            let scratch = context.allocate(8 * AssignGroupIds::max_slots(rows))?;
            let (group_ids, first_rows, slots) =
                (ids.address(), firsts.address(), scratch.address());
            let mut pass = AssignGroupIds { keys, rows, group_ids, first_rows, slots, count: 0 };
            // SAFETY: the device is the CPU, the keys are live and their nulls match, and each array has
            // the size that its field asks for.
            unsafe { AssignGroupIds::run(&mut pass) };
            return Ok(Groups { ids: Some(ids), first_rows: firsts.slice(0..pass.count) });
        }
        let representatives = HashTable::new(executor, input, columns, true)?.representatives()?;
        // A group's id is the number of representatives before its own.
        let counted = PrefixSum::new(executor, &representatives, Addend::IsOwnIndex)?;
        // SAFETY: a representative is a row, and there is an offset for each row.
        let ids = || unsafe { counted.offsets(executor)?.gather(executor, &representatives) };
        Ok(Groups { ids: needs_ids.then(ids).transpose()?, first_rows: counted.select(executor)? })
    }
}
