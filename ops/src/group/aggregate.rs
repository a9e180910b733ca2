//! The aggregates as callers name them, in Rust and as text.

use std::str::FromStr;

use gpushuffle::partition::Column;
use gpushuffle_compute::Function;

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
    /// The column that it reads. A count of rows reads none.
    pub fn column(&self) -> Option<&Column> {
        self.function().1
    }

    pub(super) fn function(&self) -> (Function, Option<&Column>) {
        match self {
            Aggregate::CountRows => (Function::Count, None),
            Aggregate::Count(column) => (Function::Count, Some(column)),
            Aggregate::Sum(column) => (Function::Sum, Some(column)),
            Aggregate::Min(column) => (Function::Min, Some(column)),
            Aggregate::Max(column) => (Function::Max, Some(column)),
            Aggregate::Mean(column) => (Function::Mean, Some(column)),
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
