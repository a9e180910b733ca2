//! Holds a rank's rows until all have come, and finds their positions in the input of all ranks.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use gpushuffle::internal::packs_in_any_order;
use gpushuffle::partition::internal::CheckedRows;
use gpushuffle::{PartitionId, Partitioning, Rows, Shuffler, SortKey, Table};
use gpushuffle_compute::SortOrder;
use parking_lot::Mutex;

use crate::Result;
use crate::input::InputProjection;
use crate::pieces::{PartitionRows, row_slices};
use crate::results::Deliver;
use crate::state::OperatorState;

/// A table that is not copied cannot be spilled, so it may take only this share of the device.
const ONLY_TABLES_PER_DEVICE: usize = 8;

pub(super) struct HeldRows {
    pub(super) input: InputProjection,
    /// The rows in order, where they can spill.
    queue: Arc<Shuffler>,
    first_insert: Mutex<FirstInsert>,
    /// Gathers each rank's number of rows. None on one rank.
    counts: Option<Arc<Shuffler>>,
}

/// An input that is one table on the device stays where it is, which saves three copies.
enum FirstInsert {
    NotYet,
    OnlyTable(Table),
    Queued,
}

/// Where a rank's rows are in the whole input.
pub(super) struct Positions {
    pub(super) first: u64,
    pub(super) total: u64,
}

/// A schema with one column of u64.
pub(super) fn u64_schema(name: &str) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(name, DataType::UInt64, false)]))
}

pub(super) fn u64_batch(name: &str, values: Vec<u64>) -> RecordBatch {
    let column = Arc::new(UInt64Array::from(values));
    RecordBatch::try_new(u64_schema(name), vec![column]).expect("the column has the schema's type")
}

impl HeldRows {
    pub(super) fn open(state: &mut OperatorState, input: InputProjection) -> Result<Self> {
        state.expect_continuation();
        let counts = (state.scope.size() > 1)
            .then(|| state.add_shuffle(&u64_schema("rows"), None))
            .transpose()?;
        let queue = state.add_local_shuffle(&input.schema, &Partitioning::single())?;
        Ok(HeldRows { input, queue, first_insert: Mutex::new(FirstInsert::NotYet), counts })
    }

    /// Holds only the keys of rows with this schema, and returns their order too.
    pub(super) fn of_keys(
        state: &mut OperatorState,
        declared: &SchemaRef,
        keys: &[SortKey],
    ) -> Result<(SortOrder, Self)> {
        let order = SortOrder::new(declared, keys)?;
        let fields = order.key_schema().fields().iter().map(|key| Field::clone(key));
        let input = InputProjection::new(declared, order.paths().iter().cloned().zip(fields))?;
        state.allow_scratch_for(&input.schema, &Vec::from_iter(0..keys.len()));
        Ok((order.of_key_columns(), HeldRows::open(state, input)?))
    }

    pub(super) fn packs_in_any_order(&self) -> bool {
        packs_in_any_order(&self.queue)
    }

