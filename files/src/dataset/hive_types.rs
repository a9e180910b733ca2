//! The types of Hive partition columns (`name=value` directories), as inferred or as given by the
//! caller.

use std::str::FromStr;

use arrow_schema::{DataType, TimeUnit};

use super::InputRules;
use crate::{Error, Result};

/// A type for a Hive partition column. It parses from its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HiveType {
    /// The value as it is written.
    String,
    /// `true` or `false`.
    Bool,
    /// An 8-bit integer.
    Int8,
    /// A 16-bit integer.
    Int16,
    /// A 32-bit integer.
    Int32,
    /// A 64-bit integer.
    Int64,
    /// A 32-bit float.
    Float32,
    /// A 64-bit float.
    Float64,
    /// A date, as in `2024-03-01`.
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
        let found = NAMES.iter().find(|(name, _)| *name == text).map(|&(_, found)| found);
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

impl InputRules {
    /// Infers a column's type from the text of all its values.
    pub(super) fn infer<'a>(&self, values: impl Iterator<Item = &'a str>) -> DataType {
        let type_of = |text: &str| match self.infers_as_spark {
            true => spark_type(text),
            false if text.parse::<i32>().is_ok() && !text.starts_with('+') => DataType::Int32,
            false => DataType::Utf8,
        };
        // Int32 is merged last. It widens to both Int64 and Float64, which have only strings in
        // common.
        let mut types = Vec::from_iter(values.map(type_of));
        types.sort_by_key(|found| *found == DataType::Int32);
        types.into_iter().reduce(wider).unwrap_or(DataType::Utf8)
    }
}

/// The type that Spark's partition discovery gives one value.
fn spark_type(text: &str) -> DataType {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let has_shape = |shape: &str| {
        let fits =
            |(byte, wanted): (u8, u8)| byte == wanted || (wanted == b'0' && byte.is_ascii_digit());
        text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
    };
    let is_number = |c: char| c.is_ascii_digit() || "+-.eE".contains(c);
    if text.parse::<i32>().is_ok() {
        DataType::Int32
    } else if text.parse::<i64>().is_ok() {
        DataType::Int64
    } else if let Some(number) =
        text.parse::<i128>().ok().filter(|n| n.unsigned_abs() < 10u128.pow(38))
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

/// The common type of two by Spark's rule, which falls back to strings rather than lose digits.
fn wider(left: DataType, right: DataType) -> DataType {
    use DataType::*;
    match (left, right) {
        (left, right) if left == right => left,
        (wide @ (Int64 | Float64 | Decimal128(..)), Int32) => wide,
        (Decimal128(a, _), Decimal128(b, _)) => Decimal128(a.max(b), 0),
        (Decimal128(digits, _), Int64) | (Int64, Decimal128(digits, _)) => {
            Decimal128(digits.max(20), 0)
        }
        (wide @ Timestamp(..), Date32) | (Date32, wide @ Timestamp(..)) => wide,
        _ => Utf8,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_get_the_types_that_spark_infers() {
        let rules = InputRules { infers_as_spark: true, ..InputRules::default() };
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
