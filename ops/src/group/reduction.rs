//! Reduces the rows of each key to one, across ranks and beyond memory: before the shuffle where that pays,
//! and each partition after it. A partition that is too large is partitioned again.

use std::sync::Arc;

use gpushuffle::internal::packs_in_any_order;
use gpushuffle::partition::Partitioner;
use gpushuffle::partition::internal::{CheckedRows, has_dictionary, pack_parts};
use gpushuffle::{PartitionId, Partitioning, Rows, Shuffler, Table};
use gpushuffle_compute::{Reducer, RowForm};
use parking_lot::Mutex;

use super::pre_aggregation::PreAggregation;
use crate::input::InputProjection;
use crate::lazy::{LazyIter, flat_map, row_bytes};
use crate::pieces::{PartitionRows, RowQueue, repartitioner};
use crate::results::Deliver;
use crate::state::OperatorState;
use crate::{Error, Result};

/// A smaller insert is shuffled as it is, since the shuffle gathers it with others.
const MIN_ROWS_TO_REDUCE: usize = 2048;
/// Finding duplicates among such rows costs little beside shuffling them, even with a hash table beyond the cache.
const WIDE_ROW_BYTES: f64 = 128.0;

/// A reducer, and the shuffles of its rows.
pub(super) struct ReducerShuffles {
    pub(super) reducer: Reducer,
    /// For the rows that have been reduced.
    pub(super) partial: Arc<Shuffler>,
    /// For the others, unless they have the same columns, or must stay in order with the partial rows.
    pub(super) raw: Option<Arc<Shuffler>>,
}

impl ReducerShuffles {
    pub(super) fn open(
        state: &mut OperatorState,
        reducer: Reducer,
        rule: &Partitioning,
    ) -> Result<Self> {
        let has_raw = !reducer.is_ordered() && !reducer.keys().is_empty();
        let shuffle = |form| state.add_shuffle(reducer.schema(form), Some(rule));
        let (partial, raw) =
            (shuffle(RowForm::Partial)?, has_raw.then(|| shuffle(RowForm::Raw)).transpose()?);
        for form in [RowForm::Raw, RowForm::Partial] {
            state.allow_scratch_for(reducer.schema(form), reducer.keys());
        }
        Ok(ReducerShuffles { reducer, partial, raw })
    }

    /// The shuffle that takes rows before they are reduced, if any does.
    fn for_raw_rows(&self) -> Option<&Shuffler> {
        self.raw.as_deref().or(self.reducer.is_distinct().then_some(&self.partial))
    }

    pub(super) fn packs_in_any_order(&self) -> bool {
        self.raw.iter().chain([&self.partial]).all(|shuffler| packs_in_any_order(shuffler))
    }

    pub(super) fn partition(&self, id: PartitionId) -> Result<Vec<(PartitionRows, RowForm)>> {
        let raw = self.raw.iter().map(|raw| (raw, RowForm::Raw));
        let all = [(&self.partial, RowForm::Partial)].into_iter().chain(raw);
        all.map(|(shuffler, form)| Ok((PartitionRows::new(shuffler, id)?, form))).collect()
    }
}

pub(super) struct Reduction {
    pub(super) state: Arc<OperatorState>,
    pub(super) shuffles: ReducerShuffles,
    pre_aggregation: Mutex<PreAggregation>,
    /// Concatenates partial rows. It has the dictionaries of both shuffles, so that every piece of the
    /// result has the same.
    concatenator: Mutex<Option<Arc<Partitioner>>>,
}

/// How far a partition has been split.
#[derive(Clone, Copy)]
struct Split {
    /// How many rows the partition had that this one came from. If this one has as many, splitting
    /// does not help.
    parent_rows: usize,
    level: u32,
}

impl Reduction {
    pub(super) fn new(state: &Arc<OperatorState>, shuffles: ReducerShuffles) -> Arc<Self> {
        let (pre_aggregation, concatenator) = Default::default();
        Arc::new(Reduction { state: state.clone(), shuffles, pre_aggregation, concatenator })
    }

    pub(super) fn reducer(&self) -> &Reducer {
        &self.shuffles.reducer
    }