    pub(super) fn insert<'a>(
        &'a self,
        state: &OperatorState,
        rows: Rows<'_>,
        deliver: Deliver<'a, '_>,
    ) -> Result<()> {
        self.input.with_checked(state, rows, |rows| self.enqueue(state, rows, deliver))
    }

    pub(super) fn share_or_insert(&self, state: &OperatorState, rows: Rows<'_>) -> Result<()> {
        let most = state.context().device_capacity().unwrap_or(usize::MAX) / ONLY_TABLES_PER_DEVICE;
        self.input.with_checked(state, rows, |rows| {
            if let (first @ FirstInsert::NotYet, CheckedRows::Table(table)) =
                (&mut *self.first_insert.lock(), rows)
                && table.num_bytes() <= most
                && let Some(table) = self.input.in_place(state, table)?
            {
                *first = FirstInsert::OnlyTable(table);
                return Ok(());
            }
            self.enqueue(state, rows, &|queue, rows| Ok(queue.insert(rows)?))
        })
    }

    fn enqueue<'a>(
        &'a self,
        state: &OperatorState,
        rows: CheckedRows<'_>,
        deliver: Deliver<'a, '_>,
    ) -> Result<()> {
        // Nothing is sent yet, so only this hears that another rank has failed.
        match self.counts.as_ref().map(|counts| counts.wait(Duration::ZERO)) {
            Some(Err(gpushuffle::Error::Timeout { .. })) | None => {}
            Some(outcome) => outcome?,
        }
        let mut first = self.first_insert.lock();
        if let FirstInsert::OnlyTable(table) = std::mem::replace(&mut *first, FirstInsert::Queued) {
            self.queue.insert(&table)?;
        }
        drop(first);
        self.input.insert(state, rows, |rows| deliver(&self.queue, rows))
    }

    fn only_table(&self) -> Option<Table> {
        if let FirstInsert::OnlyTable(table) = &*self.first_insert.lock() {
            Some(table.clone())
        } else {
            None
        }
    }

    fn queued(&self) -> Result<PartitionRows> {
        PartitionRows::new(&self.queue, PartitionId(0))
    }

    fn num_rows(&self) -> Result<u64> {
        Ok(self
            .only_table()
            .map_or_else(|| self.queued().map(|all| all.rows), |only| Ok(only.num_rows()))?
            as u64)
    }

    /// Tells the other ranks how many rows this one has. No insert may follow.
    pub(super) fn send_count(&self) -> Result<()> {
        self.queue.finish_inserting()?;
        let Some(counts) = &self.counts else { return Ok(()) };
        counts.insert(&u64_batch("rows", vec![self.num_rows()?]))?;
        Ok(counts.finish_inserting()?)
    }

    /// Waits for the counts of the other ranks. It can be called once.
    pub(super) fn positions(&self, state: &OperatorState) -> Result<Positions> {
        let Some(counts) = &self.counts else {
            return Ok(Positions { first: 0, total: self.num_rows()? });
        };
        let counts: RecordBatch = counts.extract(PartitionId(0))?;
        let counts = counts.column(0).as_primitive::<UInt64Type>().values();
        Ok(Positions {
            first: counts.iter().take(state.scope.rank().index()).sum(),
            total: counts.iter().sum(),
        })
    }

    /// A table without rows that has their dictionaries.
    pub(super) fn empty_table(&self) -> Result<Table> {
        Ok(self
            .only_table()
            .map_or_else(|| self.queue.empty_table(), |only| Ok(only.slice(0..0)?))?)
    }

    /// Calls `visit` with each piece of the rows, and keeps them.
    pub(super) fn peek(
        &self,
        state: &OperatorState,
        visit: &mut dyn FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        match self.only_table() {
            Some(only) => row_slices(only, state.piece_bytes()).try_for_each(|piece| visit(piece?)),
            None => self.queued()?.peek_pieces(state.piece_bytes(), visit),
        }
    }

    /// Calls `visit` with each piece and its positions, which start at `first`, and frees it.
    pub(super) fn drain(
        &self,
        state: &OperatorState,
        first: u64,
        mut visit: impl FnMut(Table, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let (only, budget, mut next) = (self.only_table(), state.piece_bytes(), first);
        *self.first_insert.lock() = FirstInsert::Queued;
        let pieces = only.into_iter().flat_map(|only| row_slices(only, budget));
        pieces.chain(self.queued()?.pieces(budget)).try_for_each(|piece| {
            let (piece, first) = (state.check().and(piece)?, next);
            next += piece.num_rows() as u64;
            visit(piece, first..next)
        })
    }

    /// Frees the rows.
    pub(super) fn clear(&self) -> Result<()> {
        *self.first_insert.lock() = FirstInsert::Queued;
        Ok(gpushuffle::internal::discard(&self.queue, &[PartitionId(0)])?)
    }
}
