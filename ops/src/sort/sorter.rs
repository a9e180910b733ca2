//! Sorts one partition. One that is too large for that is cut into ranges again, which can spill.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle::partition::internal::range_with_positions;
use gpushuffle::{PartitionId, Partitioning, Table};
use gpushuffle_compute::SortOrder;

use super::sample::{Splitters, Strata, pick_splitters, sample_schema};
use crate::Result;
use crate::lazy::{LazyIter, LazyRows, flat_map, row_bytes};
use crate::pieces::{PartitionRows, local_shuffle};
use crate::state::OperatorState;

const MAX_WAYS: usize = 256;
/// The ways aim at half a piece, and with this many samples each, hardly any is twice its share.
const SAMPLES_PER_WAY: usize = 64;
/// The splitters cannot spill, and are held as a batch, as a table, encoded, and while they are picked.
const COPIES_OF_SPLITTERS: usize = 4;

pub(super) struct Sorter {
    pub(super) state: Arc<OperatorState>,
    pub(super) order: SortOrder,
    /// That of the result, which has the rows' leading columns.
    pub(super) schema: SchemaRef,
}

impl Sorter {
    pub(super) fn new(
        state: &Arc<OperatorState>,
        order: SortOrder,
        schema: SchemaRef,
    ) -> Arc<Self> {
        Arc::new(Sorter { state: state.clone(), order, schema })
    }

    /// The rows before each of `segment_ends` stay before it.
    pub(super) fn sort_table(&self, table: Table, segment_ends: &[usize]) -> Result<LazyRows> {
        let (executor, schema) = (self.state.executor.clone(), self.schema.clone());
        let sorted = executor.sort(&table, &self.order, segment_ends)?;
        Ok(LazyRows::new(table.num_rows(), row_bytes(&table), move |rows, max_bytes| {
            let columns = (0..schema.fields().len()).map(|column| (0, column));
            Ok(executor.take_columns(
                &[(&table, Some(&sorted.slice(rows)))],
                columns,
                &schema,
                max_bytes,
            )?)
        }))
    }

    /// Into how many ranges a partition must be cut, unless it fits a piece.
    pub(super) fn ways_for(&self, rows: &PartitionRows) -> Option<usize> {
        let pieces = rows.working_bytes().div_ceil(self.state.piece_bytes());
        (rows.rows > 1 && pieces > 1).then(|| (2 * pieces).min(MAX_WAYS).min(rows.rows))
    }

    /// `level` is how often these rows have been split.
    pub(super) fn sort_partition(
        self: &Arc<Self>,
        rows: PartitionRows,
        level: u64,
    ) -> Result<LazyIter<LazyRows>> {
        self.state.check()?;
        if rows.rows == 0 {
            return Ok(Box::new(std::iter::empty()));
        } else if let Some(ways) = self.ways_for(&rows) {
            return self.split_and_sort(rows, ways, level + 1);
        }
        match rows.whole() {
            Err(error) if rows.rows > 1 && error.needs_fewer_rows() => {
                self.split_and_sort(rows, 2, level + 1)
            }
            table => Ok(Box::new([self.sort_table(table?, &[])].into_iter())),
        }
    }

    /// Each level samples other rows, so even a split that leaves all rows together is not repeated for ever.
    fn split_and_sort(
        self: &Arc<Self>,
        rows: PartitionRows,
        ways: usize,
        level: u64,
    ) -> Result<LazyIter<LazyRows>> {
        let (state, order, budget) = (&self.state, &self.order, self.state.piece_bytes());
        // The sample is sorted in this way too, so it must have fewer rows.
        let stride = (rows.rows / (SAMPLES_PER_WAY * ways)).max(2) as u64;
        let strata = Strata { total: rows.rows as u64, stride, seed: level };
        let sample =
            local_shuffle(state.context(), &sample_schema(order), &Partitioning::single())?;
        rows.peek_pieces(budget, strata.sampler(state, order, &sample, 0))?;
        sample.finish_inserting()?;

        // Long keys allow fewer ways, and so more levels.
        let key_bytes = PartitionRows::new(&sample, PartitionId(0))?.working_bytes_per_row();
        let ways = ways.min(budget / (COPIES_OF_SPLITTERS * key_bytes)).max(2);
        let Splitters { keys, positions } = pick_splitters(state, order, &sample, ways, level)?;
        self.sort_ranges(rows, &range_with_positions(order.keys().to_vec(), keys, positions), level)
    }

    /// Cuts a partition by a range partitioning, and sorts each range in turn.
    pub(super) fn sort_ranges(
        self: &Arc<Self>,
        rows: PartitionRows,
        rule: &Partitioning,
        level: u64,
    ) -> Result<LazyIter<LazyRows>> {
        let (state, empty) = (&self.state, rows.shuffler.empty_table::<Table>()?);
        let split = local_shuffle(state.context(), empty.schema(), rule)?;
        split.insert(&empty)?;
        for piece in rows.pieces(state.piece_bytes()) {
            split.insert(&state.check().and(piece)?)?;
        }
        split.finish_inserting()?;
        let this = self.clone();
        Ok(flat_map(split.partitions().map(Ok), move |id| {
            this.sort_partition(PartitionRows::new(&split, id)?, level)
        }))
    }
}
