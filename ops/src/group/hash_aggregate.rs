//! Runs a group-by or a distinct: reduces rows before the shuffle where that pays, and each partition
//! after it. A partition that is too large is partitioned again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpushuffle::internal::packs_in_any_order;
use gpushuffle::partition::Partitioner;
use gpushuffle::partition::internal::has_dictionary;
use gpushuffle::{PartitionId, Partitioning, Rows, Shuffler, Table};
use gpushuffle_compute::{Reducer, RowForm};
use parking_lot::Mutex;

use crate::Result;
use crate::input::InputProjection;
use crate::lazy::{LazyIter, LazyRows, flat_map};
use crate::pieces::{PartitionRows, pack_parts, repartitioner};
use crate::results::{Algorithm, Deliver};
use crate::state::OperatorState;

/// A smaller insert is shuffled as it is, since the shuffle gathers it with others.
const MIN_ROWS_TO_REDUCE: usize = 2048;
/// The hash table of more rows would not fit a GPU's cache.
const MAX_ROWS_TO_REDUCE: usize = 1 << 21;
/// After a slice that did not shrink by half, this many are shuffled as they are before another is tried.
const SLICES_TO_SKIP: usize = 7;

pub(super) struct HashAggregate {
    state: Arc<OperatorState>,
    input: InputProjection,
    reducer: Reducer,
    /// Shuffles the rows that have been reduced.
    partial: Arc<Shuffler>,
    /// Shuffles the others. A distinct needs none, as both have the same columns.
    raw: Option<Arc<Shuffler>>,
    skips_left: AtomicUsize,
    /// Concatenates partial rows. It has the dictionaries of both shuffles, so that every piece of the
    /// result has the same.
    concatenator: Mutex<Option<Arc<Partitioner>>>,
}

impl HashAggregate {
    pub(super) fn new(
        state: &Arc<OperatorState>,
        input: InputProjection,
        reducer: Reducer,
        partial: Arc<Shuffler>,
        raw: Option<Arc<Shuffler>>,
    ) -> Self {
        let (skips_left, concatenator) = Default::default();
        HashAggregate {
            state: state.clone(),
            input,
            reducer,
            partial,
            raw,
            skips_left,
            concatenator,
        }
    }

    /// `parent_rows` is how many rows the partition had that this one was split from. If this one has as
    /// many, splitting does not help.
    fn aggregate_partition(
        self: &Arc<Self>,
        partial: PartitionRows,
        raw: Option<PartitionRows>,
        parent_rows: usize,
        level: u32,
    ) -> Result<LazyIter<LazyRows>> {
        let (budget, accumulator_bytes) =
            (self.state.piece_bytes(), self.reducer.accumulator_bytes());
        let rows = partial.rows + raw.as_ref().map_or(0, |raw| raw.rows);
        let bytes = partial.working_bytes()
            + raw.as_ref().map_or(0, |raw| raw.working_bytes() + raw.rows * accumulator_bytes);
        let can_split = 1 < rows && rows < parent_rows;
        let reduced_pieces = |rows: PartitionRows, form| {
            let pieces = rows.pieces(if can_split { budget } else { usize::MAX });
            pieces.map(move |piece| self.state.check().and_then(|()| self.reduce(&piece?, form)))
        };
        let of_raw = raw.into_iter().flat_map(|raw| reduced_pieces(raw, RowForm::Raw));
        let mut tables = reduced_pieces(partial, RowForm::Partial).chain(of_raw);
        let mut collected = Vec::new();
        if bytes <= budget || !can_split {
            collected = tables.by_ref().collect::<Result<_>>()?;
            match self.merge(&collected) {
                Err(error) if error.needs_fewer_rows() && can_split => {}
                merged => {
                    return Ok(Box::new(
                        [self.finalize(merged?).map(LazyRows::of_table)].into_iter(),
                    ));
                }
            }
        }
        // A key has one row in each reduced piece, so even a hot one shrinks.
        let (schema, ways) = (self.reducer.schema(RowForm::Partial), 2 * bytes.div_ceil(budget));
        let split = repartitioner(&self.state, schema, self.reducer.keys(), ways, level)?;
        split.insert(&self.concatenator()?.unpack(&[])?)?;
        for table in collected.into_iter().map(Ok).chain(tables) {
            split.insert(&table?)?;
        }
        split.finish_inserting()?;
        let this = self.clone();
        Ok(flat_map(split.partitions().map(Ok), move |id| {
            this.aggregate_partition(PartitionRows::new(&split, id)?, None, rows, level + 1)
        }))
    }

