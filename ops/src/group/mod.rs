//! Group-by and distinct, which both reduce the rows of each key to one.

mod aggregate;
mod hash_aggregate;
mod plan;

use std::fmt;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle::{Communicator, Context, Partitioning, Rows};
use gpushuffle_compute::RowForm;

pub use self::aggregate::Aggregate;
use self::hash_aggregate::HashAggregate;
use crate::operator::{HasResults, Operator};
use crate::state::{OperatorState, Ranks, positions, with_keys};
use crate::{Result, Results};

/// Gives one row for each key: its key columns, and then the aggregates. Null is a key like any other.
///
/// Any number of threads may use it at once.
///
/// ```
/// use arrow_array::{RecordBatch, record_batch};
/// use gpushuffle::{Context, Device, Partitioning};
/// use gpushuffle_ops::{Aggregate, GroupBy};
///
/// let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
/// let batch = record_batch!(("city", Utf8, ["Oslo", "Oslo"]), ("n", Int32, [1, 2]))?;
/// let rule = Partitioning::hash(["city"], 4);
/// let group_by = GroupBy::new(&context, batch.schema(), &rule, &[Aggregate::Sum("n".into())])?;
/// group_by.insert(&batch)?;
/// group_by.finish_inserting()?;
///
/// let (_id, piece) = group_by.results().extract_any_piece::<RecordBatch>(1 << 20)?.expect("there is a group");
/// assert_eq!(piece, record_batch!(("city", Utf8, ["Oslo"]), ("sum_n", Int64, [3]))?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct GroupBy {
    results: Results,
}

/// Keeps the first row of each key, by source rank and then as inserted. Null is a key like any other.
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
pub struct Distinct(GroupBy);

impl GroupBy {
    /// A group-by on one device. `partitioning` is a hash of the keys.
    pub fn new(
        context: &Context,
        schema: SchemaRef,
        partitioning: &Partitioning,
        aggregates: &[Aggregate],
    ) -> Result<Self> {
        Self::begin(Ranks::One(context), &schema, partitioning, Some(aggregates))
    }

    /// One rank's side of a group-by across all the ranks of a communicator, as
    /// [`Shuffler::across`](gpushuffle::Shuffler::across).
    pub fn across(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        partitioning: &Partitioning,
        aggregates: &[Aggregate],
    ) -> Result<Self> {
        Self::begin(Ranks::All(communicator, id), &schema, partitioning, Some(aggregates))
    }

    /// Without aggregates, a distinct.
    fn begin(
        ranks: Ranks<'_>,
        schema: &SchemaRef,
        rule: &Partitioning,
        aggregates: Option<&[Aggregate]>,
    ) -> Result<Self> {
        let planned = positions(rule.on(), schema).and_then(|keys| match aggregates {
            Some(aggregates) => plan::group_by(schema, &keys, aggregates),
            None => plan::distinct(schema, keys),
        });
        let fields =
            planned.iter().flat_map(|(_, reducer)| reducer.schema(RowForm::Final).fields());
        let names = fields.map(|field| field.name());
        let operation = match aggregates {
            Some(_) => format!("a group-by that gives {:?}", Vec::from_iter(names)),
            None => "a distinct".to_owned(),
        };
        let (state, (input, reducer, partial, raw)) =
            OperatorState::open(ranks, operation, |state| {
                let (input, reducer) = planned?;
                let rule = with_keys(rule, reducer.keys().iter().copied())?;
                let mut shuffle = |form| state.add_shuffle(reducer.schema(form), Some(&rule));
                let partial = shuffle(RowForm::Partial)?;
                let raw = aggregates.map(|_| shuffle(RowForm::Raw)).transpose()?;
                state.allow_scratch_for(reducer.schema(RowForm::Raw), reducer.keys());
                Ok((input, reducer, partial, raw))
            })?;
        let schema = reducer.schema(RowForm::Final).clone();
        let algorithm = Arc::new(HashAggregate::new(&state, input, reducer, partial, raw));
        Ok(GroupBy { results: Results::new(state, algorithm, schema, rule) })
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

impl Distinct {
    /// A distinct on one device. `partitioning` is a hash of the keys.
    pub fn new(context: &Context, schema: SchemaRef, partitioning: &Partitioning) -> Result<Self> {
        GroupBy::begin(Ranks::One(context), &schema, partitioning, None).map(Distinct)
    }

    /// One rank's side of a distinct across all the ranks of a communicator, as
    /// [`Shuffler::across`](gpushuffle::Shuffler::across).
    pub fn across(
        communicator: &Communicator,
        id: u64,
        schema: SchemaRef,
        partitioning: &Partitioning,
    ) -> Result<Self> {
        GroupBy::begin(Ranks::All(communicator, id), &schema, partitioning, None).map(Distinct)
    }

    /// Adds rows. The caller may drop them on return.
    pub fn insert<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<()> {
        self.0.insert(rows)
    }

    /// Says that no more inserts will begin. Saying it again does nothing.
    pub fn finish_inserting(&self) -> Result<()> {
        self.0.finish_inserting()
    }

    /// The result.
    pub fn results(&self) -> &Results {
        self.0.results()
    }
}

impl HasResults for GroupBy {
    fn results(&self) -> &Results {
        &self.results
    }
}

impl HasResults for Distinct {
    fn results(&self) -> &Results {
        &self.0.results
    }
}

impl fmt::Debug for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GroupBy({:?})", self.results)
    }
}

impl fmt::Debug for Distinct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Distinct({:?})", self.results())
    }
}
