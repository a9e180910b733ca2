//! Reduces a table to one row for each key, for a group-by or a distinct.
//!
//! To add an aggregate:
//!
//! 1. In `function.rs`, add a [`Function`] and its rule.
//! 2. If it needs new state for each group, add an [`Accumulator`] in `accumulator.rs`. A new kernel goes
//!    in both `src/kernels/` and `kernels/`, and the tests in `src/tests/` compare the two.
//! 3. If the result is not simply that state, add a [`Finalizer`] in `finalizer.rs`.
//! 4. Add an `Aggregate` in `ops/src/group/aggregate.rs`. Python and the command parse its text, and C
//!    needs a constant in `capi/src/ops/group.rs`.
//! 5. List it in `cli/src/group.rs`, `python/gpushuffle/_operations.py` and `docs/operations.md`, and
//!    compare it with DuckDB in `python/tests/test_against_duckdb.py`.

mod accumulator;
mod cluster;
mod count_distinct;
mod distinct;
mod extreme;
mod finalizer;
mod function;
mod groups;
mod sum;
mod variance;

use std::sync::Arc;

use arrow_schema::{Field, Metadata, Schema, SchemaRef};
use gpushuffle_memory::internal::NvtxRange;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::{
    ONE_ORDER_KEY, RawArray, raw_columns, without_unused_bitmaps,
};

use self::accumulator::Accumulator;
pub use self::distinct::Keep;
use self::finalizer::Finalizer;
pub use self::function::Function;
use self::groups::Groups;
use crate::executor::Arena;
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
    /// The row that each group takes its keys from, or in a distinct all its columns.
    keep: Keep<usize>,
    accumulators: Vec<Accumulator>,
    /// One for each column after the keys. A distinct has none, as its partial rows are its result.
    finalizers: Option<Vec<Finalizer>>,
}

impl Reducer {
    /// Groups by the first `key_count` columns. An aggregate is a function, its column and its name. One
    /// without a column counts rows. `metadata` is given the result's fields, and returns that of its schema.
    pub fn group_by(
        raw: &SchemaRef,
        key_count: usize,
        aggregates: &[(Function, Option<usize>, Option<&str>)],
        metadata: impl FnOnce(&[Field]) -> Metadata,
    ) -> Result<Self> {
        let keys = raw.fields()[..key_count].iter().map(|key| Field::clone(key));
        let (mut fields, mut accumulators, mut finalizers) =
            (Vec::from_iter(keys.clone()), vec![], vec![]);
        // A key has this mark if its minimum or maximum is taken too. Only the shuffle needs it.
        fields.iter_mut().for_each(|key| _ = key.metadata_mut().remove(ONE_ORDER_KEY));
        for &(function, column, name) in aggregates {
            // Aggregates share accumulators, as a sum and a mean of one column do.
            let (field, finalizer) = function.plan((column, raw), key_count == 0, |needed| {
                if !accumulators.contains(&needed) {
                    accumulators.push(needed);
                }
                key_count + accumulators.iter().take_while(|&&other| other != needed).count()
            })?;
            fields.push(name.into_iter().fold(field, Field::with_name));
            finalizers.push(finalizer);
        }
        let has_identities =
            key_count == 0 || aggregates.iter().any(|own| own.0 == Function::CountDistinct);
        let states = accumulators.iter().map(|accumulator| accumulator.field(raw, has_identities));
        let partial = Schema::new(Vec::from_iter(keys.chain(states)));
        let result = Schema::new_with_metadata(fields.clone(), metadata(&fields));
        let (keys, schemas) =
            (Vec::from_iter(0..key_count), [raw.clone(), partial.into(), result.into()]);
        Ok(Reducer { keys, schemas, keep: Keep::First, accumulators, finalizers: Some(finalizers) })
    }

    /// The key columns, which are the same in every form.
    pub fn keys(&self) -> &[usize] {
        &self.keys
    }

    /// The schema of rows in a form.
    pub fn schema(&self, form: RowForm) -> &SchemaRef {
        &self.schemas[form as usize]
    }

    /// Whether it keeps whole rows, so that raw rows are partial rows too.
    pub fn is_distinct(&self) -> bool {
        self.finalizers.is_none()
    }

    /// Whether the result depends on the order of each key's rows, so that partial and raw rows must not
    /// overtake each other.
    pub fn is_ordered(&self) -> bool {
        self.is_distinct() || self.accumulators.iter().any(|own| own.is_ordered())
    }

    /// Whether a partial row grows with its group.
    pub fn has_lists(&self) -> bool {
        self.accumulators.iter().any(|own| matches!(own, Accumulator::List(_)))
    }

