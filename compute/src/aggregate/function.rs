//! The rule of each aggregate function: the types that it takes and gives, and the accumulators and the
//! finalizer that compute it.

use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, Schema};

use super::accumulator::Accumulator;
use super::finalizer::Finalizer;
use crate::types::{as_decimal, decoded, retyped};
use crate::{Error, Result};

/// An aggregate function. All skip nulls, and all but the count give null for a group without values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// The number of values.
    Count,
    /// Their sum, which is exact for integers and decimals.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// Their sum over their number, as a float64.
    Mean,
}

impl Function {
    /// The result's field and finalizer for this function of a raw column, or for a count of rows if there
    /// is none. `require` adds an accumulator to the partial rows, and returns its column.
    pub(super) fn plan(
        self,
        column: Option<usize>,
        raw: &Schema,
        mut require: impl FnMut(Accumulator) -> usize,
    ) -> Result<(Field, Finalizer)> {
        let Some(column) = column else {
            let count = require(Accumulator::Count(None));
            return Ok((Field::new("count", Int64, false), Finalizer::Value(count)));
        };
        let (field, function) = (raw.field(column), self.name());
        let (plain, name) = (decoded(field.data_type()), format!("{function}_{}", field.name()));
        let has_nulls = retyped(field, plain.clone()).is_nullable() || *plain == Null;
        let count = Accumulator::Count(has_nulls.then_some(column));
        let refuse = || {
            Error::UnsupportedAggregate(function, field.name().clone(), field.data_type().clone())
        };
        Ok(match self {
            Self::Count if !matches!(plain, Union(..)) => {
                (Field::new(name, Int64, false), Finalizer::Value(require(count)))
            }
            Self::Min | Self::Max if !plain.is_nested() && !matches!(plain, Interval(_)) => {
                let extreme = require(Accumulator::MinMax { column, is_max: self == Self::Max });
                (retyped(field, plain.clone()).with_name(name), Finalizer::Value(extreme))
            }
            Self::Sum | Self::Mean => {
                let (sum_type, is_mean) = (sum_type(plain).ok_or_else(refuse)?, self == Self::Mean);
                let digits = as_decimal(plain).map_or(0, |(_, scale)| scale);
                // Parsing rounds once, where a power would round at each step.
                let scale = if is_mean {
                    format!("1e{digits}").parse().expect("it is a number")
                } else {
                    0.0
                };
                let sum = require(Accumulator::Sum(column));
                let count = (has_nulls || is_mean).then(|| require(count));
                let finalizer = Finalizer::Sum { sum, count, scale, name: field.name().clone() };
                (Field::new(name, if is_mean { Float64 } else { sum_type }, has_nulls), finalizer)
            }
            _ => return Err(refuse()),
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Mean => "mean",
        }
    }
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
