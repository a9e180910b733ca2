//! Encoders for the values that `arrow-json` would lose. It writes NaN as null, a dictionary's null
//! entry as an empty value, and an error's text in place of a time that is out of range.

use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;

use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::timestamp_s_to_datetime;
use arrow_array::types::*;
use arrow_array::{Array, Int64Array};
use arrow_cast::cast;
use arrow_json::writer::{NullableEncoder, make_encoder};
use arrow_json::{Encoder, EncoderFactory, EncoderOptions};
use arrow_schema::{ArrowError, DataType, FieldRef, TimeUnit};

use super::values::{SECONDS_PER_DAY, units_per_second};

/// The years 0 to 9999, which is what ISO 8601 covers, in seconds since 1970.
const FOUR_DIGIT_YEARS: Range<i64> = -62_167_219_200..253_402_300_800;

static BUILT_IN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

#[derive(Debug)]
pub(super) struct ExactEncoders;

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

impl EncoderFactory for ExactEncoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        use DataType::*;
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            Float16 | Float32 | Float64 => Box::new(floats(field, array)?),
            Dictionary(..) => {
                let array = array.as_any_dictionary();
                let keys = if array.values().is_empty() { vec![] } else { array.normalized_keys() };
                let mut values = make_encoder(field, array.values(), options)?;
                Box::new(With(move |row: usize, out: &mut Vec<u8>| values.encode(keys[row], out)))
            }
            Duration(_) => {
                let counts = counts(array)?;
                Box::new(With(move |row, out: &mut Vec<u8>| {
                    _ = write!(out, "{}", counts.value(row))
                }))
            }
            Timestamp(unit, zone) => Box::new(timestamps(field, array, *unit, zone.is_some())?),
            Date64 => Box::new(timestamps(field, array, TimeUnit::Millisecond, false)?),
            _ => return check(field, array).map(|()| None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

/// JSON has no number for NaN or infinity, so they are strings.
fn floats<'a>(field: &'a FieldRef, array: &'a dyn Array) -> Result<impl Encoder + 'a, ArrowError> {
    let mut finite = make_encoder(field, array, &BUILT_IN)?;
    let doubles = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
    Ok(With(move |row, out: &mut Vec<u8>| match doubles.value(row) {
        f64::INFINITY => out.extend(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
        value if value.is_nan() => out.extend(b"\"NaN\""),
        _ => finite.encode(row, out),
    }))
}

/// A timestamp with a zone is written in UTC, which needs no database of zones.
fn timestamps(
    field: &FieldRef,
    array: &dyn Array,
    unit: TimeUnit,
    has_zone: bool,
) -> Result<impl Encoder + use<>, ArrowError> {
    let (counts, per_second) = (counts(array)?, units_per_second(unit));
    let is_valid = |count: i64| FOUR_DIGIT_YEARS.contains(&count.div_euclid(per_second));
    refuse_unless(counts.iter().flatten().all(is_valid), field, "a year outside 0 to 9999")?;
    let (digits, end) = (per_second.ilog10() as usize, if has_zone { "Z\"" } else { "\"" });
    Ok(With(move |row, out: &mut Vec<u8>| {
        let count = counts.value(row);
        let time = timestamp_s_to_datetime(count.div_euclid(per_second)).expect("it is in range");
        // Writing to a vector cannot fail.
        _ = match count.rem_euclid(per_second) {
            0 => write!(out, "\"{time:?}{end}"),
            fraction => write!(out, "\"{time:?}.{fraction:0digits$}{end}"),
        };
    }))
}

/// Checks the values of a type that `arrow-json` writes well unless they are out of range.
fn check(field: &FieldRef, array: &dyn Array) -> Result<(), ArrowError> {
    use DataType::*;
    let all_in = |range: Range<i64>| {
        counts(array).map(|counts| counts.iter().flatten().all(|count| range.contains(&count)))
    };
    let too_long = "a decimal with more digits than its precision";
    let (is_valid, what) = match *array.data_type() {
        Date32 => {
            let days =
                FOUR_DIGIT_YEARS.start / SECONDS_PER_DAY..FOUR_DIGIT_YEARS.end / SECONDS_PER_DAY;
            (all_in(days)?, "a year outside 0 to 9999")
        }
        Time32(unit) | Time64(unit) => {
            (all_in(0..SECONDS_PER_DAY * units_per_second(unit))?, "a time outside the day")
        }
        Decimal32(digits, _) => (fits::<Decimal32Type>(array, digits), too_long),
        Decimal64(digits, _) => (fits::<Decimal64Type>(array, digits), too_long),
        Decimal128(digits, _) => (fits::<Decimal128Type>(array, digits), too_long),
        Decimal256(digits, _) => (fits::<Decimal256Type>(array, digits), too_long),
        _ => return Ok(()),
    };
    refuse_unless(is_valid, field, what)
}

fn fits<T: DecimalType>(array: &dyn Array, digits: u8) -> bool {
    array.as_primitive::<T>().validate_decimal_precision(digits).is_ok()
}

fn refuse_unless(is_valid: bool, field: &FieldRef, what: &str) -> Result<(), ArrowError> {
    let reason = || format!("JSON Lines cannot hold {what}, which {:?} has", field.name());
    is_valid.then_some(()).ok_or_else(|| ArrowError::JsonError(reason()))
}

/// The stored integers of dates, times or durations.
fn counts(array: &dyn Array) -> Result<Int64Array, ArrowError> {
    let counts = match array.data_type().primitive_width() {
        Some(4) => cast(&cast(array, &DataType::Int32)?, &DataType::Int64)?,
        _ => cast(array, &DataType::Int64)?,
    };
    Ok(counts.as_primitive().clone())
}
