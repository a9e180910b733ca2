//! Checks the caller's rows, and brings them to the columns and types that an operator uses.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::partition::internal::{
    CheckedRows, FieldPath, SchemaCheck, device_bytes_of, split_until_accepted,
};
use gpushuffle::{Rows, Table};
use gpushuffle_compute::Inexact;
use gpushuffle_compute::types::{retyped, without_runs};

use crate::Result;
use crate::pieces::working_bytes;
use crate::state::OperatorState;

/// The columns that an operation uses of its input, in the types that it wants.
pub(crate) struct InputProjection {
    schema_check: SchemaCheck,
    columns: Vec<FieldPath>,
    pub(crate) schema: SchemaRef,
    pub(crate) inexact: Inexact,
    /// Whether it takes work on the device, and not only a choice of columns.
    converts: bool,
    /// Whether it keeps every column as it is.
    is_identity: bool,
}

impl InputProjection {
    /// Each of `columns` is a declared column or a field of one, and a field that it can be converted to.
    pub(crate) fn new(
        declared: &SchemaRef,
        columns: impl Iterator<Item = (FieldPath, Field)>,
    ) -> Result<Self> {
        let (columns, fields): (Vec<_>, Vec<_>) = columns.unzip();
        let is_unchanged = |(path, new): (&FieldPath, &Field)| {
            path.top_level().is_some_and(|at| declared.field(at).data_type() == new.data_type())
        };
        let converts = !columns.iter().zip(&fields).all(is_unchanged);
        let schema = Arc::new(Schema::new_with_metadata(fields, declared.metadata().clone()));
        let in_order = (0..columns.len()).map(FieldPath::from);
        let is_identity = schema == *declared && in_order.eq(columns.iter().cloned());
        let (schema_check, inexact) = (SchemaCheck::new(declared.clone())?, Inexact::Fail);
        Ok(InputProjection { schema_check, columns, schema, inexact, converts, is_identity })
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
            _ if self.converts => self.for_each_slice(state, rows, |table| insert((&table).into())),
            CheckedRows::Batch(batch) => insert(
                (&select(batch, &Vec::from_iter(self.columns.iter().map(|path| path.column))))
                    .into(),
            ),
            CheckedRows::Table(table) => {
                insert((&self.project(state, table, &self.columns, usize::MAX)?).into())
            }
        }
    }

    /// The projected rows in the table's own memory, unless they have to be converted.
    pub(crate) fn in_place(&self, state: &OperatorState, table: &Table) -> Result<Option<Table>> {
        (!self.converts).then(|| self.project(state, table, &self.columns, usize::MAX)).transpose()
    }

    /// Calls `visit` at least once, with the projected rows in order, as tables of a bounded size.
    pub(crate) fn for_each_slice(
        &self,
        state: &OperatorState,
        rows: CheckedRows<'_>,
        mut visit: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        // Of a batch, each column that is used is uploaded once.
        let uploaded =
            Vec::from_iter(BTreeSet::from_iter(self.columns.iter().map(|path| path.column)));
        let in_uploaded = Vec::from_iter(self.columns.iter().map(|path| FieldPath {
            column: uploaded.partition_point(|&other| other < path.column),
            fields: path.fields.clone(),
        }));
        // Rows without offsets that stay where they are need only their scratch to fit.
        let is_in_place = matches!(rows, CheckedRows::Table(_))
            && !self.converts
            && self.schema.fields().iter().all(|field| field.data_type().is_primitive());
        let max_slice_bytes = if is_in_place { state.insert_bytes() } else { state.piece_bytes() };
        split_until_accepted(0..Rows::from(rows).num_rows(), |range| {
            let ways = |bytes: usize| {
                let with_scratch = working_bytes(range.len(), bytes).div_ceil(state.insert_bytes());
                with_scratch.max(bytes.div_ceil(max_slice_bytes)).min(range.len())
            };
            let (slice, columns) = match rows {
                CheckedRows::Batch(batch) => {
                    let slice = select(batch, &uploaded).slice(range.start, range.len());
                    match ways(device_bytes_of(&slice)?) {
                        ..=1 => (Table::from_batch(state.context(), &slice)?, &in_uploaded),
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
            let projected = self.project(state, &slice, columns, max_bytes);
            drop(slice);
            match projected {
                Err(error) if range.len() > 1 && error.needs_fewer_rows() => Ok(Some(2)),
                table => visit(table?).map(|()| None),
            }
        })
    }

    fn project(
        &self,
        state: &OperatorState,
        table: &Table,
        columns: &[FieldPath],
        max_bytes: usize,
    ) -> Result<Table> {
        Ok(state.executor.project(table, (columns, &self.schema), self.inexact, max_bytes)?)
    }
}

/// The field of a column, or of a field of a struct as a column of its own. That one loses any run-end
/// encoding, which cannot hold the struct's nulls.
pub(crate) fn shuffled_field(path: &FieldPath, schema: &Schema) -> Field {
    let field = path.field_in(schema);
    match path.top_level() {
        Some(_) => field,
        None => retyped(&field, without_runs(field.data_type()).clone()),
    }
}

fn select(batch: &RecordBatch, columns: &[usize]) -> RecordBatch {
    batch.project(columns).expect("the batch has been checked")
}
