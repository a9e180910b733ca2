//! Reduces rows before the shuffle where that pays, and each partition after it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpushuffle::internal::packs_in_any_order;
use gpushuffle::partition::Partitioner;
use gpushuffle::partition::internal::has_dictionary;
use gpushuffle::{PartitionId, Partitioning, Rows, Shuffler, Table};
use parking_lot::Mutex;

use super::reduce::Reducer;
use crate::Result;
use crate::input::InputProjection;
use crate::outputs::{Output, Stream, flat_map};
use crate::pieces::{Share, parts_of, splitter};
use crate::results::{Algorithm, Deliver};
use crate::state::OperatorState;

/// Fewer rows are left to the shuffle, which gathers them with others.
const MIN_ROWS_TO_REDUCE: usize = 2048;
/// More rows, and their hash table would leave a GPU's cache.
const MAX_ROWS_TO_REDUCE: usize = 1 << 21;
/// After a slice that did not shrink by half, this many go as they are before another is tried.
const SLICES_TO_SKIP: usize = 7;

pub(super) struct Grouper {
    state: Arc<OperatorState>,
    input: InputProjection,
    reducer: Reducer,
    reduced: Arc<Shuffler>,
    /// For rows that have not been reduced, unless those have the same form.
    raw: Option<Arc<Shuffler>>,
    skips_left: AtomicUsize,
    /// Has the dictionaries of both shuffles, so that every piece of the result has the same.
    joiner: Mutex<Option<Arc<Partitioner>>>,
}

impl Grouper {
    pub(super) fn new(
        state: &Arc<OperatorState>,
        input: InputProjection,
        reducer: Reducer,
        reduced: Arc<Shuffler>,
        raw: Option<Arc<Shuffler>>,
    ) -> Self {
        let (skips_left, joiner) = Default::default();
        Grouper { state: state.clone(), input, reducer, reduced, raw, skips_left, joiner }
    }

    /// `limit` is the number of rows from which on splitting has not helped, since each is too large.
    fn finish_shares(
        self: &Arc<Self>,
        reduced: Share,
        raw: Option<Share>,
        limit: usize,
        level: u32,
    ) -> Result<Stream<Output>> {
        let (engine, budget) = (&self.state.engine, self.state.piece_bytes());
        let rows = reduced.rows + raw.as_ref().map_or(0, |raw| raw.rows);
        let cost = reduced.cost()
            + raw.as_ref().map_or(0, |raw| raw.cost() + raw.rows * self.reducer.state_bytes());
        let is_last = rows <= 1 || rows >= limit;
        let piece_bytes = if is_last { usize::MAX } else { budget };
        let pieces =
            |share: Share, is_raw| share.pieces(piece_bytes).map(move |piece| Ok((piece?, is_raw)));
        let pieces =
            pieces(reduced, false).chain(raw.into_iter().flat_map(|raw| pieces(raw, true)));
        let reduce = |piece: Result<(Table, bool)>| {
            self.state.check()?;
            piece.and_then(|(table, is_raw)| self.reducer.reduce(engine, &table, is_raw))
        };
        let (mut tables, mut first) = (pieces.map(reduce), Vec::new());
        if cost <= budget || is_last {
            first = tables.by_ref().collect::<Result<_>>()?;
            match self.merge(&first) {
                Err(error) if error.wants_fewer_rows() && !is_last => {}
                merged => {
                    return Ok(Box::new(
                        [self.reducer.finish(engine, merged?).map(Output::of_table)].into_iter(),
                    ));
                }
            }
        }
        // A key has one row in each piece by now, so even a hot one shrinks.
        let ways = 2 * cost.div_ceil(budget);
        let splitter =
            splitter(&self.state, &self.reducer.reduced, &self.reducer.keys, ways, level)?;
        splitter.insert(&self.joiner()?.unpack(&[])?)?;
        first
            .into_iter()
            .map(Ok)
            .chain(tables)
            .try_for_each(|table| Ok::<_, crate::Error>(splitter.insert(&table?)?))?;
        splitter.finish_inserting()?;
        let own = self.clone();
        Ok(flat_map(splitter.partitions().map(Ok), move |id| {
            own.finish_shares(Share::new(&splitter, id)?, None, rows, level + 1)
        }))
    }

    /// One reduced table from any number, in order.
    fn merge(&self, tables: &[Table]) -> Result<Table> {
        let joiner = self.joiner()?;
        if let [table] = tables
            && (self.raw.is_none()
                || !table.schema().fields().iter().any(|own| has_dictionary(own.data_type())))
        {
            return Ok(table.clone());
        }
        let parts =
            tables.iter().map(|table| parts_of(&joiner, table)).collect::<Result<Vec<_>>>()?;
        let all = joiner.unpack(&parts.concat())?;
        drop(parts);
        if tables.len() > 1 {
            self.reducer.reduce(&self.state.engine, &all, false)
        } else {
            Ok(all)
        }
    }

    fn joiner(&self) -> Result<Arc<Partitioner>> {
        let mut joiner = self.joiner.lock();
        if let Some(joiner) = &*joiner {
            return Ok(joiner.clone());
        }
        let (engine, schema) = (&self.state.engine, self.reducer.reduced.clone());
        let new = Partitioner::new(&engine.context, schema, &Partitioning::single())?;
        new.pack(&self.reduced.empty_table::<Table>()?)?;
        if let Some(raw) = &self.raw {
            new.pack(&self.reducer.reduce(engine, &raw.empty_table()?, true)?)?;
        }
        Ok(joiner.insert(Arc::new(new)).clone())
    }
}

impl Algorithm for Grouper {
    fn insert<'a>(&'a self, _: usize, rows: Rows<'_>, deliver: Deliver<'a, '_>) -> Result<()> {
        let (state, raw) = (&*self.state, self.raw.as_ref().unwrap_or(&self.reduced));
        let slice = |table: Table| {
            state.check()?;
            if self.skips_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
                return deliver(raw, (&table).into());
            }
            let reduced = self.reducer.reduce(&state.engine, &table, true)?;
            if 2 * reduced.num_bytes() > table.num_bytes() {
                self.skips_left.store(SLICES_TO_SKIP, Relaxed);
            }
            match reduced.num_bytes() <= table.num_bytes() {
                true => deliver(&self.reduced, (&reduced).into()),
                false => deliver(raw, (&table).into()),
            }
        };
        // SAFETY: it is given admitted rows.
        self.input.admit(state, rows, |rows| unsafe {
            match Rows::from(rows).num_rows() < MIN_ROWS_TO_REDUCE {
                true => self.input.insert(state, rows, |rows| deliver(raw, rows)),
                false => self.input.for_each_slice(state, rows, MAX_ROWS_TO_REDUCE, slice),
            }
        })
    }

    fn packs_in_any_order(&self, _: usize) -> bool {
        self.raw.iter().chain([&self.reduced]).all(|own| packs_in_any_order(own))
    }

    fn outputs(self: Arc<Self>, id: PartitionId, _: usize) -> Result<Stream<Output>> {
        let raw = self.raw.as_ref().map(|raw| Share::new(raw, id)).transpose()?;
        self.finish_shares(Share::new(&self.reduced, id)?, raw, usize::MAX, 0)
    }

    fn no_rows(&self) -> Result<Table> {
        self.reducer.finish(&self.state.engine, self.merge(&[])?)
    }
}