    pub(super) fn insert<'a>(
        &'a self,
        input: &InputProjection,
        rows: CheckedRows<'_>,
        deliver: Deliver<'a, '_>,
    ) -> Result<()> {
        let is_small = Rows::from(rows).num_rows() < MIN_ROWS_TO_REDUCE;
        match self.shuffles.for_raw_rows().filter(|_| is_small) {
            Some(raw) => input.insert(&self.state, rows, |rows| deliver(raw, rows)),
            None => {
                input.for_each_slice(&self.state, rows, |slice| self.insert_slice(&slice, deliver))
            }
        }
    }

    /// Takes raw rows that fit a piece.
    pub(super) fn insert_slice<'a>(&'a self, rows: &Table, deliver: Deliver<'a, '_>) -> Result<()> {
        let (raw, mut left) = (self.shuffles.for_raw_rows(), 0..rows.num_rows());
        let fitting = self.state.insert_bytes() / self.reducer().accumulator_bytes().max(1);
        let is_cheap = self.reducer().is_distinct() && row_bytes(rows) >= WIDE_ROW_BYTES;
        loop {
            self.state.check()?;
            let mut policy = self.pre_aggregation.lock();
            let skipped = if raw.is_some() { policy.skip(left.len()) } else { 0 };
            let count = if skipped > 0 {
                skipped
            } else {
                policy.slice_rows(fitting, is_cheap).min(left.len())
            };
            drop(policy);
            let slice = rows.slice(left.start..left.start + count)?;
            match raw.filter(|_| skipped > 0) {
                Some(raw) => deliver(raw, (&slice).into())?,
                None => self.reduce_and_insert(&slice, deliver)?,
            }
            left.start += count;
            if left.is_empty() {
                return Ok(());
            }
        }
    }

    fn reduce_and_insert<'a>(&'a self, slice: &Table, deliver: Deliver<'a, '_>) -> Result<()> {
        let (reducer, partial) = (self.reducer(), &*self.shuffles.partial);
        let raw = self.shuffles.for_raw_rows();
        // A small gain does not repay the copy, nor the second pass of a partition with rows in both shuffles.
        let (rows, max_bytes) = (slice.num_rows(), slice.num_bytes() / 2);
        let max_groups = match raw {
            Some(_) if reducer.is_distinct() => rows / 2,
            Some(_) => max_bytes.checked_div(reducer.accumulator_bytes()).unwrap_or(rows),
            None => rows,
        };
        let input = (slice, RowForm::Raw);
        let reduced = reducer.reduce_up_to(&self.state.executor, input, &[rows], max_groups)?;
        if let Some((halved, _)) = reduced.as_ref().filter(|own| own.0.num_bytes() <= max_bytes) {
            self.pre_aggregation.lock().record_gain(halved.num_rows());
            return deliver(partial, halved.into());
        }
        self.pre_aggregation.lock().record_no_gain(rows);
        match raw {
            Some(raw) => deliver(raw, slice.into()),
            None => deliver(partial, (&reduced.expect("it has no more groups than rows").0).into()),
        }
    }

    /// Tables of partial rows, which together have each key of the `inputs` once. Those are merged in
    /// their order. A distinct adds the rows that it leaves out to `duplicates`, if that is given.
    pub(super) fn reduce_partition(
        self: &Arc<Self>,
        inputs: Vec<(PartitionRows, RowForm)>,
        duplicates: Option<Arc<RowQueue>>,
    ) -> Result<LazyIter<Table>> {
        self.reduce_split(inputs, duplicates, Split { parent_rows: usize::MAX, level: 0 })
    }

    fn reduce_split(
        self: &Arc<Self>,
        inputs: Vec<(PartitionRows, RowForm)>,
        duplicates: Option<Arc<RowQueue>>,
        Split { parent_rows, level }: Split,
    ) -> Result<LazyIter<Table>> {
        let (reducer, budget) = (self.reducer(), self.state.piece_bytes());
        let rows: usize = inputs.iter().map(|(input, _)| input.rows).sum();
        let bytes: usize = inputs.iter().map(|(rows, form)| self.working_bytes(rows, *form)).sum();
        let (can_split, queue) = (1 < rows && rows < parent_rows, duplicates.as_deref());
        let mut tables = inputs.into_iter().flat_map(|(input, form)| {
            let pieces = input.pieces(if can_split { budget } else { usize::MAX });
            pieces.map(move |piece| {
                self.state.check().and_then(|()| self.reduce(&piece?, form, queue))
            })
        });
        let mut collected = Vec::new();
        if bytes <= budget || !can_split {
            let merged =
                tables.by_ref().try_for_each(|table| table.map(|table| collected.push(table)));
            let merged = merged.map(|()| self.merge(&collected, queue));
            match merged {
                Ok(Err(error)) if error.needs_fewer_rows() && can_split => {}
                Ok(Ok(merged)) => return Ok(Box::new([Ok(merged)].into_iter())),
                Ok(Err(cause)) | Err(cause) => {
                    let is_about_size = cause.needs_fewer_rows() || cause.is_out_of_memory();
                    let is_a_list = reducer.has_lists() && bytes > budget && is_about_size;
                    return Err(if is_a_list {
                        Error::ListTooLarge { cause: cause.into() }
                    } else {
                        cause
                    });
                }
            }
        }
        // A key has one row in each reduced piece, so even a hot one shrinks.
        let (schema, ways) = (reducer.schema(RowForm::Partial), 2 * bytes.div_ceil(budget));
        let split = repartitioner(self.state.context(), schema, reducer.keys(), ways, level)?;
        split.insert(&self.empty_table()?)?;
        for table in collected.into_iter().map(Ok).chain(tables) {
            split.insert(&table?)?;
        }
        split.finish_inserting()?;
        let (this, next) = (self.clone(), Split { parent_rows: rows, level: level + 1 });
        Ok(flat_map(split.partitions().map(Ok), move |id| {
            this.reduce_split(
                vec![(PartitionRows::new(&split, id)?, RowForm::Partial)],
                duplicates.clone(),
                next,
            )
        }))
    }

    /// The device memory that reducing some rows takes.
    pub(super) fn working_bytes(&self, rows: &PartitionRows, form: RowForm) -> usize {
        let new_groups = if form == RowForm::Raw { rows.rows } else { 0 };
        rows.working_bytes() + new_groups * self.reducer().accumulator_bytes()
    }

    /// Partial rows without rows, with the dictionaries of all.
    pub(super) fn empty_table(&self) -> Result<Table> {
        Ok(self.concatenator()?.unpack(&[])?)
    }

    fn reduce(&self, table: &Table, form: RowForm, duplicates: Option<&RowQueue>) -> Result<Table> {
        let (reducer, executor) = (self.reducer(), &self.state.executor);
        let Some(duplicates) = duplicates else {
            return Ok(reducer.reduce(executor, table, form)?);
        };
        // A row that loses among some of its key's rows loses among all of them.
        let [kept, others] = reducer.split_off_duplicates(executor, table)?;
        duplicates.push(&others).map(|()| kept)
    }

    /// Makes one reduced table from any number, in order.
    pub(super) fn merge(&self, tables: &[Table], duplicates: Option<&RowQueue>) -> Result<Table> {
        let concatenator = self.concatenator()?;
        if let [table] = tables
            && (self.shuffles.raw.is_none()
                || !table.schema().fields().iter().any(|field| has_dictionary(field.data_type())))
        {
            return Ok(table.clone());
        }
        let parts = tables.iter().map(|table| pack_parts(&concatenator, table));
        let all = concatenator.unpack(&parts.collect::<Result<Vec<_>, _>>()?.concat())?;
        if tables.len() > 1 { self.reduce(&all, RowForm::Partial, duplicates) } else { Ok(all) }
    }

    fn concatenator(&self) -> Result<Arc<Partitioner>> {
        let mut cached = self.concatenator.lock();
        if let Some(concatenator) = &*cached {
            return Ok(concatenator.clone());
        }
        Ok(cached.insert(Arc::new(self.new_concatenator(&Partitioning::single())?)).clone())
    }

    /// A partitioner of partial rows that has the dictionaries of both shuffles.
    pub(super) fn new_concatenator(&self, rule: &Partitioning) -> Result<Partitioner> {
        let schema = self.reducer().schema(RowForm::Partial).clone();
        let new = Partitioner::new(self.state.context(), schema, rule)?;
        new.pack(&self.shuffles.partial.empty_table::<Table>()?)?;
        if let Some(raw) = &self.shuffles.raw {
            new.pack(&self.reduce(&raw.empty_table()?, RowForm::Raw, None)?)?;
        }
        Ok(new)
    }
}
