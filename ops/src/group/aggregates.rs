//! What each aggregate keeps for a group, and what it makes of that.

use std::str::FromStr;

use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, SchemaRef};
use gpushuffle::partition::Column;

use crate::compute::types::{as_decimal, decoded, is_category, retyped};
use crate::{Error, Result};

/// A column of a [`GroupBy`](crate::GroupBy)'s result, named as in `max_delay`. All but the count
/// of rows skip nulls, and all but the counts are null for a group that has nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregate {
    /// The group's rows, named `count`.
    CountRows,
    /// Its values that are not null.
    Count(Column),
    /// Integers give 64 bits of their own sign, decimals 38 digits, and floats a float64. An integer
    /// or decimal sum is exact, and an error if the total does not fit.
    Sum(Column),
    /// The least. Strings go by their bytes, an ordered dictionary by its order, and NaN is above every number.
    Min(Column),
    /// The greatest.
    Max(Column),
    /// The sum over the count, as a float64.
    Mean(Column),
}

impl Aggregate {
    pub(super) fn function(&self) -> (&'static str, Option<&Column>) {
        match self {
            Aggregate::CountRows => ("count", None),
            Aggregate::Count(column) => ("count", Some(column)),
            Aggregate::Sum(column) => ("sum", Some(column)),
            Aggregate::Min(column) => ("min", Some(column)),
            Aggregate::Max(column) => ("max", Some(column)),
            Aggregate::Mean(column) => ("mean", Some(column)),
        }
    }
}

/// Reads `count`, or a function and a column's name, as in `max:delay`.
impl FromStr for Aggregate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once(':') {
            None if text == "count" => Aggregate::CountRows,
            Some(("count", column)) => Aggregate::Count(column.into()),
            Some(("sum", column)) => Aggregate::Sum(column.into()),
            Some(("min", column)) => Aggregate::Min(column.into()),
            Some(("max", column)) => Aggregate::Max(column.into()),
            Some(("mean", column)) => Aggregate::Mean(column.into()),
            _ => return Err(Error::InvalidAggregate { text: text.to_owned() }),
        })
    }
}

/// A value for each group that merges with those from other rows. Each names a column of the input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Count(Option<usize>),
    /// An integer sum has so many limbs that it cannot overflow.
    Sum(usize),
    Best {
        column: usize,
        is_max: bool,
    },
}

impl State {
    pub(super) fn field(self, input: &SchemaRef) -> Field {
        let plain = |column: usize| decoded(input.field(column).data_type());
        match self {
            State::Count(_) => Field::new("count", Int64, false),
            State::Sum(column) if plain(column).is_floating() => Field::new("sum", Float64, false),
            State::Sum(column) if plain(column).primitive_width() <= Some(8) => {
                Field::new("sum", Decimal128(38, 0), false)
            }
            State::Sum(_) => Field::new("sum", Decimal256(76, 0), false),
            State::Best { column, .. } if is_category(input.field(column)) => {
                input.field(column).clone().with_nullable(true)
            }
            State::Best { column, .. } => {
                retyped(input.field(column), plain(column).clone()).with_name("best")
            }
        }
    }
}

/// How a column of the result comes from the states, which it names by their places.
pub(super) enum Finish {
    AsItIs(usize),
    /// The same, but a dictionary's values in place of its indices.
    Decoded(usize),
    /// `scale` is zero for a sum, and otherwise what a mean is divided by.
    Sum {
        sum: usize,
        count: Option<usize>,
        scale: f64,
        column: String,
    },
}

/// Adds the states that an aggregate of a column needs, unless they are there.
pub(super) fn plan(
    aggregate: &Aggregate,
    column: Option<usize>,
    input: &SchemaRef,
    states: &mut Vec<State>,
) -> Result<(Field, Finish)> {
    let mut need = |state: State| {
        states.iter().position(|&other| other == state).unwrap_or_else(|| {
            states.push(state);
            states.len() - 1
        })
    };
    let Some(column) = column else {
        return Ok((Field::new("count", Int64, false), Finish::AsItIs(need(State::Count(None)))));
    };
    let (field, function) = (input.field(column), aggregate.function().0);
    let (plain, name) = (decoded(field.data_type()), format!("{function}_{}", field.name()));
    let has_nulls = retyped(field, plain.clone()).is_nullable() || *plain == Null;
    let count = State::Count(has_nulls.then_some(column));
    let refuse = || Error::UnsupportedAggregate {
        function,
        column: field.name().clone(),
        data_type: field.data_type().clone(),
    };
    Ok(match aggregate {
        Aggregate::Count(_) if !matches!(plain, Union(..)) => {
            (Field::new(name, Int64, false), Finish::AsItIs(need(count)))
        }
        Aggregate::Min(_) | Aggregate::Max(_)
            if !plain.is_nested() && !matches!(plain, Interval(_)) =>
        {
            let best = State::Best { column, is_max: matches!(aggregate, Aggregate::Max(_)) };
            (retyped(field, plain.clone()).with_name(name), Finish::Decoded(need(best)))
        }
        Aggregate::Sum(_) | Aggregate::Mean(_) => {
            let (sum_type, is_mean) =
                (sum_type(plain).ok_or_else(refuse)?, matches!(aggregate, Aggregate::Mean(_)));
            let digits = as_decimal(plain).map_or(0, |(_, scale)| scale);
            // Parsing rounds once, where a power would round at each step.
            let scale =
                if is_mean { format!("1e{digits}").parse().expect("it is a number") } else { 0.0 };
            let (sum, count) =
                (need(State::Sum(column)), (has_nulls || is_mean).then(|| need(count)));
            let finish = Finish::Sum { sum, count, scale, column: field.name().clone() };
            (Field::new(name, if is_mean { Float64 } else { sum_type }, has_nulls), finish)
        }
        _ => return Err(refuse()),
    })
}

fn sum_type(plain: &DataType) -> Option<DataType> {
    match *plain {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
            Some(Decimal128(38, scale))
        }
        _ if plain.is_signed_integer() => Some(Int64),
        _ if plain.is_unsigned_integer() => Some(UInt64),
        _ => plain.is_floating().then_some(Float64),
    }
}