    fn reduce(&self, table: &Table, form: RowForm) -> Result<Table> {
        Ok(self.reducer.reduce(&self.state.executor, table, form)?)
    }

    fn finalize(&self, partial: Table) -> Result<Table> {
        Ok(self.reducer.finalize(&self.state.executor, partial)?)
    }

    /// Makes one reduced table from any number, in order.
    fn merge(&self, tables: &[Table]) -> Result<Table> {
        let concatenator = self.concatenator()?;
        if let [table] = tables
            && (self.raw.is_none()
                || !table.schema().fields().iter().any(|field| has_dictionary(field.data_type())))
        {
            return Ok(table.clone());
        }
        let parts = tables.iter().map(|table| pack_parts(&concatenator, table));
        let all = concatenator.unpack(&parts.collect::<Result<Vec<_>>>()?.concat())?;
        if tables.len() > 1 { self.reduce(&all, RowForm::Partial) } else { Ok(all) }
    }

    fn concatenator(&self) -> Result<Arc<Partitioner>> {
        let mut cached = self.concatenator.lock();
        if let Some(concatenator) = &*cached {
            return Ok(concatenator.clone());
        }
        let schema = self.reducer.schema(RowForm::Partial).clone();
        let new = Partitioner::new(self.state.context(), schema, &Partitioning::single())?;
        new.pack(&self.partial.empty_table::<Table>()?)?;
        if let Some(raw) = &self.raw {
            new.pack(&self.reduce(&raw.empty_table()?, RowForm::Raw)?)?;
        }
        Ok(cached.insert(Arc::new(new)).clone())
    }
}

impl Algorithm for HashAggregate {
    fn insert<'a>(&'a self, _: usize, rows: Rows<'_>, deliver: Deliver<'a, '_>) -> Result<()> {
        let (state, raw) = (&*self.state, self.raw.as_ref().unwrap_or(&self.partial));
        let insert_slice = |table: Table| {
            state.check()?;
            if self.skips_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
                return deliver(raw, (&table).into());
            }
            let reduced = self.reduce(&table, RowForm::Raw)?;
            if 2 * reduced.num_bytes() > table.num_bytes() {
                self.skips_left.store(SLICES_TO_SKIP, Relaxed);
            }
            match reduced.num_bytes() <= table.num_bytes() {
                true => deliver(&self.partial, (&reduced).into()),
                false => deliver(raw, (&table).into()),
            }
        };
        self.input.with_checked(state, rows, |rows| {
            match Rows::from(rows).num_rows() < MIN_ROWS_TO_REDUCE {
                true => self.input.insert(state, rows, |rows| deliver(raw, rows)),
                false => self.input.for_each_slice(state, rows, MAX_ROWS_TO_REDUCE, insert_slice),
            }
        })
    }

    fn packs_in_any_order(&self, _: usize) -> bool {
        self.raw.iter().chain([&self.partial]).all(|shuffler| packs_in_any_order(shuffler))
    }

    fn partition_result(self: Arc<Self>, id: PartitionId, _: usize) -> Result<LazyIter<LazyRows>> {
        let raw = self.raw.as_ref().map(|raw| PartitionRows::new(raw, id)).transpose()?;
        self.aggregate_partition(PartitionRows::new(&self.partial, id)?, raw, usize::MAX, 0)
    }

    fn empty_result(&self) -> Result<Table> {
        self.finalize(self.merge(&[])?)
    }
}
