//! The distinct as callers see it: its options and its constructors.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use gpushuffle::partition::Column;
use gpushuffle::{Communicator, Context, Partitioning, Rows};

use super::deduplicate::{Deduplicate, DistinctPlan};
use super::reduction::{ReducerShuffles, Reduction};
use crate::operator::{HasResults, Operator};
use crate::state::{OperatorState, Ranks, with_keys};
use crate::{Error, Result, Results, metadata};

/// Which row of each key a [`Distinct`] keeps. Rows count by source rank, and then as inserted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// The first.
    #[default]
    First,
    /// The last.
    Last,
    /// The first of those that have the least value of a column, in the order of
    /// [`Aggregate::Min`](crate::Aggregate::Min). Any value wins over a null.
    Min(Column),
    /// The same for the greatest value.
    Max(Column),
}

/// Reads `first`, `last`, or `min` or `max` and a column's name, as in `max:score`.
impl FromStr for Keep {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            None if text == "first" => Ok(Keep::First),
            None if text == "last" => Ok(Keep::Last),
            Some(("min", column)) => Ok(Keep::Min(column.into())),
            Some(("max", column)) => Ok(Keep::Max(column.into())),
            _ => Err(Error::InvalidKeep { text: text.to_owned() }),
        }
    }
}

/// A distinct's keys, partitions and options. It is checked when a [`Distinct`] is made from it.
///
/// ```
/// use arrow_array::{RecordBatch, record_batch};
/// use gpushuffle::{Context, Device, Partitioning};
/// use gpushuffle_ops::{Distinct, DistinctRule, Keep};
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let batch = record_batch!(("url", Utf8, ["a", "a"]), ("score", Int32, [1, 2]))?;
/// let rule = DistinctRule::new(Partitioning::hash(["url"], 4)).with_keep(Keep::Max("score".into()));
/// let distinct = Distinct::with_rule(&context, batch.schema(), &rule)?;
/// distinct.insert(&batch)?;
/// distinct.finish_inserting()?;
///
/// let (_id, best) = distinct.results().extract_any_piece::<RecordBatch>(1 << 20)?.expect("there is a row");
/// assert_eq!(best, batch.slice(1, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DistinctRule {
    pub(super) partitioning: Partitioning,
    pub(super) keep: Keep,
    pub(super) duplicates: bool,
}

impl DistinctRule {
    /// `partitioning` is a hash of the keys. If it has none, the key is the whole row, without the index
    /// of a pandas frame.
    pub fn new(partitioning: Partitioning) -> Self {
        DistinctRule { partitioning, keep: Keep::First, duplicates: false }
    }

    /// Says which row of each key is kept. The default is the first.
    pub fn with_keep(self, keep: Keep) -> Self {
        DistinctRule { keep, ..self }
    }

    /// Whether the result is the rows that would be removed, in place of those that are kept.
    pub fn with_duplicates(self, duplicates: bool) -> Self {
        DistinctRule { duplicates, ..self }
    }
}

/// A distinct's partitioning, with the whole row as its key if it has none.
pub fn or_whole_row(partitioning: &Partitioning, schema: &Schema) -> Result<Partitioning> {
    if !partitioning.on().is_empty() {
        return Ok(partitioning.clone());
    }
    let (index, all) = (metadata::index_columns(schema), 0..schema.fields().len());
    let others = Vec::from_iter(all.clone().filter(|&at| !index.contains(schema.field(at).name())));
    with_keys(partitioning, if others.is_empty() { all.collect() } else { others })
}

/// Keeps one row of each key. That is the first, by source rank and then as inserted, unless a
/// [`DistinctRule`] says otherwise. Null is a key like any other.
///
/// Any number of threads may use it at once, though inserts that overlap in time have no set order.
///
/// ```
/// use arrow_array::{RecordBatch, record_batch};
/// use gpushuffle::{Context, Device, Partitioning};
/// use gpushuffle_ops::Distinct;
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let batch = record_batch!(("city", Utf8, ["Oslo", "Oslo"]), ("n", Int32, [1, 2]))?;
/// let distinct = Distinct::new(&context, batch.schema(), &Partitioning::hash(["city"], 4))?;
/// distinct.insert(&batch)?;
/// distinct.finish_inserting()?;
///
/// let (_id, piece) = distinct.results().extract_any_piece::<RecordBatch>(1 << 20)?.expect("there is a row");
/// assert_eq!(piece, batch.slice(0, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Distinct {
    results: Results,
}

impl Distinct {
    /// A distinct on one device. `partitioning` is as for [`DistinctRule::new`].
    pub fn new(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Self> {
        Self::with_rule(context, schema, &DistinctRule::new(partitioning.clone()))
    }

    /// One rank's side of a distinct across all the ranks of a communicator, as
    /// [`Shuffler::across`](gpushuffle::Shuffler::across).
    pub fn across(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        partitioning: &Partitioning,
    ) -> Result<Self> {
        Self::across_with_rule(communicator, id, schema, &DistinctRule::new(partitioning.clone()))
    }

    /// [`Distinct::new`] with options.
    pub fn with_rule(context: &Context, schema: SchemaRef, rule: &DistinctRule) -> Result<Self> {
        Self::begin(Ranks::One(context), &schema, rule)
    }

    /// [`Distinct::across`] with options.
    pub fn across_with_rule(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        rule: &DistinctRule,
    ) -> Result<Self> {
        Self::begin(Ranks::All(communicator, id), &schema, rule)
    }

    fn begin(ranks: Ranks<'_>, schema: &SchemaRef, rule: &DistinctRule) -> Result<Self> {
        let plan = DistinctPlan::new(schema, rule);
        let description = plan.as_ref().map_or(String::new(), |plan| plan.description.clone());
        let (state, (input, columns, shuffles)) =
            OperatorState::open(ranks, description, |state| {
                let DistinctPlan { input, reducer, columns, .. } = plan?;
                let by_keys = with_keys(&rule.partitioning, reducer.keys().iter().copied())?;
                Ok((input, columns, ReducerShuffles::open(state, reducer, &by_keys)?))
            })?;
        let (rows, schema) = (Reduction::new(&state, shuffles), columns.schema.clone());
        let algorithm =
            Arc::new(Deduplicate { input, rows, schema, gives_duplicates: rule.duplicates });
        Ok(Distinct { results: Results::new(state, algorithm, columns, &rule.partitioning) })
    }

    /// Adds rows. The caller may drop them on return.
    pub fn insert<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<()> {
        self.insert_into(0, rows.into())
    }

    /// Says that no more inserts will begin. Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        Operator::finish_inserting(self)
    }

    /// The result.
    pub fn results(&self) -> &Results {
        &self.results
    }
}

impl HasResults for Distinct {
    fn results(&self) -> &Results {
        &self.results
    }
}

impl fmt::Debug for Distinct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Distinct({:?})", self.results)
    }
}
