//! One partition of one shuffle: taking it in pieces, and splitting it again.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle::partition::{Part, Partitioner};
use gpushuffle::{PartitionId, Partitioning, Shuffler, Table};

use crate::Result;
use crate::outputs::{Stream, flat_map};
use crate::state::OperatorState;

/// A hash table's slots, and the few row numbers that each row needs on the way.
const SCRATCH_BYTES_PER_ROW: usize = 32;
/// Keys that spread at all then come out at well under half the size.
const MIN_WAYS: usize = 4;
const MAX_WAYS: usize = 1024;

/// The device memory that work on a table takes.
pub(crate) fn cost(rows: usize, bytes: usize) -> usize {
    bytes.saturating_add(rows.saturating_mul(SCRATCH_BYTES_PER_ROW))
}

pub(crate) struct Share {
    pub(crate) shuffler: Arc<Shuffler>,
    id: PartitionId,
    pub(crate) rows: usize,
    bytes: usize,
}

impl Share {
    pub(crate) fn new(shuffler: &Arc<Shuffler>, id: PartitionId) -> Result<Self> {
        let size = shuffler.size(id)?;
        Ok(Share { shuffler: shuffler.clone(), id, rows: size.rows, bytes: size.bytes })
    }

    pub(crate) fn cost(&self) -> usize {
        if self.rows == 0 { 0 } else { cost(self.rows, self.bytes) }
    }

    /// Its rows in order, as tables that cost about `budget` at most. None if it has no rows.
    pub(crate) fn pieces(self, budget: usize) -> Stream<Table> {
        let max_bytes = match self.cost() <= budget {
            true => usize::MAX,
            false => (budget as f64 * self.bytes as f64 / self.cost() as f64) as usize,
        };
        let next = move || {
            self.shuffler.extract_piece::<Table>(self.id, max_bytes).map_err(Into::into).transpose()
        };
        // Rows may take no bytes at all.
        let max_rows = (budget / SCRATCH_BYTES_PER_ROW).max(1);
        flat_map(std::iter::from_fn(next), move |table: Table| {
            let rows = table.num_rows();
            Ok((0..rows)
                .step_by(max_rows)
                .map(move |first| Ok(table.slice(first..rows.min(first + max_rows))?)))
        })
    }
}

/// A shuffle on this device that spreads keys which have come together `level` times before.
pub(crate) fn splitter(
    state: &OperatorState,
    schema: &SchemaRef,
    keys: &[usize],
    ways: usize,
    level: u32,
) -> Result<Arc<Shuffler>> {
    // With an odd count, not even the caller's own seed leaves a power of two of them together.
    let rule = Partitioning::hash(keys.iter().copied(), ways.clamp(MIN_WAYS, MAX_WAYS) | 1);
    let rule = rule.with_seed(0x9e37_79b9u32.wrapping_mul(level + 1));
    Ok(Arc::new(Shuffler::new(&state.engine.context, schema.clone(), &rule)?))
}

/// Pieces that can be spilled, and read any number of times.
pub(crate) struct Stored {
    partitioner: Partitioner,
    pieces: Vec<Vec<Part>>,
}

impl Stored {
    pub(crate) fn new(
        state: &OperatorState,
        schema: &SchemaRef,
        pieces: impl Iterator<Item = Result<Table>>,
    ) -> Result<Arc<Self>> {
        let partitioner =
            Partitioner::new(&state.engine.context, schema.clone(), &Partitioning::single())?;
        let pieces = pieces.map(|piece| parts_of(&partitioner, &piece?)).collect::<Result<_>>()?;
        Ok(Arc::new(Stored { partitioner, pieces }))
    }

    /// There must be a piece.
    pub(crate) fn middle_piece(&self) -> Result<Table> {
        Ok(self.partitioner.unpack(&self.pieces[self.pieces.len() / 2])?)
    }

    pub(crate) fn read(self: &Arc<Self>) -> Stream<Table> {
        let own = self.clone();
        Box::new((0..own.pieces.len()).map(move |at| Ok(own.partitioner.unpack(&own.pieces[at])?)))
    }
}

pub(crate) fn parts_of(partitioner: &Partitioner, table: &Table) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for packed in partitioner.pack(table)? {
        parts.extend(packed.parts(..)?);
    }
    Ok(parts)
}
