//! The sort as callers see it: its options and its constructors.
//!
//! A sort is a shuffle by ranges, and then a sort of each partition. The ranges come from a sample of all rows, so
//! those are held until the last has come. A row's position in the input is the last part of its key.
//! That makes the sort stable, and spreads the rows of one key over partitions. A random shuffle is a sort by keys
//! that are made from the positions.

mod algorithm;
mod held;
mod sample;
mod sampler;
mod sorter;
mod subranges;

use std::fmt;

use arrow_schema::SchemaRef;
use gpushuffle::partition::Ownership;
use gpushuffle::{Communicator, Context, Partitioning, Rows, SortKey};

pub use self::sampler::RangeSampler;
use crate::operator::{HasResults, Operator};
use crate::state::Ranks;
use crate::{Result, Results};

/// A sort's order and partitions. It is checked when a [`Sort`] is made from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortRule {
    kind: SortKind,
    /// Unless the kind is [`SortKind::Within`], it gives only the number of partitions and their owners.
    partitioning: Partitioning,
    /// Whether an input that is one table on the device may stay where it is.
    may_share: bool,
    /// The schema of input 1, if the keys come first.
    early_keys: Option<SchemaRef>,
}

/// A rule for a sort of rows that can be read twice, which then need not be held until the ranges are known.
///
/// Input 1 takes the same rows in the same order, but only the columns of `schema`, which must have the keys. The
/// first insert into input 0 ends those, and waits for the other ranks. No key may have an ordered dictionary.
pub fn with_keys_first(rule: SortRule, schema: SchemaRef) -> SortRule {
    SortRule { early_keys: Some(schema), ..rule }
}

/// A rule under which no insert keeps the caller's memory, for callers that may overwrite it.
pub fn always_copying(rule: SortRule) -> SortRule {
    SortRule { may_share: false, ..rule }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum SortKind {
    Whole(Vec<SortKey>),
    Within(Vec<SortKey>),
    Random { seed: u64 },
}

impl SortRule {
    /// Sorts all rows: the partitions, read in order, are the sorted input. Their numbers of rows are within a
    /// fifth of the mean, whatever the keys are.
    pub fn new(on: impl IntoIterator<Item = impl Into<SortKey>>, partitions: usize) -> Self {
        Self::in_order(SortKind::Whole(on.into_iter().map(Into::into).collect()), partitions)
    }

    /// Shuffles by `partitioning`, and sorts each partition by itself.
    pub fn within(
        partitioning: Partitioning,
        by: impl IntoIterator<Item = impl Into<SortKey>>,
    ) -> Self {
        let kind = SortKind::Within(by.into_iter().map(Into::into).collect());
        SortRule { kind, partitioning, may_share: true, early_keys: None }
    }

    /// Puts all rows in a random order, across and within the partitions. The order depends only on the seed and
    /// on each row's position in the input.
    pub fn random(partitions: usize, seed: u64) -> Self {
        Self::in_order(SortKind::Random { seed }, partitions)
    }

    fn in_order(kind: SortKind, partitions: usize) -> Self {
        SortRule {
            kind,
            partitioning: Partitioning::by_offsets(partitions)
                .with_ownership(Ownership::Contiguous),
            may_share: true,
            early_keys: None,
        }
    }

    /// Sets how partitions are shared out among ranks. By default each rank has consecutive ones, except that
    /// [`SortRule::within`] keeps its partitioning's.
    pub fn with_ownership(self, ownership: Ownership) -> Self {
        SortRule { partitioning: self.partitioning.with_ownership(ownership), ..self }
    }
}

/// Sorts rows stably: those with equal keys come by source rank, and then as inserted. The partitions are the same
/// on any device and under any limits, and on any number of ranks that has the rows in the same order.
///
/// Any number of threads may use it at once, though inserts that overlap in time have no set order. Across ranks,
/// it sends its rows only after every rank has finished inserting. So each rank must wait for its result before
/// it drops the sort, even if it owns no partition.
///
/// ```
/// use arrow_array::{RecordBatch, record_batch};
/// use gpushuffle::{Context, Device, SortKey};
/// use gpushuffle_ops::{Sort, SortRule};
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let batch = record_batch!(("city", Utf8, ["Lima", "Oslo", "Lima"]), ("n", Int32, [1, 2, 3]))?;
/// let rule = SortRule::new([SortKey::new("city").with_descending(true)], 1);
/// let sort = Sort::new(&context, batch.schema(), &rule)?;
/// sort.insert(&batch)?;
/// sort.finish_inserting()?;
///
/// let (_id, piece) = sort.results().extract_any_piece::<RecordBatch>(1 << 20)?.expect("there are rows");
/// assert_eq!(piece, record_batch!(("city", Utf8, ["Oslo", "Lima", "Lima"]), ("n", Int32, [2, 1, 3]))?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Sort {
    results: Results,
}

impl Sort {
    /// A sort on one device.
    pub fn new(context: &Context, schema: SchemaRef, rule: &SortRule) -> Result<Self> {
        algorithm::open(Ranks::One(context), &schema, rule).map(|results| Sort { results })
    }

    /// One rank's side of a sort across all the ranks of a communicator, as
    /// [`Shuffler::across`](gpushuffle::Shuffler::across).
    pub fn across(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        rule: &SortRule,
    ) -> Result<Self> {
        algorithm::open(Ranks::All(communicator, id), &schema, rule).map(|results| Sort { results })
    }

    /// Adds rows. The caller may drop them on return. If the first insert is a table on the device that takes at
    /// most an eighth of the limit, the sort shares its memory until the next insert or the shuffle.
    pub fn insert<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<()> {
        self.insert_into(0, rows.into())
    }

    /// Says that no more inserts will begin. Saying it again does nothing. It does not wait for other ranks.
    pub fn finish_inserting(&self) -> Result<()> {
        Operator::finish_inserting(self)
    }

    /// The result. [`Results::extract_any_piece`] gives this rank's rows in order.
    pub fn results(&self) -> &Results {
        &self.results
    }
}

impl HasResults for Sort {
    fn results(&self) -> &Results {
        &self.results
    }
}

impl fmt::Debug for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sort({:?})", self.results)
    }
}
