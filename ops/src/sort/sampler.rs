//! Finds the splitters of a range partitioning, for callers that shuffle by ranges without sorting.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::{Communicator, Context, PartitionId, Partitioning, Rows, SortKey, Table};
use gpushuffle_compute::SortOrder;

use super::algorithm::{check_count, describe};
use super::held::HeldRows;
use super::sample::{gather_sample, pick_splitters};
use crate::batch::Batched;
use crate::lazy::{LazyIter, LazyRows};
use crate::operator::{HasResults, Operator};
use crate::results::{Algorithm, Deliver, ResultColumns};
use crate::state::{OperatorState, Ranks};
use crate::{Result, Results};

/// Finds splitters for [`Partitioning::range`] that give each partition about as many rows. All ranks get the same.
///
/// Insert all the rows, or a share of them that is like the rest. It holds only their keys, which can spill. The
/// rows of one key go to one partition, so a frequent key leaves the partitions uneven. A [`Sort`](crate::Sort)
/// has no such limit.
///
/// ```
/// use arrow_array::record_batch;
/// use gpushuffle::{Context, Device, PartitionId, Shuffler};
/// use gpushuffle_ops::RangeSampler;
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let batch = record_batch!(("n", Int32, [40, 10, 30, 20]))?;
/// let sampler = RangeSampler::new(&context, batch.schema(), ["n"], 2)?;
/// sampler.insert(&batch)?;
/// sampler.finish_inserting()?;
///
/// let shuffler = Shuffler::new(&context, batch.schema(), &sampler.partitioning()?)?;
/// shuffler.insert(&batch)?;
/// shuffler.finish_inserting()?;
/// assert_eq!(record_batch!(("n", Int32, [40, 30]))?, shuffler.extract(PartitionId(1))?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RangeSampler {
    results: Results,
    sampling: Arc<Sampling>,
    keys: Vec<SortKey>,
}

struct Sampling {
    state: Arc<OperatorState>,
    held: HeldRows,
    /// It is of the held rows, which are only keys.
    order: SortOrder,
    partitions: usize,
    schema: SchemaRef,
    splitters: OnceLock<RecordBatch>,
}

impl RangeSampler {
    /// A sampler on one device.
    pub fn new(
        context: &Context,
        schema: SchemaRef,
        on: impl IntoIterator<Item = impl Into<SortKey>>,
        partitions: usize,
    ) -> Result<Self> {
        Self::begin(
            Ranks::One(context),
            &schema,
            &Vec::from_iter(on.into_iter().map(Into::into)),
            partitions,
        )
    }

    /// One rank's side of a sampler across all the ranks of a communicator, as
    /// [`Shuffler::across`](gpushuffle::Shuffler::across).
    pub fn across(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        on: impl IntoIterator<Item = impl Into<SortKey>>,
        partitions: usize,
    ) -> Result<Self> {
        Self::begin(
            Ranks::All(communicator, id),
            &schema,
            &Vec::from_iter(on.into_iter().map(Into::into)),
            partitions,
        )
    }

    fn begin(
        ranks: Ranks<'_>,
        declared: &SchemaRef,
        keys: &[SortKey],
        partitions: usize,
    ) -> Result<Self> {
        let description =
            describe("a sample", keys, declared, &Partitioning::by_offsets(partitions));
        let (state, (order, held)) = OperatorState::open(ranks, description, |state| {
            check_count(partitions)?;
            HeldRows::of_keys(state, declared, keys)
        })?;
        let plain = order
            .key_schema()
            .fields()
            .iter()
            .map(|key| Field::clone(key).with_metadata([("", ""); 0]));
        let (schema, splitters) = (Arc::new(Schema::new(Vec::from_iter(plain))), OnceLock::new());
        let columns = ResultColumns { schema: schema.clone(), copied_from: vec![None; keys.len()] };
        let one_for_each_rank = Partitioning::by_offsets(state.scope.size());
        let sampling =
            Arc::new(Sampling { state: state.clone(), held, order, partitions, schema, splitters });
        Ok(RangeSampler {
            results: Results::new(state, sampling.clone(), columns, &one_for_each_rank),
            sampling,
            keys: keys.to_vec(),
        })
    }

    /// Adds rows. The caller may drop them on return.
    pub fn insert<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<()> {
        self.insert_into(0, rows.into())
    }

    /// Says that no more inserts will begin. Saying it again does nothing. It does not wait for other ranks.
    pub fn finish_inserting(&self) -> Result<()> {
        Operator::finish_inserting(self)
    }

    /// One splitter less than there are partitions, or none if there were no rows. Inserting must have been
    /// finished, and the call waits for the other ranks.
    pub fn splitters(&self) -> Result<RecordBatch> {
        self.sampling.state.wait_until_complete().map(|()| self.sampling.splitters().clone())
    }

    /// The range partitioning with these keys and splitters. It waits as [`RangeSampler::splitters`] does.
    pub fn partitioning(&self) -> Result<Partitioning> {
        Ok(Partitioning::range(self.keys.clone(), self.splitters()?))
    }

    /// The splitters as a result, in which each rank has one partition with all the splitters.
    pub fn results(&self) -> &Results {
        &self.results
    }
}

impl Sampling {
    fn find_splitters(&self) -> Result<()> {
        let Sampling { state, held, order, partitions, .. } = self;
        let sample = gather_sample(state, held, order, &held.positions(state)?, *partitions)?;
        held.clear()?;
        let columns =
            pick_splitters(state, order, &sample, *partitions, 0)?.keys.columns().to_vec();
        _ = self.splitters.set(
            RecordBatch::try_new(self.schema.clone(), columns).expect("they have the keys' types"),
        );
        Ok(())
    }

    fn splitters(&self) -> &RecordBatch {
        self.splitters.get().expect("the sample is complete")
    }
}

impl Algorithm for Sampling {
    fn insert<'a>(&'a self, _: usize, rows: Rows<'_>, deliver: Deliver<'a, '_>) -> Result<()> {
        self.held.insert(&self.state, rows, deliver)
    }

    fn finish_inserting(self: Arc<Self>, state: &Arc<OperatorState>) -> Result<()> {
        let this = self.clone();
        state.finish_inserting_and(|| self.held.send_count(), move || this.find_splitters())
    }

    fn packs_in_any_order(&self, _: usize) -> bool {
        self.held.packs_in_any_order()
    }

    fn partition_result(self: Arc<Self>, _: PartitionId, _: usize) -> Result<LazyIter<LazyRows>> {
        let table = Table::from_batch(self.state.context(), self.splitters())?;
        Ok(Box::new([Ok(LazyRows::of_table(table))].into_iter()))
    }

    fn batched(self: Arc<Self>) -> Option<Arc<dyn Batched>> {
        None
    }

    fn empty_result(&self) -> Result<Table> {
        Ok(Table::from_batch(self.state.context(), &self.splitters().slice(0, 0))?)
    }
}

impl HasResults for RangeSampler {
    fn results(&self) -> &Results {
        &self.results
    }
}

impl fmt::Debug for RangeSampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RangeSampler({:?})", self.results)
    }
}
