//! Chooses the one row of each key that a distinct keeps.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle_partition::Table;

use super::groups::Groups;
use super::{Reducer, RowForm};
use crate::executor::BorrowedTable;
use crate::kernels::prefix_sum::Addend;
use crate::types::has_order;
use crate::u32_array::U32Array;
use crate::{Error, Executor, GatherMap, Result};

/// Which row of each key to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep<Column> {
    /// The first.
    First,
    /// The last.
    Last,
    /// The first that has the least value of a column. Any value wins over a null.
    Min(Column),
    /// The same for the greatest value.
    Max(Column),
}

impl Reducer {
    /// Keeps one row of each key. Its raw, partial and final rows all have `schema`.
    pub fn distinct(schema: &SchemaRef, keys: Vec<usize>, keep: Keep<usize>) -> Result<Self> {
        if let Keep::Min(column) | Keep::Max(column) = keep
            && let field = schema.field(column)
            && !has_order(field.data_type())
        {
            let function = if keep == Keep::Min(column) { "min" } else { "max" };
            return Err(Error::UnsupportedAggregate(
                function,
                field.name().clone(),
                field.data_type().clone(),
            ));
        }
        let schemas = std::array::from_fn(|_| schema.clone());
        Ok(Reducer { keys, schemas, keep, accumulators: Vec::new(), finalizers: None })
    }

    /// The rows that [`Reducer::reduce`] gives, and all the others in their order.
    ///
    /// # Panics
    /// Unless this is a distinct, and the table has its fields.
    pub fn split_off_duplicates(&self, executor: &Executor, table: &Table) -> Result<[Table; 2]> {
        assert!(
            self.is_distinct() && table.schema().fields() == self.schema(RowForm::Raw).fields()
        );
        let input = executor.borrow(table)?;
        let groups = Groups::new(executor, &input, &self.keys, true)?;
        let kept = self.kept_rows(executor, &input, &groups)?;
        // SAFETY: there is a kept row for each group id.
        let others = unsafe { kept.gather(executor, groups.ids())? }
            .select(executor, Addend::IsOtherIndex)?;
        let take =
            |rows| executor.take_rows(table, &GatherMap { rows, table_rows: table.num_rows() });
        Ok([take(kept)?, take(others)?])
    }

    /// A row for each of the input's groups. It must have the fields of raw or of partial rows.
    pub(super) fn kept_rows(
        &self,
        executor: &Executor,
        input: &Arc<BorrowedTable>,
        groups: &Groups,
    ) -> Result<U32Array> {
        assert!(self.keep == Keep::First || groups.ids().len() == input.table.num_rows());
        match self.keep {
            Keep::First => Ok(groups.first_rows.clone()),
            // SAFETY: no validity is given.
            Keep::Last => unsafe { groups.last_rows(executor, None) },
            Keep::Min(at) | Keep::Max(at) => {
                let column = (&input.columns[at], input.table.schema().field(at));
                assert!(has_order(column.1.data_type()));
                // SAFETY: the column is borrowed, has the groups' rows, and is flat.
                unsafe { groups.extreme_rows(executor, column, self.keep == Keep::Max(at)) }
            }
        }
    }
}
