//! A reference partitioner, which works a row at a time and shares no code with the library.

use arrow_array::{Array, RecordBatch, RecordBatchOptions, UInt64Array, make_array};
use arrow_data::transform::MutableArrayData;
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;
use arrow_select::take::take;

use crate::hashes;
use crate::value::value;

/// The partition of each row, by the `cudf` hash of the columns at `keys`.
pub fn partition_ids(batch: &RecordBatch, keys: &[usize], seed: u32, count: usize) -> Vec<usize> {
    let columns = || keys.iter().map(|&key| batch.column(key));
    let hash = |row| hashes::cudf(columns().map(|key| (key.data_type(), value(key, row))), seed);
    (0..batch.num_rows()).map(|row| hash(row) as usize % count).collect()
}

/// The partition of each row, by Spark's hash of the columns at `keys`.
pub fn spark_ids(batch: &RecordBatch, keys: &[usize], seed: u32, count: usize) -> Vec<usize> {
    let columns = || keys.iter().map(|&key| batch.column(key));
    let hash = |row| {
        columns().fold(seed, |hash, key| hashes::spark(key.data_type(), &value(key, row), hash))
    };
    (0..batch.num_rows()).map(|row| (hash(row) as i32).rem_euclid(count as i32) as usize).collect()
}

/// The rows of `batches` that each partition should hold, in order.
pub fn partitions(
    schema: &SchemaRef,
    batches: &[RecordBatch],
    keys: &[usize],
    seed: u32,
    count: usize,
) -> Vec<RecordBatch> {
    let ids = batches.iter().flat_map(|batch| partition_ids(batch, keys, seed, count));
    by_ids(schema, batches, ids, count)
}

/// As [`partitions`], given the partition of each row.
pub fn by_ids(
    schema: &SchemaRef,
    batches: &[RecordBatch],
    ids: impl IntoIterator<Item = usize>,
    count: usize,
) -> Vec<RecordBatch> {
    let all = concat_batches(schema, batches).expect("the batches have the schema");
    let mut rows = vec![Vec::new(); count];
    for (row, id) in ids.into_iter().enumerate() {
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
    let indices = UInt64Array::from(rows.clone());
    let columns = batch.columns().iter().map(|column| {
        let data = column.to_data();
        if data.child_data().is_empty() {
            return take(column, &indices, None).expect("in range");
        }
        // `take` joins runs whose values compare equal, as a union's different nulls do.
        let mut taken = MutableArrayData::new(vec![&data], false, rows.len());
        rows.iter().for_each(|&row| {
            taken.try_extend(0, row as usize, row as usize + 1).expect("in range")
        });
        make_array(taken.freeze())
    });
    RecordBatch::try_new_with_options(batch.schema(), columns.collect(), &options).expect("alike")
}

/// Panics unless `found` is valid Arrow data, and equal to `expected`.
#[track_caller]
pub fn assert_same(found: &RecordBatch, expected: &RecordBatch, case: &str) {
    assert_eq!(found.schema(), expected.schema(), "{case}");
    assert_eq!(found.num_rows(), expected.num_rows(), "{case}");
    for (index, (found, expected)) in found.columns().iter().zip(expected.columns()).enumerate() {
        found.to_data().validate_full().unwrap_or_else(|error| panic!("{case}: {error}"));
        assert_eq!(found.data_type(), expected.data_type(), "{case}");
        // Arrow compares flat arrays quickly, but some nested ones by their layout.
        if found.to_data().child_data().is_empty() && found == expected {
            continue;
        }
        for row in 0..found.len() {
            let (found, expected) = (value(found, row), value(expected, row));
            assert!(
                found == expected,
                "{case}: column {index} at row {row} is {found:?}, not {expected:?}"
            );
        }
    }
}
