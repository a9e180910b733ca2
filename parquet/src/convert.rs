//! Gives an array another type that holds the same values.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow_array::{
    Array, ArrayRef, FixedSizeBinaryArray, IntervalMonthDayNanoArray, RecordBatch,
    RecordBatchOptions, StructArray, make_array, new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, IntervalUnit, SchemaRef};

use crate::fields::positions;
use gpushuffle_partition::internal::children;

/// Parquet's interval as it is stored: months, days and milliseconds, in 32 bits each.
pub(crate) const STORED_INTERVAL: DataType = DataType::FixedSizeBinary(12);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;

/// Makes a batch of `columns`, which are in the schema's order.
pub fn batch<'a>(
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
    schema: &SchemaRef,
) -> Result<RecordBatch, String> {
    let columns = columns.into_iter().zip(schema.fields()).map(|(column, field)| {
        // Some types cannot be all null, which Arrow says with a panic.
        catch_unwind(AssertUnwindSafe(|| array(column, field.data_type())))
            .map_err(|_| "its rows do not fit the other files' types".to_owned())
            .and_then(|converted| converted.map_err(|error| error.to_string()))
            .map_err(|reason| format!("in column {:?}: {reason}", field.name()))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
        .map_err(|error| error.to_string())
}

/// Fails where a value would change.
pub(crate) fn array(from: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::{Dictionary, Null, Struct};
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
            // The shuffler knows a dictionary that it has merged by its address.
            Ok(rows.as_any_dictionary().with_values(values))
        }
        (Dictionary(..), _) => {
            let (from, take) = (from.as_any_dictionary(), arrow_select::take::take);
            match from.keys().len() < from.values().len() {
                true => array(&take(from.values(), from.keys(), None)?, to),
                false => take(&array(from.values(), to)?, from.keys(), None),
            }
        }
        (Struct(own), Struct(fields)) => {
            let from = from.as_struct();
            let columns = positions(fields, own).into_iter().zip(fields).map(|(index, field)| {
                let missing = || ArrowError::CastError(format!("{:?} is missing", field.name()));
                array(from.column(index.ok_or_else(missing)?), field.data_type())
            });
            let (columns, nulls) = (columns.collect::<Result<_, _>>()?, from.nulls().cloned());
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                nulls,
                from.len(),
            )?))
        }
        (DataType::Map(..), DataType::Map(entries, _)) => {
            // Keys and values go by position, since writers name them as they like.
            let (fields, own) = (children(entries.data_type()), from.as_map().entries());
            let columns = own.columns().iter().zip(&fields).map(|(a, to)| array(a, to.data_type()));
            let columns = columns.collect::<Result<_, _>>()?;
            let entries = StructArray::try_new(fields.into(), columns, None)?.into_data();
            let data = from.to_data().into_builder().data_type(to.clone());
            Ok(make_array(data.child_data(vec![entries]).build()?))
        }
        (own, _) if !children(own).is_empty() => {
            let data = from.to_data();
            let below = data.child_data().iter().zip(children(to)).map(|(child, field)| {
                Ok(array(&make_array(child.clone()), field.data_type())?.into_data())
            });
            let below = below.collect::<Result<_, ArrowError>>()?;
            Ok(make_array(data.into_builder().data_type(to.clone()).child_data(below).build()?))
        }
        (&STORED_INTERVAL, &INTERVAL) => Ok(Arc::new(load_intervals(from.as_fixed_size_binary()))),
        (&INTERVAL, &STORED_INTERVAL) => store_intervals(from),
        _ => cast(from, to),
    }
}

fn cast(from: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(from, to, &CastOptions { safe: false, ..Default::default() })
}

fn load_intervals(stored: &FixedSizeBinaryArray) -> IntervalMonthDayNanoArray {
    IntervalMonthDayNanoArray::from_unary(stored, |bytes| {
        let words = bytes.as_chunks::<4>().0;
        let [months, days] = [words[0], words[1]].map(i32::from_le_bytes);
        let milliseconds = i64::from(u32::from_le_bytes(words[2]));
        IntervalMonthDayNano::new(months, days, milliseconds * NANOSECONDS_PER_MILLISECOND)
    })
}

/// Only for what [`load_intervals`] made, which is in whole milliseconds.
fn store_intervals(loaded: &dyn Array) -> Result<ArrayRef, ArrowError> {
    let values = loaded.as_primitive::<IntervalMonthDayNanoType>().values();
    let words = values.iter().flat_map(|value| {
        [value.months, value.days, (value.nanoseconds / NANOSECONDS_PER_MILLISECOND) as i32]
    });
    Ok(Arc::new(FixedSizeBinaryArray::try_new(12, words.collect(), loaded.nulls().cloned())?))
}
