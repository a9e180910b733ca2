//! Partitioning a row at a time, sharing no code with the product.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_schema::{DataType, SchemaRef};
use arrow_select::concat::concat_batches;
use arrow_select::take::take;

/// The partition of each row, by the `cudf` hash of the columns at `keys`.
pub fn partition_ids(batch: &RecordBatch, keys: &[usize], seed: u32, count: usize) -> Vec<usize> {
    let columns: Vec<Vec<u32>> = keys.iter().map(|&key| hashes(batch.column(key), seed)).collect();
    let row_hash = |row: usize| columns.iter().map(|column| column[row]).reduce(combine);
    (0..batch.num_rows()).map(|row| row_hash(row).expect("a key") as usize % count).collect()
}

/// The rows of `batches` that each partition should hold, in order.
pub fn partitions(
    schema: &SchemaRef,
    batches: &[RecordBatch],
    keys: &[usize],
    seed: u32,
    count: usize,
) -> Vec<RecordBatch> {
    let all = concat_batches(schema, batches).expect("the batches have the schema");
    let mut rows = vec![Vec::new(); count];
    for (row, id) in partition_ids(&all, keys, seed, count).into_iter().enumerate() {
        rows[id].push(row as u64);
    }
    let empty = all.slice(0, 0);
    rows.into_iter()
        .map(|rows| if rows.is_empty() { empty.clone() } else { select(&all, rows) })
        .collect()
}

/// The given rows of a batch.
pub fn select(batch: &RecordBatch, rows: Vec<u64>) -> RecordBatch {
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let rows = UInt64Array::from(rows);
    let columns = batch.columns().iter().map(|column| take(column, &rows, None).expect("in range"));
    RecordBatch::try_new_with_options(batch.schema(), columns.collect(), &options).expect("alike")
}

/// Panics unless `found` is valid Arrow data, and equal to `expected`.
#[track_caller]
pub fn assert_same(found: &RecordBatch, expected: &RecordBatch, case: &str) {
    assert_eq!(found.schema(), expected.schema(), "{case}");
    assert_eq!(found.num_rows(), expected.num_rows(), "{case}");
    for (index, (found, expected)) in found.columns().iter().zip(expected.columns()).enumerate() {
        found.to_data().validate_full().unwrap_or_else(|error| panic!("{case}: {error}"));
        if found != expected {
            let row = (0..found.len()).find(|&row| *found.slice(row, 1) != *expected.slice(row, 1));
            let [found, expected] = [found, expected].map(|array| array.slice(row.unwrap_or(0), 1));
            panic!("{case}: column {index} at row {row:?} is {found:?}, not {expected:?}");
        }
    }
}

fn hashes(array: &dyn Array, seed: u32) -> Vec<u32> {
    let (data, nulls) = (array.to_data(), array.logical_nulls());
    let bytes = |row: usize| -> Vec<u8> {
        match array.data_type() {
            DataType::Boolean => vec![array.as_boolean().value(row).into()],
            DataType::Float16 => match array.as_primitive::<Float16Type>().value(row) {
                value if value.is_nan() => vec![0x00, 0x7E],
                value if value.to_f32() == 0.0 => vec![0; 2],
                value => value.to_le_bytes().into(),
            },
            DataType::Float32 => match array.as_primitive::<Float32Type>().value(row) {
                value if value.is_nan() => 0x7FC0_0000u32.to_le_bytes().into(),
                value => (value + 0.0).to_le_bytes().into(),
            },
            DataType::Float64 => match array.as_primitive::<Float64Type>().value(row) {
                value if value.is_nan() => 0x7FF8_0000_0000_0000u64.to_le_bytes().into(),
                value => (value + 0.0).to_le_bytes().into(),
            },
            DataType::Utf8 => array.as_string::<i32>().value(row).into(),
            DataType::LargeUtf8 => array.as_string::<i64>().value(row).into(),
            DataType::Utf8View => array.as_string_view().value(row).into(),
            DataType::Binary => array.as_binary::<i32>().value(row).into(),
            DataType::LargeBinary => array.as_binary::<i64>().value(row).into(),
            DataType::BinaryView => array.as_binary_view().value(row).into(),
            DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row).into(),
            other => {
                let width = other.primitive_width().expect("a type that can be a key");
                data.buffers()[0][(data.offset() + row) * width..][..width].into()
            }
        }
    };
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    let hash = |row| murmur3::murmur3_32(&mut &bytes(row)[..], seed).expect("reading a slice");
    (0..array.len()).map(|row| if is_null(row) { u32::MAX } else { hash(row) }).collect()
}

fn combine(left: u32, right: u32) -> u32 {
    let (left, right) = (u64::from(left), u64::from(right));
    (left ^ (right + 0x9e37_79b9 + (left << 6) + (left >> 2))) as u32
}
