//! What stands between a job's readers and its writers.

use std::sync::Arc;
use std::time::Duration;

use gpushuffle::partition::internal::device_bytes_of;
use gpushuffle::{PartitionId, Rows, Shuffler, Table};
use gpushuffle_ops::{Distinct, GroupBy, Join, Results, Side};
use gpushuffle_parquet::internal::Batch;

use crate::Result;
use crate::pipeline::Partitions;

/// Fewer rows are left to the shuffler, which gathers them before it packs them.
const LEAST_PREPACKED_BYTES: usize = 256 << 10;

/// Rows that have been partitioned, and wait for their turn to be inserted.
pub(crate) enum Prepacked {
    Shuffled(gpushuffle::Prepacked),
    ForOperation(gpushuffle_ops::Prepacked),
}

impl Prepacked {
    pub(crate) fn insert(self) -> Result<()> {
        match self {
            Prepacked::Shuffled(own) => Ok(own.insert()?),
            Prepacked::ForOperation(own) => Ok(own.insert()?),
        }
    }
}

pub(crate) enum Stage {
    Shuffle(Arc<Shuffler>),
    Join(Join),
    GroupBy(GroupBy),
    Distinct(Distinct),
}

/// Where the rows come out.
pub(crate) enum Outlet<'a> {
    /// The very rows that went in.
    Shuffled(&'a Shuffler),
    Computed(&'a Results),
}

impl Stage {
    /// `table` is the input's place in the plan.
    pub(crate) fn insert(&self, table: usize, batch: Rows<'_>) -> Result<()> {
        match self {
            Stage::Shuffle(shuffler) => shuffler.insert(batch)?,
            Stage::Join(join) if table == 0 => join.insert_left(batch)?,
            Stage::Join(join) => join.insert_right(batch)?,
            Stage::GroupBy(group_by) => group_by.insert(batch)?,
            Stage::Distinct(distinct) => distinct.insert(batch)?,
        }
        Ok(())
    }

    /// Does an insert's work ahead of its turn, unless that depends on the rows before.
    pub(crate) fn prepack(&self, table: usize, batch: &Batch) -> Result<Option<Prepacked>> {
        let (rows, bytes) = match batch {
            Batch::Host(own) => (batch.rows(), device_bytes_of(own)?),
            Batch::Device(own) => (batch.rows(), own.num_bytes()),
        };
        let prepacked = match self {
            _ if bytes < LEAST_PREPACKED_BYTES => None,
            Stage::Shuffle(own) if own.packs_in_any_order() => {
                return Ok(Some(Prepacked::Shuffled(own.prepack(rows)?)));
            }
            Stage::Shuffle(_) => None,
            Stage::Join(join) => join.prepack([Side::Left, Side::Right][table], rows)?,
            Stage::GroupBy(group_by) => group_by.prepack(rows)?,
            Stage::Distinct(distinct) => distinct.prepack(rows)?,
        };
        Ok(prepacked.map(Prepacked::ForOperation))
    }

    /// Returns once every rank has finished, and has all its rows.
    pub(crate) fn complete(&self) -> Result<Outlet<'_>> {
        let results = match self {
            Stage::Shuffle(shuffler) => {
                shuffler.finish_inserting()?;
                shuffler.wait(Duration::MAX)?;
                return Ok(Outlet::Shuffled(shuffler));
            }
            Stage::Join(join) => join.finish_inserting().map(|()| join.results()),
            Stage::GroupBy(own) => own.finish_inserting().map(|()| own.results()),
            Stage::Distinct(own) => own.finish_inserting().map(|()| own.results()),
        }?;
        results.wait(Duration::MAX)?;
        Ok(Outlet::Computed(results))
    }

    pub(crate) fn keeps_every_row(&self) -> bool {
        matches!(self, Stage::Shuffle(_))
    }

    pub(crate) fn broadcasts(&self) -> bool {
        matches!(self, Stage::Join(join) if join.broadcast_side().is_some())
    }
}

impl Outlet<'_> {
    pub(crate) fn set_concurrency(&self, partitions: usize) {
        if let Outlet::Computed(results) = self {
            results.set_concurrency(partitions);
        }
    }
}

impl Partitions for Outlet<'_> {
    fn ids(&self) -> Vec<PartitionId> {
        match self {
            Outlet::Shuffled(shuffler) => shuffler.partitions().collect(),
            Outlet::Computed(results) => results.partitions().collect(),
        }
    }

    fn next_piece(&self, id: PartitionId, max_bytes: usize) -> Result<Option<Table>> {
        Ok(match self {
            Outlet::Shuffled(shuffler) => shuffler.extract_piece(id, max_bytes)?,
            Outlet::Computed(results) => results.extract_piece(id, max_bytes)?,
        })
    }

    fn empty_table(&self) -> Result<Table> {
        Ok(match self {
            Outlet::Shuffled(shuffler) => shuffler.empty_table()?,
            Outlet::Computed(results) => results.empty_table()?,
        })
    }
}
