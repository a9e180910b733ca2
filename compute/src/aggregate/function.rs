//! The rule of each aggregate function: the types that it takes and gives, and the accumulators and the
//! finalizer that compute it.

use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, Schema};

use super::accumulator::{Accumulator, copy_of};
use super::finalizer::Finalizer;
use crate::kernels::aggregate::SumResult;
use crate::types::{as_decimal, decoded, has_order, retyped};
use crate::{Error, Result};

/// An aggregate function. `gpushuffle_ops::Aggregate` documents what each gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are SQL's")]
pub enum Function {
    Count,
    CountDistinct,
    Sum,
    Mean,
    Var,
    Stddev,
    Min,
    Max,
    Any,
    All,
    First,
    Last,
    List,
}

impl Function {
    /// Its name as users write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::CountDistinct => "count-distinct",
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Var => "var",
            Self::Stddev => "stddev",
            Self::Min => "min",
            Self::Max => "max",
            Self::Any => "any",
            Self::All => "all",
            Self::First => "first",
            Self::Last => "last",
            Self::List => "list",
        }
    }

    /// Whether its result is one of its column's values, unchanged.
    pub fn picks_a_value(self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::First | Self::Last)
    }

    /// The result's field and finalizer for this function of a raw column, or for a count of rows if there
    /// is none. `require` adds an accumulator to the partial rows, and returns its column. A group
    /// `may_be_empty` if there are no keys.
    pub(super) fn plan(
        self,
        (column, raw): (Option<usize>, &Schema),
        may_be_empty: bool,
        mut require: impl FnMut(Accumulator) -> usize,
    ) -> Result<(Field, Finalizer)> {
        let Some(column) = column else {
            let count = require(Accumulator::Count(None));
            return Ok((Field::new("count", Int64, false), Finalizer::Value(count)));
        };
        let (field, plain) = (raw.field(column), decoded(raw.field(column).data_type()));
        let name = format!("{}_{}", self.name().replace('-', "_"), field.name());
        let has_nulls = retyped(field, plain.clone()).is_nullable() || *plain == Null;
        let (count, is_nullable) =
            (Accumulator::Count(has_nulls.then_some(column)), has_nulls || may_be_empty);
        let refuse = || {
            Error::UnsupportedAggregate(
                self.name(),
                field.name().clone(),
                field.data_type().clone(),
            )
        };
        // Parsing rounds once, where a power would round at each step.
        let digits = as_decimal(plain).map_or(0, |(_, scale)| scale);
        let scale = format!("1e{digits}").parse().expect("it is a number");
        let mut extreme =
            |is_max| Finalizer::Decoded(require(Accumulator::MinMax { column, is_max }));
        let (result, finalizer) = match self {
            // A union has no nulls of its own.
            _ if matches!(plain, Union(..)) => return Err(refuse()),
            Self::Min | Self::Max if has_order(plain) => {
                (retyped(field, plain.clone()), extreme(self == Self::Max))
            }
            Self::Any | Self::All if *plain == Boolean => {
                (Field::new("", Boolean, has_nulls), extreme(self == Self::Any))
            }
            Self::Count | Self::CountDistinct => {
                let count =
                    if self == Self::Count { count } else { Accumulator::CountDistinct(column) };
                return Ok((Field::new(name, Int64, false), Finalizer::Value(require(count))));
            }
            Self::Sum | Self::Mean => {
                let (result, data_type) = match (self, sum_type(plain).ok_or_else(refuse)?) {
                    (Self::Sum, sum_type) => (SumResult::Sum, sum_type),
                    (_, duration @ Duration(_)) => (SumResult::IntegerMean, duration),
                    _ => (SumResult::FloatMean, Float64),
                };
                let sum = require(Accumulator::Sum(column));
                let count = (is_nullable || self == Self::Mean).then(|| require(count));
                let name = field.name().clone();
                (
                    Field::new("", data_type, has_nulls),
                    Finalizer::Sum { sum, count, result, scale, name },
                )
            }
            Self::Var | Self::Stddev if plain.is_numeric() && sum_type(plain).is_some() => {
                let (moments, is_stddev) =
                    (require(Accumulator::Moments(column)), self == Self::Stddev);
                (Field::new("", Float64, true), Finalizer::Variance { moments, scale, is_stddev })
            }
            Self::First => {
                (copy_of(field, ""), Finalizer::Value(require(Accumulator::First(column))))
            }
            Self::Last => {
                (copy_of(field, ""), Finalizer::OnlyField(require(Accumulator::Last(column))))
            }
            Self::List => {
                let list = Accumulator::List(column);
                (list.field(raw, false), Finalizer::Value(require(list)))
            }
            _ => return Err(refuse()),
        };
        let is_nullable = result.is_nullable() || may_be_empty;
        Ok((result.with_name(name).with_nullable(is_nullable), finalizer))
    }
}

fn sum_type(plain: &DataType) -> Option<DataType> {
    match *plain {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
            Some(Decimal128(38, scale))
        }
        Duration(unit) => Some(Duration(unit)),
        _ if plain.is_signed_integer() || *plain == Boolean => Some(Int64),
        _ if plain.is_unsigned_integer() => Some(UInt64),
        _ => plain.is_floating().then_some(Float64),
    }
}
