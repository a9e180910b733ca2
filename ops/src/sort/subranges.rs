//! Keeps more splitters of a sort's sample than its partitions need. A partition that is too large to sort can
//! then be cut again without a pass that samples it.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef};
use gpushuffle::{PartitionId, Shuffler, Table};
use gpushuffle_compute::{GatherMap, SortOrder};

use super::sample::{Splitters, pick_splitters};
use crate::Result;
use crate::pieces::PartitionRows;
use crate::state::OperatorState;

/// Each then has 16 rows of the sample.
const MAX_PER_PARTITION: usize = 64;
const MAX_SUBRANGES: usize = 1 << 16;
/// The splitters cannot spill, so they take at most a piece divided by this.
const PIECE_DIVISOR: usize = 64;

pub(super) struct Subranges {
    /// Between each subrange and the next, through all partitions.
    splitters: RecordBatch,
    per_partition: usize,
}

impl Subranges {
    /// The splitters of the partitions, which do not depend on this rank's limits, and subranges if there is room.
    pub(super) fn pick(
        state: &Arc<OperatorState>,
        order: &SortOrder,
        sample: &Arc<Shuffler>,
        partitions: usize,
    ) -> Result<(Splitters, Option<Self>)> {
        let sampled = PartitionRows::new(sample, PartitionId(0))?;
        let key_bytes = sampled.working_bytes_per_row();
        let fitting = (state.piece_bytes() / PIECE_DIVISOR / key_bytes).min(MAX_SUBRANGES);
        let per_partition = (fitting.min(sampled.rows) / partitions).min(MAX_PER_PARTITION);
        if per_partition < 2 || !order.key_schema().fields().iter().all(is_plain) {
            return Ok((pick_splitters(state, order, sample, partitions, 0)?, None));
        }
        let Splitters { keys, positions } =
            pick_splitters(state, order, sample, partitions * per_partition, 0)?;
        let ends = Vec::from_iter((1..partitions).map(|next| next * per_partition - 1));
        let of_partitions = Splitters {
            keys: take(state, &keys, &ends)?,
            positions: ends.iter().map(|&at| positions[at]).collect(),
        };
        Ok((of_partitions, Some(Subranges { splitters: keys, per_partition })))
    }

    /// Keys that cut a partition into about equal `ways`. `None` if it has too few subranges, or a key so frequent
    /// that only its rows' positions can split it.
    pub(super) fn splitters(
        &self,
        state: &OperatorState,
        id: PartitionId,
        ways: usize,
    ) -> Result<Option<RecordBatch>> {
        let Subranges { splitters, per_partition } = self;
        if ways > *per_partition {
            return Ok(None);
        }
        let inside = splitters.slice(id.0 as usize * per_partition, per_partition - 1);
        let rows = Vec::from_iter((1..ways).map(|way| way * per_partition / ways - 1));
        let repeats =
            rows.windows(2).any(|pair| inside.slice(pair[0], 1) == inside.slice(pair[1], 1));
        (!repeats).then(|| take(state, &inside, &rows)).transpose()
    }
}

/// Whether a key's splitters hold only their own values, and not a whole dictionary's at any depth.
fn is_plain(key: &FieldRef) -> bool {
    let is_encoded =
        matches!(key.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..));
    !is_encoded && !key.data_type().is_nested()
}

fn take(state: &OperatorState, batch: &RecordBatch, rows: &[usize]) -> Result<RecordBatch> {
    let rows = GatherMap::upload(&state.executor, rows, batch.num_rows())?;
    Ok(state.executor.take_rows(&Table::from_batch(state.context(), batch)?, &rows)?.to_batch()?)
}
