//! Decoders for numbers, times and binaries that refuse a value which their type does not hold.
//! Those of `arrow-json` read 1.5 as the integer 1, round decimals, and cut digits off times.

use std::marker::PhantomData;
use std::str::FromStr;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::timezone::Tz;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, make_array};
use arrow_buffer::{BooleanBuffer, NullBufferBuilder, i256};
use arrow_cast::parse::{string_to_datetime, string_to_time_nanoseconds};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_json::{ArrayDecoder, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, TimeUnit};

pub(super) const SECONDS_PER_DAY: i64 = 86_400;
const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;
const MAX_DIGITS: i64 = 76;

pub(super) fn units_per_second(unit: TimeUnit) -> i64 {
    1000_i64.pow(unit as u32)
}

/// Returns `None` for a type that `arrow-json` decodes exactly.
pub(super) fn decoder(data_type: &DataType) -> Option<Box<dyn ArrayDecoder>> {
    use DataType::*;
    match data_type {
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            Some(Box::new(Hex(data_type.clone())))
        }
        _ => Some(parser(data_type)?),
    }
}

/// A decoder that can also work without a tape.
pub(super) trait ValueParser: ArrayDecoder {
    /// Returns `None` if a value does not fit.
    fn parse_all(&self, texts: &[Option<&str>]) -> Option<ArrayRef>;
}

/// Returns `None` unless the type is a number or a time.
pub(super) fn parser(data_type: &DataType) -> Option<Box<dyn ValueParser>> {
    use DataType::*;
    let narrow = |value: i256| value.to_i128();
    Some(match data_type {
        Int8 => parsed::<Int8Type>(data_type, parse_integer),
        Int16 => parsed::<Int16Type>(data_type, parse_integer),
        Int32 => parsed::<Int32Type>(data_type, parse_integer),
        UInt8 => parsed::<UInt8Type>(data_type, parse_integer),
        UInt16 => parsed::<UInt16Type>(data_type, parse_integer),
        UInt32 => parsed::<UInt32Type>(data_type, parse_integer),
        UInt64 => parsed::<UInt64Type>(data_type, parse_integer),
        Int64 | Duration(_) => parsed::<Int64Type>(data_type, parse_integer),
        Float64 => parsed::<Float64Type>(data_type, |text| in_range(text, text.parse().ok()?)),
        Float32 => parsed::<Float32Type>(data_type, |text| in_range(text, text.parse().ok()?)),
        Float16 => parsed::<Float16Type>(data_type, |text| {
            in_range(
                text,
                <Float16Type as ArrowPrimitiveType>::Native::from_f64(text.parse().ok()?),
            )
        }),
        &Decimal32(digits, scale) => parsed::<Int32Type>(data_type, move |text| {
            narrow(parse_decimal(text, digits, scale)?)?.try_into().ok()
        }),
        &Decimal64(digits, scale) => parsed::<Int64Type>(data_type, move |text| {
            narrow(parse_decimal(text, digits, scale)?)?.try_into().ok()
        }),
        &Decimal128(digits, scale) => parsed::<Decimal128Type>(data_type, move |text| {
            narrow(parse_decimal(text, digits, scale)?)
        }),
        &Decimal256(digits, scale) => {
            parsed::<Decimal256Type>(data_type, move |text| parse_decimal(text, digits, scale))
        }
        Timestamp(unit, zone) => parsed::<Int64Type>(data_type, timestamps(*unit, zone.as_deref())),
        Date64 => parsed::<Int64Type>(data_type, timestamps(TimeUnit::Millisecond, None)),
        Date32 => {
            let seconds = timestamps(TimeUnit::Second, None);
            parsed::<Int32Type>(data_type, move |text| {
                divide_exactly(seconds(text)?, SECONDS_PER_DAY)?.try_into().ok()
            })
        }
        &Time32(unit) => {
            parsed::<Int32Type>(data_type, move |text| parse_time(text, unit)?.try_into().ok())
        }
        &Time64(unit) => parsed::<Int64Type>(data_type, move |text| parse_time(text, unit)),
        _ => return None,
    })
}

