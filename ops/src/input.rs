//! Takes the caller's rows in.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::partition::internal::{
    CheckedRows, SchemaCheck, device_bytes_of, split_until_accepted,
};
use gpushuffle::{Rows, Table};

use crate::compute::{Engine, Frame};
use crate::pieces::cost;
use crate::state::OperatorState;
use crate::{Error, Result};

/// The columns that an operation uses of its input, in the types that it wants.
pub(crate) struct InputProjection {
    schema_check: SchemaCheck,
    columns: Vec<usize>,
    pub(crate) schema: SchemaRef,
    converts: bool,
    /// Whether the rows are wanted just as they come.
    is_whole: bool,
}

impl InputProjection {
    /// Each new field must have a type that its column can be [converted](crate::compute::Work::convert) to.
    pub(crate) fn new(
        declared: &SchemaRef,
        columns: impl Iterator<Item = (usize, Field)>,
    ) -> Result<Self> {
        let (columns, fields): (Vec<_>, Vec<_>) = columns.unzip();
        let mut pairs = columns.iter().zip(&fields);
        let converts =
            pairs.any(|(&column, new)| declared.field(column).data_type() != new.data_type());
        let schema = Arc::new(Schema::new_with_metadata(fields, declared.metadata().clone()));
        let is_whole = schema == *declared && columns.iter().copied().eq(0..columns.len());
        Ok(InputProjection {
            schema_check: SchemaCheck::new(declared.clone())?,
            columns,
            schema,
            converts,
            is_whole,
        })
    }

    /// Checks the rows, and gives `insert` them with exactly the declared fields.
    pub(crate) fn admit(
        &self,
        state: &OperatorState,
        rows: Rows<'_>,
        insert: impl FnOnce(CheckedRows<'_>) -> Result<()>,
    ) -> Result<()> {
        self.schema_check
            .with_checked(&state.engine.context, rows, |rows| state.inserting(|| insert(rows)))?
    }

    /// # Safety
    /// The rows must have been admitted.
    pub(crate) unsafe fn insert(
        &self,
        state: &OperatorState,
        rows: CheckedRows<'_>,
        insert: impl Fn(Rows<'_>) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match rows {
                _ if self.is_whole => insert(rows.into()),
                _ if self.converts => {
                    self.for_each_slice(state, rows, usize::MAX, |table| insert((&table).into()))
                }
                CheckedRows::Batch(batch) => insert((&self.project(batch)).into()),
                CheckedRows::Table(table) => {
                    insert((&self.convert(&state.engine, table, &self.columns, usize::MAX)?).into())
                }
            }
        }
    }

    /// Calls `visit` at least once, with the rows in order as tables that fit a piece.
    ///
    /// # Safety
    /// The rows must have been admitted.
    pub(crate) unsafe fn for_each_slice(
        &self,
        state: &OperatorState,
        rows: CheckedRows<'_>,
        max_rows: usize,
        mut visit: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        let (engine, in_order) = (&state.engine, Vec::from_iter(0..self.columns.len()));
        split_until_accepted(0..Rows::from(rows).num_rows(), |range| {
            let ways = |bytes: usize| {
                let by_size = cost(range.len(), bytes).div_ceil(state.piece_bytes());
                by_size.max(range.len().div_ceil(max_rows)).min(range.len())
            };
            let (ways, slice) = match rows {
                CheckedRows::Batch(batch) => {
                    let slice = self.project(batch).slice(range.start, range.len());
                    let ways = ways(device_bytes_of(&slice)?);
                    (
                        ways,
                        (ways <= 1)
                            .then(|| Table::from_batch(&engine.context, &slice))
                            .transpose()?,
                    )
                }
                CheckedRows::Table(table) => {
                    let slice = table.slice(range.clone())?;
                    (ways(slice.num_bytes()), Some(slice))
                }
            };
            let at = if let CheckedRows::Batch(_) = rows { &in_order } else { &self.columns };
            // Decoding a dictionary can take far more than its indices did.
            let allowance = if range.len() > 1 { state.piece_bytes() } else { usize::MAX };
            // SAFETY: the caller's promise.
            let converted = slice
                .filter(|_| ways <= 1)
                .map(|slice| unsafe { self.convert(engine, &slice, at, allowance) });
            let is_too_large = |error: &Error| range.len() > 1 && error.wants_fewer_rows();
            match converted.filter(|made| !made.as_ref().is_err_and(is_too_large)) {
                Some(table) => visit(table?).map(|()| None),
                None => Ok(Some(ways)),
            }
        })
    }

    fn project(&self, batch: &RecordBatch) -> RecordBatch {
        batch.project(&self.columns).expect("the batch has been checked")
    }

    /// `at` has the place of each wanted column in the table.
    unsafe fn convert(
        &self,
        engine: &Engine,
        table: &Table,
        at: &[usize],
        allowance: usize,
    ) -> Result<Table> {
        let (frame, mut work) = (Frame::new(engine, table)?, engine.work().within(allowance));
        work.keep(&frame);
        // SAFETY: the table has the declared types, which convert to those of the schema.
        unsafe {
            let column = |(&at, new): (&usize, &Arc<Field>)| {
                work.convert(
                    &frame.columns[at],
                    table.schema().field(at).data_type(),
                    new.data_type(),
                )
            };
            let columns = at.iter().zip(self.schema.fields()).map(column).collect::<Result<_>>()?;
            work.finish(columns, frame.rows).into_table(engine, &self.schema)
        }
    }
}
