//! Group-by and distinct, which both reduce the rows of each key to one.

mod aggregates;
mod grouper;
mod reduce;

use std::fmt;
use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle::{Communicator, Context, Partitioning, Rows};

pub use self::aggregates::Aggregate;
use self::grouper::Grouper;
use self::reduce::Reducer;
use crate::compute::types::{
    allowing_any_order, is_category, requiring_one_order, retyped, without_runs,
};
use crate::input::InputProjection;
use crate::metadata::{self, Origin};
use crate::operator::{HasResults, Operator};
use crate::state::{OperatorState, Ranks, positions, with_keys};
use crate::{Error, Result, Results};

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
            Some(aggregates) => plan_group_by(schema, &keys, aggregates),
            None => plan_distinct(schema, keys),
        });
        let names = planned
            .iter()
            .flat_map(|(_, reducer)| reducer.schema.fields())
            .map(|field| field.name());
        let operation = match aggregates {
            Some(_) => format!("a group-by that gives {:?}", Vec::from_iter(names)),
            None => "a distinct".to_owned(),
        };
        let (state, (input, reducer, reduced, raw)) =
            OperatorState::open(ranks, operation, |state| {
                let (input, reducer) = planned?;
                let rule = with_keys(rule, reducer.keys.iter().copied())?;
                let reduced = state.add_shuffle(&reducer.reduced, Some(&rule))?;
                let raw =
                    aggregates.map(|_| state.add_shuffle(&reducer.raw, Some(&rule))).transpose()?;
                state.allow_scratch_for(&reducer.raw, &reducer.keys);
                Ok((input, reducer, reduced, raw))
            })?;
        let schema = reducer.schema.clone();
        let grouper = Arc::new(Grouper::new(&state, input, reducer, reduced, raw));
        Ok(GroupBy { results: Results::new(state, grouper, schema, rule) })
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

fn plan_distinct(schema: &SchemaRef, keys: Vec<usize>) -> Result<(InputProjection, Reducer)> {
    let input = InputProjection::new(
        schema,
        schema.fields().iter().map(|field| Field::clone(field)).enumerate(),
    )?;
    let [raw, reduced, schema] =
        [schema.clone(), metadata::for_other_rows(schema), metadata::for_other_rows(schema)];
    Ok((input, Reducer { keys, raw, reduced, states: Vec::new(), finishes: None, schema }))
}

fn plan_group_by(
    schema: &SchemaRef,
    keys: &[usize],
    aggregates: &[Aggregate],
) -> Result<(InputProjection, Reducer)> {
    let (mut used, mut places) = (keys.to_vec(), Vec::new());
    for column in aggregates.iter().map(|aggregate| aggregate.function().1) {
        let column = column.map(|column| column.index_in(schema)).transpose()?;
        used.extend(column.filter(|column| !used.contains(column)));
        places.push(used.iter().position(|&other| Some(other) == column));
    }
    let compared = aggregates
        .iter()
        .zip(&places)
        .filter(|(own, _)| matches!(own, Aggregate::Min(_) | Aggregate::Max(_)));
    let compared = Vec::from_iter(compared.filter_map(|(_, place)| *place));
    let taken_in = used.iter().enumerate().map(|(place, &column)| {
        let field =
            retyped(schema.field(column), without_runs(schema.field(column).data_type()).clone());
        (
            column,
            if compared.contains(&place) && is_category(&field) {
                requiring_one_order(field)
            } else {
                field
            },
        )
    });
    let input = InputProjection::new(schema, taken_in)?;
    let of_aggregates = aggregates.iter().zip(&places).map(|(aggregate, place)| {
        place.filter(|_| !matches!(aggregate, Aggregate::Count(_) | Aggregate::Mean(_)))
    });
    let origins = (0..keys.len()).map(Some).chain(of_aggregates);
    let origins = Vec::from_iter(
        origins.map(|place| Some(Origin { schema, column: used[place?], is_padded: false })),
    );
    let (raw, mut states) = (input.schema.clone(), Vec::new());
    let planned = aggregates
        .iter()
        .zip(places)
        .map(|(aggregate, at)| aggregates::plan(aggregate, at, &raw, &mut states));
    let (fields, finishes): (Vec<_>, Vec<_>) = planned.collect::<Result<_>>()?;

    let key_fields = raw.fields()[..keys.len()].iter().map(|field| Field::clone(field));
    let state_fields = states.iter().map(|state| state.field(&raw));
    let reduced = Arc::new(Schema::new(Vec::from_iter(key_fields.clone().chain(state_fields))));
    let schema =
        metadata::derived(key_fields.map(allowing_any_order).chain(fields).collect(), &origins);
    let mut names = std::collections::HashSet::new();
    if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        return Err(Error::DuplicateColumn { name: twice.name().clone() });
    }
    let keys = Vec::from_iter(0..keys.len());
    Ok((input, Reducer { keys, raw, reduced, states, finishes: Some(finishes), schema }))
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