/// Parses numbers and strings alike, since some writers quote large integers and decimals. `T` is
/// any type with the layout of `data_type`.
struct Parsed<T, F> {
    data_type: DataType,
    parse: F,
    layout: PhantomData<fn() -> T>,
}

fn parsed<T: ArrowPrimitiveType>(
    data_type: &DataType,
    parse: impl Fn(&str) -> Option<T::Native> + Send + 'static,
) -> Box<dyn ValueParser> {
    Box::new(Parsed::<T, _> { data_type: data_type.clone(), parse, layout: PhantomData })
}

impl<T: ArrowPrimitiveType, F: Fn(&str) -> Option<T::Native> + Send> ArrayDecoder for Parsed<T, F> {
    fn decode(&mut self, tape: &Tape<'_>, positions: &[u32]) -> Result<ArrayRef, ArrowError> {
        let mut values = Vec::with_capacity(positions.len());
        let mut nulls = NullBufferBuilder::new(positions.len());
        for &at in positions {
            let element = tape.get(at);
            let value = match element {
                TapeElement::Null => Some(Default::default()),
                TapeElement::Number(text) | TapeElement::String(text) => {
                    (self.parse)(tape.get_string(text))
                }
                _ => None,
            };
            values.push(value.ok_or_else(|| unfit(tape, at, &self.data_type))?);
            nulls.append(element != TapeElement::Null);
        }
        with_type(PrimitiveArray::<T>::new(values.into(), nulls.finish()), &self.data_type)
    }
}

impl<T: ArrowPrimitiveType, F: Fn(&str) -> Option<T::Native> + Send> ValueParser for Parsed<T, F> {
    fn parse_all(&self, texts: &[Option<&str>]) -> Option<ArrayRef> {
        let mut values = Vec::with_capacity(texts.len());
        for text in texts {
            values.push(text.map_or(Some(Default::default()), &self.parse)?);
        }
        let nulls = BooleanBuffer::collect_bool(texts.len(), |at| texts[at].is_some()).into();
        with_type(PrimitiveArray::<T>::new(values.into(), Some(nulls)), &self.data_type).ok()
    }
}

fn with_type(array: impl Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(make_array(array.into_data().into_builder().data_type(data_type.clone()).build()?))
}

#[cold]
fn unfit(tape: &Tape<'_>, at: u32, data_type: &DataType) -> ArrowError {
    use DataType::*;
    let form = match data_type {
        Timestamp(_, Some(_)) => "ISO 8601 text with an offset, such as \"2024-03-01T12:00:00Z\",",
        Timestamp(..) | Date64 => "ISO 8601 text, such as \"2024-03-01T12:00:00\",",
        Date32 => "text such as \"2024-03-01\"",
        Time32(_) | Time64(_) => "text such as \"12:00:00\"",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "hexadecimal text",
        _ => "a number",
    };
    tape.error(at, &format!("{form} that fits {data_type} exactly, but"))
}

/// Binaries, as strings of two hexadecimal digits for each byte.
struct Hex(DataType);

impl ArrayDecoder for Hex {
    fn decode(&mut self, tape: &Tape<'_>, positions: &[u32]) -> Result<ArrayRef, ArrowError> {
        let (mut values, mut bytes) = (LargeBinaryBuilder::new(), Vec::new());
        let digit = |digit: u8| char::from(digit).to_digit(16);
        for &at in positions {
            let bad = || unfit(tape, at, &self.0);
            let text = match tape.get(at) {
                TapeElement::Null => {
                    values.append_null();
                    continue;
                }
                TapeElement::String(text) => tape.get_string(text).as_bytes(),
                _ => return Err(bad()),
            };
            let (pairs, []) = text.as_chunks() else { return Err(bad()) };
            bytes.clear();
            for &[high, low] in pairs {
                let (high, low) = digit(high).zip(digit(low)).ok_or_else(bad)?;
                bytes.push((16 * high + low) as u8);
            }
            values.append_value(&bytes);
        }
        let strict = CastOptions { safe: false, ..Default::default() };
        cast_with_options(&values.finish(), &self.0, &strict)
    }
}

