//! The type of a column that `name=value` directories give, as inferred or as the caller says.

use std::collections::BTreeMap;
use std::str::FromStr;

use arrow_schema::{DataType, TimeUnit};

use crate::{Error, Result};

/// A type for the column of Hive directories. It parses from its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HiveType {
    /// The value as it is written.
    String,
    /// `true` or `false`.
    Bool,
    /// An integer of 8 bits.
    Int8,
    /// Of 16.
    Int16,
    /// Of 32.
    Int32,
    /// Of 64.
    Int64,
    /// A float of 32 bits.
    Float32,
    /// Of 64.
    Float64,
    /// As in `2024-03-01`.
    Date,
    /// Microseconds in UTC, as in `2024-03-01 12:00:00`.
    Timestamp,
}

const NAMES: [(&str, HiveType); 10] = [
    ("string", HiveType::String),
    ("bool", HiveType::Bool),
    ("int8", HiveType::Int8),
    ("int16", HiveType::Int16),
    ("int32", HiveType::Int32),
    ("int64", HiveType::Int64),
    ("float32", HiveType::Float32),
    ("float64", HiveType::Float64),
    ("date", HiveType::Date),
    ("timestamp", HiveType::Timestamp),
];

impl FromStr for HiveType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(name, _)| *name == text).map(|&(_, own)| own);
        found.ok_or_else(|| Error::InvalidHiveType {
            reason: format!("{text:?} is not one of {}", NAMES.map(|(name, _)| name).join(", ")),
        })
    }
}

impl HiveType {
    pub(super) fn data_type(self) -> DataType {
        match self {
            HiveType::String => DataType::Utf8,
            HiveType::Bool => DataType::Boolean,
            HiveType::Int8 => DataType::Int8,
            HiveType::Int16 => DataType::Int16,
            HiveType::Int32 => DataType::Int32,
            HiveType::Int64 => DataType::Int64,
            HiveType::Float32 => DataType::Float32,
            HiveType::Float64 => DataType::Float64,
            HiveType::Date => DataType::Date32,
            HiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }
}

/// How a job types such columns.
#[derive(Clone, Default)]
pub(crate) struct HiveRules {
    pub(crate) given: BTreeMap<String, HiveType>,
    /// Spark's hash goes by the type, so its partitions need its types.
    pub(crate) infers_as_spark: bool,
}

impl HiveRules {
    /// The type that the spelling of all the values suggests.
    pub(super) fn infer<'a>(&self, values: impl Iterator<Item = &'a str>) -> DataType {
        let type_of = |text: &str| match self.infers_as_spark {
            true => spark_type(text),
            false if text.parse::<i32>().is_ok() && !text.starts_with('+') => DataType::Int32,
            false => DataType::Utf8,
        };
        // Integers go last, since a long and a double have only strings in common.
        let mut types = Vec::from_iter(values.map(type_of));
        types.sort_by_key(|own| *own == DataType::Int32);
        types.into_iter().reduce(wider).unwrap_or(DataType::Utf8)
    }
}

/// What Spark's partition discovery makes of one value.
fn spark_type(text: &str) -> DataType {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let has_shape = |shape: &str| {
        let fits =
            |(own, wanted): (u8, u8)| own == wanted || (wanted == b'0' && own.is_ascii_digit());
        text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
    };
    let is_number = |own: char| own.is_ascii_digit() || "+-.eE".contains(own);
    if text.parse::<i32>().is_ok() {
        DataType::Int32
    } else if text.parse::<i64>().is_ok() {
        DataType::Int64
    } else if let Some(number) =
        text.parse::<i128>().ok().filter(|own| own.unsigned_abs() < 10u128.pow(38))
    {
        DataType::Decimal128(number.unsigned_abs().ilog10() as u8 + 1, 0)
    } else if ["NaN", "Infinity"].contains(&digits)
        || (text.chars().all(is_number) && text.parse::<f64>().is_ok())
    {
        DataType::Float64
    } else if has_shape("0000-00-00") {
        DataType::Date32
    } else if has_shape("0000-00-00 00:00:00") || has_shape("0000-00-00 00:00:00.0") {
        HiveType::Timestamp.data_type()
    } else {
        DataType::Utf8
    }
}

/// Spark's rule, which goes to strings rather than lose digits.
fn wider(left: DataType, right: DataType) -> DataType {
    use DataType::*;
    match (left, right) {
        (left, right) if left == right => left,
        (own @ (Int64 | Float64 | Decimal128(..)), Int32) => own,
        (Decimal128(ours, _), Decimal128(theirs, _)) => Decimal128(ours.max(theirs), 0),
        (Decimal128(digits, _), Int64) | (Int64, Decimal128(digits, _)) => {
            Decimal128(digits.max(20), 0)
        }
        (own @ Timestamp(..), Date32) | (Date32, own @ Timestamp(..)) => own,
        _ => Utf8,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_get_the_types_that_spark_infers() {
        let rules = HiveRules { infers_as_spark: true, ..HiveRules::default() };
        for (values, expected) in [
            ("1,+2,-03", "Int32"),
            ("1,3000000000", "Int64"),
            ("1,9223372036854775808", "Decimal128(19, 0)"),
            ("3000000000,9223372036854775808", "Decimal128(20, 0)"),
            ("1,1.5,NaN,1e-3", "Float64"),
            ("1,3000000000,1.5", "Utf8"),
            ("2024-03-01", "Date32"),
            ("2024-03-01,2024-03-01 10:00:00", "Timestamp(µs, \"UTC\")"),
            ("2024-03-01,7", "Utf8"),
            ("2024-03", "Utf8"),
            ("inf", "Utf8"),
            ("true", "Utf8"),
        ] {
            assert_eq!(rules.infer(values.split(',')).to_string(), expected, "{values}");
        }
    }
}
