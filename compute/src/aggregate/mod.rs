//! Reduces a table to one row for each key, for a group-by or a distinct.
//!
//! To add an aggregate:
//!
//! 1. In `function.rs`, add a [`Function`] and its rule.
//! 2. If it needs new state for each group, add an [`Accumulator`] in `accumulator.rs`, and its kernel in
//!    `src/kernels/aggregate.rs` and `kernels/aggregate.cuh`.
//! 3. If the result is not simply that state, add a [`Finalizer`] in `finalizer.rs`.
//! 4. Add an `Aggregate` and its text in `ops/src/group/aggregate.rs`. Python and the command parse that
//!    text, and C needs a constant in `capi/src/ops/group.rs`.
//! 5. Say whether the result inherits its column's metadata, in `ops/src/group/plan.rs`, and its Parquet
//!    type, in `files/src/operations/group.rs`.
//! 6. List it in `Error::InvalidAggregate`, `cli/src/group.rs`, `python/gpushuffle/_operations.py` and
//!    `docs/operations.md`, and test it in `ops/tests/group.rs`.

mod accumulator;
mod finalizer;
mod function;
mod groups;

use std::sync::Arc;

use arrow_schema::{Field, Metadata, Schema, SchemaRef};
use gpushuffle_memory::internal::NvtxRange;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::ONE_ORDER_KEY;

use self::accumulator::Accumulator;
use self::finalizer::Finalizer;
pub use self::function::Function;
use self::groups::Groups;
use crate::{Executor, Result};

/// The forms that rows have on their way through a [`Reducer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowForm {
    /// The input.
    Raw,
    /// What is reduced so far: the columns that each group takes from its first row, and then its
    /// accumulators. Partial rows can be concatenated, and reduced again.
    Partial,
    /// The result.
    Final,
}

/// The plan of a group-by or a distinct, for any device. Null is a key like any other.
pub struct Reducer {
    keys: Vec<usize>,
    /// By [`RowForm`].
    schemas: [SchemaRef; 3],
    accumulators: Vec<Accumulator>,
    /// One for each column after the keys. A distinct has none, as its partial rows are its result.
    finalizers: Option<Vec<Finalizer>>,
}

impl Reducer {
    /// Keeps the first row of each key. The result's schema has `metadata`.
    pub fn distinct(raw: &SchemaRef, keys: Vec<usize>, metadata: Metadata) -> Self {
        let result = Arc::new(Schema::new_with_metadata(raw.fields().clone(), metadata));
        let schemas = [raw.clone(), result.clone(), result];
        Reducer { keys, schemas, accumulators: Vec::new(), finalizers: None }
    }

    /// Groups by the first `key_count` columns. An aggregate is a function and its column, and one without a
    /// column counts rows. `metadata` is given the result's fields, and returns that of its schema.
    pub fn group_by(
        raw: &SchemaRef,
        key_count: usize,
        aggregates: &[(Function, Option<usize>)],
        metadata: impl FnOnce(&[Field]) -> Metadata,
    ) -> Result<Self> {
        let mut partial = Vec::from_iter((0..key_count).map(|key| raw.field(key).clone()));
        let (mut fields, mut accumulators, mut finalizers) = (partial.clone(), vec![], vec![]);
        // A key has this mark if its minimum or maximum is taken too. Only the shuffle needs it.
        fields.iter_mut().for_each(|key| _ = key.metadata_mut().remove(ONE_ORDER_KEY));
        for &(function, column) in aggregates {
            // Aggregates share accumulators, as a sum and a mean of one column do.
            let (field, finalizer) = function.plan(column, raw, |needed| {
                if !accumulators.contains(&needed) {
                    accumulators.push(needed);
                    partial.push(needed.field(raw));
                }
                key_count + accumulators.iter().take_while(|&&other| other != needed).count()
            })?;
            fields.push(field);
            finalizers.push(finalizer);
        }
        let result = Schema::new_with_metadata(fields.clone(), metadata(&fields));
        let schemas = [raw.clone(), Arc::new(Schema::new(partial)), Arc::new(result)];
        let keys = Vec::from_iter(0..key_count);
        Ok(Reducer { keys, schemas, accumulators, finalizers: Some(finalizers) })
    }

    /// The key columns, which are the same in every form.
    pub fn keys(&self) -> &[usize] {
        &self.keys
    }

    /// The schema of rows in a form.
    pub fn schema(&self, form: RowForm) -> &SchemaRef {
        &self.schemas[form as usize]
    }

    /// About the bytes that one group's accumulators take.
    pub fn accumulator_bytes(&self) -> usize {
        let fields = self.schema(RowForm::Partial).fields()[self.first_accumulator()..].iter();
        fields.map(|field| field.data_type().primitive_width().unwrap_or(8)).sum()
    }

    /// Reduces raw or partial rows to one partial row for each key, in the order of the keys' first rows.
    ///
    /// # Panics
    /// If the form is the final one, or the table does not have its fields.
    pub fn reduce(&self, executor: &Executor, table: &Table, form: RowForm) -> Result<Table> {
        let _range = NvtxRange::new(c"gpushuffle::group_by::reduce");
        assert!(form != RowForm::Final && table.schema().fields() == self.schema(form).fields());
        let (input, mut arena) = (executor.borrow(table)?, executor.arena(usize::MAX));
        let (partial, first) = (self.schema(RowForm::Partial), self.first_accumulator());
        let Groups { first_rows, ids } =
            Groups::new(executor, &input, &self.keys, !self.accumulators.is_empty())?;
        // SAFETY: the table has this form's fields, and the groups are its own. Each column of the result
        // is made in the arena, as a copy of one with the same field or for an accumulator's field.
        unsafe {
            let copied =
                input.columns[..first].iter().map(|column| arena.take(column, &first_rows));
            let mut columns = copied.collect::<Result<Vec<_>>>()?;
            for (at, accumulator) in (first..).zip(&self.accumulators) {
                let source = if form == RowForm::Raw { accumulator.raw_column() } else { Some(at) };
                let source = source.map(|column| input.typed_column(column));
                let groups = (&first_rows, ids.as_ref().expect("they were asked for"));
                let field = partial.field(at);
                columns.push(accumulator.accumulate(&mut arena, source, form, groups, field)?);
            }
            arena.into_table(partial, &columns, first_rows.len())
        }
    }

    /// Turns partial rows, in which each key is once, into the result.
    ///
    /// # Panics
    /// If the table does not have the fields of partial rows.
    pub fn finalize(&self, executor: &Executor, table: Table) -> Result<Table> {
        let Some(finalizers) = &self.finalizers else { return Ok(table) };
        assert_eq!(table.schema().fields(), self.schema(RowForm::Partial).fields());
        let (mut arena, schema) = (executor.arena(usize::MAX), self.schema(RowForm::Final));
        let partial = arena.borrow(&table)?;
        let mut columns = partial.columns[..self.keys.len()].to_vec();
        for (finalizer, field) in finalizers.iter().zip(&schema.fields()[self.keys.len()..]) {
            // SAFETY: the table has the partial fields, and this field was planned with this finalizer.
            columns.push(unsafe { finalizer.apply(&mut arena, &partial, field.data_type())? });
        }
        // SAFETY: the keys keep their types, each other column was made for its field, and the arena keeps
        // the partial rows that they may share.
        unsafe { arena.into_table(schema, &columns, table.num_rows()) }
    }

    fn first_accumulator(&self) -> usize {
        self.schema(RowForm::Partial).fields().len() - self.accumulators.len()
    }
}