/// Also takes `1.0` and `1e3`.
fn parse_integer<T: FromStr + TryFrom<i128>>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| parse_decimal(text, 38, 0)?.to_i128()?.try_into().ok())
}

/// Refuses a float that has become infinite or zero only because it is out of its type's range.
pub(super) fn in_range<T: Copy + Into<f64>>(text: &str, value: T) -> Option<T> {
    let mantissa = || text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let is_extreme = value.into() == 0.0 || value.into().is_infinite();
    (!is_extreme || !mantissa().any(|byte| matches!(byte, b'1'..=b'9'))).then_some(value)
}

/// The number times 10 to the power of `scale`, if that is an integer of at most `precision` digits.
fn parse_decimal(text: &str, precision: u8, scale: i8) -> Option<i256> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (all, exponent) = (whole.bytes().chain(fraction.bytes()), exponent.parse::<i32>().ok()?);
    if whole.len() + fraction.len() == 0 || !all.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let Some(trailing_zeros) = all.clone().rev().position(|digit| digit != b'0') else {
        return Some(i256::ZERO);
    };
    let digits = all.take(whole.len() + fraction.len() - trailing_zeros);
    let digits = digits.skip_while(|&digit| digit == b'0');
    let zeros =
        i64::from(exponent) + i64::from(scale) + trailing_zeros as i64 - fraction.len() as i64;
    if zeros < 0 || digits.clone().count() as i64 + zeros > MAX_DIGITS.min(precision.into()) {
        return None;
    }
    let digits = digits.map(|digit| digit - b'0').chain(std::iter::repeat_n(0, zeros as usize));
    let ten = i256::from(10);
    let size = digits.fold(i256::ZERO, |sum, digit| sum * ten + i256::from(i32::from(digit)));
    Some(if mantissa.starts_with('-') { -size } else { size })
}

fn divide_exactly(value: i64, by: i64) -> Option<i64> {
    (value % by == 0).then_some(value / by)
}

/// Whether a time has digits beyond nanoseconds, which Arrow's parsers drop.
fn is_too_precise(text: &str) -> bool {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0')
}

fn parse_time(text: &str, unit: TimeUnit) -> Option<i64> {
    // Arrow takes a leap second for the next one.
    let is_exact = !is_too_precise(text) && !text.contains(":60");
    let nanoseconds = string_to_time_nanoseconds(text).ok().filter(|_| is_exact)?;
    let count = divide_exactly(nanoseconds, NANOSECONDS_PER_SECOND / units_per_second(unit));
    count.filter(|_| nanoseconds < SECONDS_PER_DAY * NANOSECONDS_PER_SECOND)
}

/// A parser of timestamps. It takes no numbers, because those do not say their unit.
fn timestamps(unit: TimeUnit, zone: Option<&str>) -> impl Fn(&str) -> Option<i64> + use<> {
    let [utc, east] = ["+00:00", "+01:00"].map(|zone| zone.parse::<Tz>().expect("it is an offset"));
    // There is no database of named zones here, so text in one of those must give its offset.
    let zone = match zone {
        None | Some("UTC" | "Etc/UTC") => Some(utc),
        Some(zone) => zone.parse().ok(),
    };
    move |text| {
        let (text, zone) = text.strip_suffix(" UTC").map_or((text, zone), |text| (text, Some(utc)));
        let time = string_to_datetime(&zone.unwrap_or(utc), text).ok()?;
        let nanoseconds = i64::from(time.timestamp_subsec_nanos());
        let is_leap_second = nanoseconds >= NANOSECONDS_PER_SECOND;
        let lacks_offset = zone.is_none() && string_to_datetime(&east, text).ok()? != time;
        if is_leap_second || lacks_offset || is_too_precise(text) {
            return None;
        }
        let per_second = units_per_second(unit);
        let fraction = divide_exactly(nanoseconds, NANOSECONDS_PER_SECOND / per_second)?;
        (i128::from(time.timestamp()) * i128::from(per_second) + i128::from(fraction))
            .try_into()
            .ok()
    }
}