    /// About the bytes that one group's accumulators take.
    pub fn accumulator_bytes(&self) -> usize {
        let fields = self.schema(RowForm::Partial).fields()[self.first_accumulator()..].iter();
        let bytes = |(accumulator, field): (&Accumulator, &Arc<Field>)| match accumulator {
            // The same again is scratch.
            Accumulator::Moments(_) => 2 * 32,
            _ => field.data_type().primitive_width().unwrap_or(8),
        };
        self.accumulators.iter().zip(fields).map(bytes).sum()
    }

    /// Reduces raw or partial rows to one partial row for each key, in the order of the keys' first rows.
    ///
    /// # Panics
    /// If the form is the final one, or the table does not have its fields.
    pub fn reduce(&self, executor: &Executor, table: &Table, form: RowForm) -> Result<Table> {
        Ok(self.reduce_partitions(executor, table, form, &[table.num_rows()])?.0)
    }

    /// The same for rows that are in partitions, which end at `ends`. No key may be in two of them. It also
    /// returns where the partitions end in the result.
    pub fn reduce_partitions(
        &self,
        executor: &Executor,
        table: &Table,
        form: RowForm,
        ends: &[usize],
    ) -> Result<(Table, Vec<usize>)> {
        let reduced = self.reduce_up_to(executor, (table, form), ends, usize::MAX)?;
        Ok(reduced.expect("there is no limit"))
    }

    /// The same, but it gives `None` as soon as it has found more than `max_groups` keys.
    pub fn reduce_up_to(
        &self,
        executor: &Executor,
        (table, form): (&Table, RowForm),
        ends: &[usize],
        max_groups: usize,
    ) -> Result<Option<(Table, Vec<usize>)>> {
        let _range = NvtxRange::new(c"gpushuffle::group_by::reduce");
        assert!(form != RowForm::Final && table.schema().fields() == self.schema(form).fields());
        // Every nullable column of a shuffled table has a bitmap. Without it, columns share one count.
        let counts_values = form == RowForm::Raw
            && self.accumulators.iter().any(|own| matches!(own, Accumulator::Count(Some(_))));
        let table = &if counts_values { without_unused_bitmaps(table)? } else { table.clone() };
        let (input, mut arena) = (executor.borrow(table)?, executor.arena(usize::MAX));
        let (partial, first) = (self.schema(RowForm::Partial), self.first_accumulator());
        let needs_ids = !self.accumulators.is_empty() || self.keep != Keep::First;
        let groups = Groups::of_partitions(executor, &input, &self.keys, needs_ids, ends)?;
        if groups.count() > max_groups {
            return Ok(None);
        }
        let ends = match ends {
            [_] => vec![groups.count()],
            _ => groups.first_rows.count_below(executor, ends)?,
        };
        let kept = self.kept_rows(executor, &input, &groups)?;
        // SAFETY: the table has this form's fields, and the groups are its own. Each column of the result
        // is made in the arena, as a copy of one with the same field or for an accumulator's field.
        unsafe {
            let mut columns = arena.take_all(&input.columns[..first], &kept)?;
            columns.extend(self.accumulate(&mut arena, &input, (form, &groups))?);
            Ok(Some((arena.into_table(partial, &columns, groups.count())?, ends)))
        }
    }

    /// The partial row of a group without rows, with the dictionaries of some partial rows. It panics if
    /// there are keys.
    pub fn empty_group(&self, executor: &Executor, like: &Table) -> Result<Table> {
        assert!(self.keys.is_empty());
        let mut arena = executor.arena(usize::MAX);
        let columns = self.identities(&mut arena, like, 1)?;
        // SAFETY: without keys, the accumulators are all the columns, and each was made for its field.
        unsafe { arena.into_table(self.schema(RowForm::Partial), &columns, 1) }
    }

    /// Each accumulator's identity for `len` groups, with the dictionaries of some partial rows.
    fn identities(&self, arena: &mut Arena<'_>, like: &Table, len: usize) -> Result<Vec<RawArray>> {
        let (partial, like_columns) = (self.schema(RowForm::Partial), raw_columns(like));
        assert_eq!(like.schema().fields(), partial.fields());
        let identity = |(at, accumulator): (usize, &Accumulator)| {
            let field = partial.field(at);
            match accumulator.zeros(arena, field, len)? {
                Some(zeros) => Ok(zeros),
                None => arena.nulls(field.data_type(), Some(&like_columns[at]), len),
            }
        };
        (self.first_accumulator()..).zip(&self.accumulators).map(identity).collect()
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
        let fields = &schema.fields()[self.keys.len()..];
        // SAFETY: the table has the partial fields, and each field was planned with its finalizer.
        columns.extend(unsafe { Finalizer::apply_all(finalizers, &mut arena, &partial, fields)? });
        // SAFETY: the keys keep their types, each other column was made for its field, and the arena keeps
        // the partial rows that they may share.
        unsafe { arena.into_table(schema, &columns, table.num_rows()) }
    }

    fn first_accumulator(&self) -> usize {
        self.schema(RowForm::Partial).fields().len() - self.accumulators.len()
    }
}
