//! Handles a shuffled partition that may not fit in memory: reads it in pieces, partitions it again, or
//! keeps its pieces for several passes.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle::internal::peek_pieces;
use gpushuffle::partition::internal::pack_parts;
use gpushuffle::partition::{Part, Partitioner};
use gpushuffle::{Context, PartitionId, Partitioning, Shuffler, Table};

use crate::Result;
use crate::lazy::{LazyIter, flat_map};
use crate::state::OperatorState;

/// A hash table's slots, and the few row numbers that each row needs on the way.
const SCRATCH_BYTES_PER_ROW: usize = 32;
/// With this many ways, keys that spread at all give partitions of well under half the size.
const MIN_WAYS: usize = 4;
const MAX_WAYS: usize = 1024;

/// The device memory that work on a table takes.
pub(crate) fn working_bytes(rows: usize, bytes: usize) -> usize {
    bytes.saturating_add(rows.saturating_mul(SCRATCH_BYTES_PER_ROW))
}

/// A complete partition that is still in its shuffler.
pub(crate) struct PartitionRows {
    pub(crate) shuffler: Arc<Shuffler>,
    id: PartitionId,
    pub(crate) rows: usize,
    bytes: usize,
}

impl PartitionRows {
    pub(crate) fn new(shuffler: &Arc<Shuffler>, id: PartitionId) -> Result<Self> {
        let size = shuffler.size(id)?;
        Ok(PartitionRows { shuffler: shuffler.clone(), id, rows: size.rows, bytes: size.bytes })
    }

    pub(crate) fn working_bytes(&self) -> usize {
        if self.rows == 0 { 0 } else { working_bytes(self.rows, self.bytes) }
    }

    /// The working bytes of a mean row. There must be a row.
    pub(crate) fn working_bytes_per_row(&self) -> usize {
        self.working_bytes().div_ceil(self.rows)
    }

    /// Extracts its rows in order, as tables whose working bytes are at most about `budget`.
    pub(crate) fn pieces(self, budget: usize) -> LazyIter<Table> {
        let max_bytes = match self.working_bytes() <= budget {
            true => usize::MAX,
            false => (budget as f64 * self.bytes as f64 / self.working_bytes() as f64) as usize,
        };
        let next = move || {
            self.shuffler.extract_piece::<Table>(self.id, max_bytes).map_err(Into::into).transpose()
        };
        flat_map(std::iter::from_fn(next), move |table| Ok(row_slices(table, budget)))
    }

    /// Calls `visit` with such pieces, and leaves the rows in the shuffler.
    pub(crate) fn peek_pieces(
        &self,
        budget: usize,
        mut visit: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        peek_pieces(&self.shuffler, self.id, budget)?
            .try_for_each(|table| row_slices(table?, budget).try_for_each(|slice| visit(slice?)))
    }

    /// Extracts all its rows as one table. If that fails, they stay in the shuffler.
    pub(crate) fn whole(&self) -> Result<Table> {
        Ok(self.shuffler.extract(self.id)?)
    }
}

/// Cuts a table so that the scratch of each slice fits `budget`, since rows may take no bytes at all.
pub(crate) fn row_slices(table: Table, budget: usize) -> impl Iterator<Item = Result<Table>> {
    let (rows, max_rows) = (table.num_rows(), (budget / SCRATCH_BYTES_PER_ROW).max(1));
    (0..rows)
        .step_by(max_rows)
        .map(move |first| Ok(table.slice(first..rows.min(first + max_rows))?))
}

/// A shuffle on this device that splits a partition. Each `level` of splitting has a seed of its own.
pub(crate) fn repartitioner(
    context: &Context,
    schema: &SchemaRef,
    keys: &[usize],
    ways: usize,
    level: u32,
) -> Result<Arc<Shuffler>> {
    if keys.is_empty() {
        return local_shuffle(context, schema, &Partitioning::single());
    }
    // An odd count still splits a partition out of a power of two, if the caller has chosen this very seed.
    let rule = Partitioning::hash(keys.iter().copied(), ways.clamp(MIN_WAYS, MAX_WAYS) | 1);
    let rule = rule.with_seed(0x9e37_79b9u32.wrapping_mul(level + 1));
    local_shuffle(context, schema, &rule)
}

pub(crate) fn local_shuffle(
    context: &Context,
    schema: &SchemaRef,
    rule: &Partitioning,
) -> Result<Arc<Shuffler>> {
    Ok(Arc::new(Shuffler::new(context, schema.clone(), rule)?))
}

/// Collects rows in order, where they can spill, to be read once.
pub(crate) struct RowQueue(Arc<Shuffler>);

impl RowQueue {
    /// `empty` has the rows' schema, and the dictionaries that they come out with.
    pub(crate) fn new(state: &OperatorState, empty: &Table) -> Result<Self> {
        let queue =
            RowQueue(local_shuffle(state.context(), empty.schema(), &Partitioning::single())?);
        queue.push(empty).map(|()| queue)
    }

    pub(crate) fn push(&self, rows: &Table) -> Result<()> {
        Ok(self.0.insert(rows)?)
    }

    pub(crate) fn finish(&self) -> Result<PartitionRows> {
        self.0.finish_inserting()?;
        PartitionRows::new(&self.0, PartitionId(0))
    }
}

/// Pieces that can be spilled, and read any number of times.
pub(crate) struct SpillablePieces {
    partitioner: Partitioner,
    pieces: Vec<Vec<Part>>,
}

impl SpillablePieces {
    pub(crate) fn new(
        state: &OperatorState,
        schema: &SchemaRef,
        pieces: impl Iterator<Item = Result<Table>>,
    ) -> Result<Arc<Self>> {
        let partitioner =
            Partitioner::new(state.context(), schema.clone(), &Partitioning::single())?;
        let pieces =
            pieces.map(|piece| Ok(pack_parts(&partitioner, &piece?)?)).collect::<Result<_>>()?;
        Ok(Arc::new(SpillablePieces { partitioner, pieces }))
    }

    /// There must be a piece.
    pub(crate) fn middle_piece(&self) -> Result<Table> {
        Ok(self.partitioner.unpack(&self.pieces[self.pieces.len() / 2])?)
    }

    pub(crate) fn read(self: &Arc<Self>) -> LazyIter<Table> {
        let own = self.clone();
        Box::new((0..own.pieces.len()).map(move |at| Ok(own.partitioner.unpack(&own.pieces[at])?)))
    }
}
