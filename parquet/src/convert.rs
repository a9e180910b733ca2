//! Converts an array to another type that holds the same values.

use std::fmt::Display;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, UInt64Type};
use arrow_array::{
    Array, ArrayRef, FixedSizeBinaryArray, Float64Array, Int64Array, IntervalMonthDayNanoArray,
    RecordBatch, RecordBatchOptions, StructArray, make_array, new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, IntervalUnit, SchemaRef};

use crate::fields::positions;
use crate::panics::catch_silently;
use gpushuffle_partition::internal::children;

/// Parquet's interval as it is stored: months, days and milliseconds, in 32 bits each.
pub(crate) const STORED_INTERVAL: DataType = DataType::FixedSizeBinary(12);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;

/// Converts `columns`, which are in the schema's order, to its types and makes a batch of them.
pub fn batch<'a>(
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
    schema: &SchemaRef,
) -> Result<RecordBatch, String> {
    let columns = columns.into_iter().zip(schema.fields()).map(|(column, field)| {
        // Arrow panics when asked for an all-null array of a type that cannot be all null.
        catch_silently(|| array(column, field.data_type()))
            .ok_or("it cannot take the type that the other files have".to_owned())
            .and_then(|converted| {
                converted.map_err(|error| match error {
                    ArrowError::CastError(reason) => reason,
                    other => other.to_string(),
                })
            })
            .map_err(|reason| format!("in column {:?}: {reason}", field.name()))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
        .map_err(|error| error.to_string())
}

/// Converts an array to the type `to`. Fails if that would change a value.
pub(crate) fn array(from: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::{
        Dictionary, Duration, LargeList, List, Null, Struct, Time32, Time64, Timestamp,
    };
    match (from.data_type(), to) {
        (same, _) if same == to => Ok(from.clone()),
        (Null, _) => Ok(new_null_array(to, from.len())),
        (Dictionary(..), Dictionary(key_type, value_type)) => {
            let from = from.as_any_dictionary();
            let keys = cast(from.keys(), key_type).map_err(|_| {
                let entries = from.values().len();
                ArrowError::CastError(format!("{entries} entries overflow a {key_type} index"))
            })?;
            let values = array(from.values(), value_type)?;
            let data = keys.into_data().into_builder().data_type(to.clone());
            let rows = make_array(data.child_data(vec![values.to_data()]).build()?);
            // The shuffler recognizes a dictionary that it has already merged by its address, so
            // keep the same `Arc`.
            Ok(rows.as_any_dictionary().with_values(values))
        }
        (Dictionary(..), _) => {
            let (from, take) = (from.as_any_dictionary(), arrow_select::take::take);
            match from.keys().len() < from.values().len() {
                true => array(&take(from.values(), from.keys(), None)?, to),
                false => take(&array(from.values(), to)?, from.keys(), None),
            }
        }
        (Struct(source_fields), Struct(fields)) => {
            let from = from.as_struct();
            let columns =
                positions(fields, source_fields).into_iter().zip(fields).map(|(index, field)| {
                    match index {
                        Some(index) => array(from.column(index), field.data_type()),
                        None => Ok(new_null_array(field.data_type(), from.len())),
                    }
                });
            let (columns, nulls) = (columns.collect::<Result<_, _>>()?, from.nulls().cloned());
            let array =
                StructArray::try_new_with_length(fields.clone(), columns, nulls, from.len());
            Ok(Arc::new(array?))
        }
        (DataType::Map(..), DataType::Map(entries, _)) => {
            // Keys and values are matched by position, since writers name them as they like.
            let (fields, pairs) = (children(entries.data_type()), from.as_map().entries());
            let columns =
                pairs.columns().iter().zip(&fields).map(|(a, to)| array(a, to.data_type()));
            let columns = columns.collect::<Result<_, _>>()?;
            let entries = StructArray::try_new(fields.into(), columns, None)?.into_data();
            let data = from.to_data().into_builder().data_type(to.clone());
            Ok(make_array(data.child_data(vec![entries]).build()?))
        }
        (List(_), LargeList(item)) => cast(&array(from, &List(item.clone()))?, to),
        (integer, DataType::Float64) if integer.is_integer() => exact_doubles(from),
        (Timestamp(unit, _), Timestamp(finer, _))
        | (Duration(unit), Duration(finer))
        | (Time32(unit) | Time64(unit), Time32(finer) | Time64(finer))
            if unit < finer =>
        {
            rescale(from, 1000_i64.pow(*finer as u32 - *unit as u32), to)
        }
        (nested, _) if !children(nested).is_empty() => {
            let data = from.to_data();
            let converted = data.child_data().iter().zip(children(to)).map(|(child, field)| {
                Ok(array(&make_array(child.clone()), field.data_type())?.into_data())
            });
            let converted = converted.collect::<Result<_, ArrowError>>()?;
            Ok(make_array(data.into_builder().data_type(to.clone()).child_data(converted).build()?))
        }
        (&STORED_INTERVAL, &INTERVAL) => Ok(Arc::new(load_intervals(from.as_fixed_size_binary()))),
        (&INTERVAL, &STORED_INTERVAL) => store_intervals(from),
        _ => cast(from, to),
    }
}

fn cast(from: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(from, to, &CastOptions { safe: false, ..Default::default() })
}

fn changed_by(value: impl Display, to: &DataType) -> ArrowError {
    ArrowError::CastError(format!("the files' common type, {to}, cannot hold the value {value}"))
}

/// Arrow's cast would round an integer above 2^53.
fn exact_doubles(from: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let exact = |value: i128, double: f64| match double as i128 == value {
        true => Ok(double),
        false => Err(changed_by(value, &DataType::Float64)),
    };
    let doubles: Float64Array = match from.data_type() {
        DataType::Int64 => {
            from.as_primitive::<Int64Type>().try_unary(|value| exact(value.into(), value as f64))?
        }
        DataType::UInt64 => from
            .as_primitive::<UInt64Type>()
            .try_unary(|value| exact(value.into(), value as f64))?,
        _ => return cast(from, &DataType::Float64),
    };
    Ok(Arc::new(doubles))
}

/// Multiplies times by `factor`. Arrow's casts do not check every pair of units for overflow.
fn rescale(from: &ArrayRef, factor: i64, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let stored = |time: &DataType| match time {
        DataType::Time32(_) => DataType::Int32,
        _ => DataType::Int64,
    };
    let counts = cast(&cast(from, &stored(from.data_type()))?, &DataType::Int64)?;
    let scaled: Int64Array = counts.as_primitive::<Int64Type>().try_unary(|count| {
        let overflow = || changed_by(format_args!("{count} of {}", from.data_type()), to);
        count.checked_mul(factor).ok_or_else(overflow)
    })?;
    let data = cast(&scaled, &stored(to))?.into_data();
    Ok(make_array(data.into_builder().data_type(to.clone()).build()?))
}

fn load_intervals(stored: &FixedSizeBinaryArray) -> IntervalMonthDayNanoArray {
    IntervalMonthDayNanoArray::from_unary(stored, |bytes| {
        let words = bytes.as_chunks::<4>().0;
        let [months, days] = [words[0], words[1]].map(i32::from_le_bytes);
        let milliseconds = i64::from(u32::from_le_bytes(words[2]));
        IntervalMonthDayNano::new(months, days, milliseconds * NANOSECONDS_PER_MILLISECOND)
    })
}

/// The input must come from [`load_intervals`], whose values are whole milliseconds.
fn store_intervals(loaded: &dyn Array) -> Result<ArrayRef, ArrowError> {
    let values = loaded.as_primitive::<IntervalMonthDayNanoType>().values();
    let words = values.iter().flat_map(|value| {
        [value.months, value.days, (value.nanoseconds / NANOSECONDS_PER_MILLISECOND) as i32]
    });
    Ok(Arc::new(FixedSizeBinaryArray::try_new(12, words.collect(), loaded.nulls().cloned())?))
}
