//! The aggregates as callers name them, in Rust and as text.

use std::str::FromStr;

use gpushuffle::partition::Column;
use gpushuffle_compute::Function;

use crate::{Error, Result};

/// A column of a [`GroupBy`](crate::GroupBy)'s result, named as in `max_delay`.
///
/// `First`, `Last` and `List` take a group's rows by source rank and then as inserted, and keep nulls.
/// The others skip nulls, and all but the counts are null for a group that has nothing else.
///
/// ```
/// use gpushuffle_ops::Aggregate;
///
/// assert_eq!("worst=max:delay".parse::<Aggregate>()?, Aggregate::Max("delay".into()).named("worst"));
/// # Ok::<(), gpushuffle_ops::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregate {
    /// The group's rows, named `count`.
    CountRows,
    /// Its values that are not null.
    Count(Column),
    /// Integers give 64 bits of their own sign, booleans an int64, decimals 38 digits, floats a float64,
    /// and durations their own type. All but a float sum are exact, and an error if the total does not fit.
    Sum(Column),
    /// The least. Strings go by their bytes, an ordered dictionary by its order, and NaN is above every number.
    Min(Column),
    /// The greatest.
    Max(Column),
    /// The sum over the count, as a float64. Durations keep their type, and are rounded toward zero.
    Mean(Column),
    /// The exact number of different values, which are compared as keys are.
    CountDistinct(Column),
    /// The value in the group's first row.
    First(Column),
    /// The value in its last row.
    Last(Column),
    /// A list of all its values. It is one value, and so must fit in memory.
    List(Column),
    /// The variance of a sample, as a float64. It is null for fewer than two values.
    Var(Column),
    /// The square root of that.
    Stddev(Column),
    /// Whether any boolean is true.
    Any(Column),
    /// Whether all are.
    All(Column),
    /// Another aggregate, with the name of its column in the result. See [`Aggregate::named`].
    Named(String, Box<Aggregate>),
}

type OfColumn = fn(Column) -> Aggregate;

const FUNCTIONS: [(Function, OfColumn); 13] = [
    (Function::Count, Aggregate::Count),
    (Function::CountDistinct, Aggregate::CountDistinct),
    (Function::Sum, Aggregate::Sum),
    (Function::Mean, Aggregate::Mean),
    (Function::Var, Aggregate::Var),
    (Function::Stddev, Aggregate::Stddev),
    (Function::Min, Aggregate::Min),
    (Function::Max, Aggregate::Max),
    (Function::Any, Aggregate::Any),
    (Function::All, Aggregate::All),
    (Function::First, Aggregate::First),
    (Function::Last, Aggregate::Last),
    (Function::List, Aggregate::List),
];

impl Aggregate {
    /// Names its column in the result.
    pub fn named(self, name: impl Into<String>) -> Self {
        Aggregate::Named(name.into(), Box::new(self))
    }

    /// The column that it reads. A count of rows reads none.
    pub fn column(&self) -> Option<&Column> {
        self.function().1
    }

    pub(super) fn name(&self) -> Option<&str> {
        if let Aggregate::Named(name, _) = self { Some(name) } else { None }
    }

    pub(super) fn function(&self) -> (Function, Option<&Column>) {
        let (function, column) = match self {
            Aggregate::CountRows => return (Function::Count, None),
            Aggregate::Named(_, aggregate) => return aggregate.function(),
            Aggregate::Count(column) => (Function::Count, column),
            Aggregate::CountDistinct(column) => (Function::CountDistinct, column),
            Aggregate::Sum(column) => (Function::Sum, column),
            Aggregate::Mean(column) => (Function::Mean, column),
            Aggregate::Var(column) => (Function::Var, column),
            Aggregate::Stddev(column) => (Function::Stddev, column),
            Aggregate::Min(column) => (Function::Min, column),
            Aggregate::Max(column) => (Function::Max, column),
            Aggregate::Any(column) => (Function::Any, column),
            Aggregate::All(column) => (Function::All, column),
            Aggregate::First(column) => (Function::First, column),
            Aggregate::Last(column) => (Function::Last, column),
            Aggregate::List(column) => (Function::List, column),
        };
        (function, Some(column))
    }
}

pub(crate) fn function_names() -> String {
    FUNCTIONS.map(|(function, _)| function.name()).join(", ")
}

/// Reads `count`, or a function and a column's name, as in `max:delay`. Either can follow `NAME=`.
/// `avg` means `mean`.
impl FromStr for Aggregate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // All after the first colon is the column's name, which may have any character.
        let (head, column) =
            text.split_once(':').map_or((text, None), |(head, rest)| (head, Some(rest)));
        let (name, word) =
            head.rsplit_once('=').map_or((None, head), |(name, rest)| (Some(name), rest));
        let word = if word == "avg" { "mean".to_owned() } else { word.replace('_', "-") };
        let of_column = FUNCTIONS.iter().find(|(function, _)| function.name() == word);
        let aggregate = match (of_column, column) {
            _ if name == Some("") => None,
            (Some((Function::Count, _)), None) => Some(Aggregate::CountRows),
            (of_column, column) => {
                of_column.zip(column).map(|((_, new), column)| new(column.into()))
            }
        };
        let aggregate =
            aggregate.ok_or_else(|| Error::InvalidAggregate { text: text.to_owned() })?;
        Ok(name.into_iter().fold(aggregate, Aggregate::named))
    }
}
