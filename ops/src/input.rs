//! Checks the caller's rows, and brings them to the columns and types that an operator uses.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::partition::internal::{
    CheckedRows, SchemaCheck, device_bytes_of, split_until_accepted,
};
use gpushuffle::{Rows, Table};

use crate::pieces::working_bytes;
use crate::state::OperatorState;
use crate::{Error, Result};

/// The columns that an operation uses of its input, in the types that it wants.
pub(crate) struct InputProjection {
    schema_check: SchemaCheck,
    columns: Vec<usize>,
    pub(crate) schema: SchemaRef,
    converts: bool,
    /// Whether it keeps every column as it is.
    is_identity: bool,
}

impl InputProjection {
    /// Each of `columns` is a declared column, and a field that it can be converted to.
    pub(crate) fn new(
        declared: &SchemaRef,
        columns: impl Iterator<Item = (usize, Field)>,
    ) -> Result<Self> {
        let (columns, fields): (Vec<_>, Vec<_>) = columns.unzip();
        let mut pairs = columns.iter().zip(&fields);
        let converts =
            pairs.any(|(&column, new)| declared.field(column).data_type() != new.data_type());
        let schema = Arc::new(Schema::new_with_metadata(fields, declared.metadata().clone()));
        let is_identity = schema == *declared && columns.iter().copied().eq(0..columns.len());
        Ok(InputProjection {
            schema_check: SchemaCheck::new(declared.clone())?,
            columns,
            schema,
            converts,
            is_identity,
        })
    }

    /// Checks the rows, and gives `insert` them with exactly the declared fields.
    pub(crate) fn with_checked(
        &self,
        state: &OperatorState,
        rows: Rows<'_>,
        insert: impl FnOnce(CheckedRows<'_>) -> Result<()>,
    ) -> Result<()> {
        self.schema_check
            .with_checked(state.context(), rows, |rows| state.inserting(|| insert(rows)))?
    }

    /// Gives `insert` the projected rows, which are sliced only if they have to be converted.
    pub(crate) fn insert(
        &self,
        state: &OperatorState,
        rows: CheckedRows<'_>,
        insert: impl Fn(Rows<'_>) -> Result<()>,
    ) -> Result<()> {
        match rows {
            _ if self.is_identity => insert(rows.into()),
            _ if self.converts => {
                self.for_each_slice(state, rows, usize::MAX, |table| insert((&table).into()))
            }
            CheckedRows::Batch(batch) => insert((&self.project(batch)).into()),
            CheckedRows::Table(table) => {
                let projected =
                    state.executor.project(table, &self.columns, &self.schema, usize::MAX)?;
                insert((&projected).into())
            }
        }
    }

    /// Calls `visit` at least once, with the projected rows in order, as tables that fit a piece.
    pub(crate) fn for_each_slice(
        &self,
        state: &OperatorState,
        rows: CheckedRows<'_>,
        max_rows: usize,
        mut visit: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        let in_order = Vec::from_iter(0..self.columns.len());
        split_until_accepted(0..Rows::from(rows).num_rows(), |range| {
            let ways = |bytes: usize| {
                let by_size = working_bytes(range.len(), bytes).div_ceil(state.piece_bytes());
                by_size.max(range.len().div_ceil(max_rows)).min(range.len())
            };
            let (slice, columns) = match rows {
                CheckedRows::Batch(batch) => {
                    let slice = self.project(batch).slice(range.start, range.len());
                    match ways(device_bytes_of(&slice)?) {
                        ..=1 => (Table::from_batch(state.context(), &slice)?, &in_order),
                        ways => return Ok(Some(ways)),
                    }
                }
                CheckedRows::Table(table) => {
                    let slice = table.slice(range.clone())?;
                    match ways(slice.num_bytes()) {
                        ..=1 => (slice, &self.columns),
                        ways => return Ok(Some(ways)),
                    }
                }
            };
            // Decoding a dictionary can take far more than its indices did.
            let max_bytes = if range.len() > 1 { state.piece_bytes() } else { usize::MAX };
            let projected = state.executor.project(&slice, columns, &self.schema, max_bytes);
            drop(slice);
            match projected.map_err(Error::from) {
                Err(error) if range.len() > 1 && error.needs_fewer_rows() => Ok(Some(2)),
                table => visit(table?).map(|()| None),
            }
        })
    }

    fn project(&self, batch: &RecordBatch) -> RecordBatch {
        batch.project(&self.columns).expect("the batch has been checked")
    }
}
