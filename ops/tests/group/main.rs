//! Group-by and distinct against a naive oracle.

#[path = "../common/mod.rs"]
mod common;
mod keep_rules;
mod whole_groups;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Int64Type};
use arrow_array::*;
use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, Schema};
use common::{
    MIB, Row, assert_same_rows, for_each_piece, on_ranks, rows_of, share, with_keys_from,
};
use gpushuffle::Rows;
use gpushuffle::memory::{ContextBuilder, Tier};
use gpushuffle::{Communicator, Context, Device, Partitioning, Table};
use gpushuffle_ops::Aggregate::{self, Count, CountDistinct, CountRows, Max, Mean, Min, Sum};
use gpushuffle_ops::{Distinct, DistinctRule, Error, GroupBy, Keep};
use gpushuffle_testing::devices;
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::value::{self, Value};

/// This rank's rows as a few, many on the host, and many on the device.
fn feed(rank: &Communicator, batch: &RecordBatch, insert: impl Fn(Rows<'_>) -> Result<(), Error>) {
    let own = share(rank, batch);
    let [few, half] = [own.num_rows() / 50, own.num_rows() / 2];
    insert((&own.slice(0, few)).into()).unwrap();
    insert((&own.slice(few, half - few)).into()).unwrap();
    let other = Context::builder(rank.context().device().clone()).threads(1).build().unwrap();
    insert((&Table::from_batch(&other, &own.slice(half, own.num_rows() - half)).unwrap()).into())
        .unwrap();
}

/// Under a limit of 64 MiB, this leaves a small table room for only a few rows at a time.
fn concurrency_for(batch: &RecordBatch) -> usize {
    if batch.num_rows() == 91 { 10_000 } else { 1 }
}

fn grouped(
    rank: &Communicator,
    batch: &RecordBatch,
    rule: &Partitioning,
    aggregates: &[Aggregate],
) -> GroupBy {
    let group_by = GroupBy::across(rank, 0, batch.schema(), rule, aggregates).unwrap();
    feed(rank, batch, |rows| group_by.insert(rows));
    group_by.finish_inserting().unwrap();
    group_by.results().set_concurrency(concurrency_for(batch));
    group_by
}

fn integer(data_type: &DataType, bytes: &[u8]) -> i128 {
    let fill =
        if !data_type.is_unsigned_integer() && bytes[bytes.len() - 1] >= 0x80 { 0xFF } else { 0 };
    i128::from_le_bytes(std::array::from_fn(|at| *bytes.get(at).unwrap_or(&fill)))
}

fn real(bytes: &[u8]) -> f64 {
    match *bytes {
        [a, b] => <Float16Type as ArrowPrimitiveType>::Native::from_le_bytes([a, b]).to_f64(),
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]).into(),
        _ => f64::from_le_bytes(bytes.try_into().unwrap()),
    }
}

/// Bytes that sort as the value does.
fn rank_of(data_type: &DataType, bytes: &[u8]) -> Vec<u8> {
    match data_type {
        Dictionary(_, values) => rank_of(values, bytes),
        _ if data_type.is_floating() && real(bytes).is_nan() => vec![0xFF; 9],
        _ if data_type.is_floating() => {
            let bits = real(bytes).to_bits();
            if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }.to_be_bytes().into()
        }
        _ if data_type.is_primitive() => {
            let sign = if data_type.is_unsigned_integer() { 0 } else { 0x80 };
            bytes
                .iter()
                .rev()
                .enumerate()
                .map(|(at, byte)| if at == 0 { byte ^ sign } else { *byte })
                .collect()
        }
        _ => bytes.into(),
    }
}

/// Each key's valid values in a column, and its number of rows.
fn groups(batch: &RecordBatch, keys: usize, column: usize) -> BTreeMap<Row, (Vec<Vec<u8>>, i64)> {
    let mut groups = BTreeMap::<_, (Vec<_>, _)>::new();
    for (key, value) in value::keys(batch, &Vec::from_iter(0..keys))
        .into_iter()
        .zip(value::values(batch.column(column)))
    {
        let group = groups.entry(key).or_default();
        group.1 += 1;
        if let Value::Bytes(bytes) = value {
            group.0.push(bytes);
        }
    }
    groups
}

/// Each key, and the other columns of its one row.
fn by_key(group_by: &GroupBy, keys: usize) -> Vec<(Row, Row)> {
    let mut found = Vec::new();
    for_each_piece(group_by.results(), 3000, |_, batch| {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        let rests = value::rows(&batch).into_iter().map(|row| row[keys..].to_vec());
        found.extend(value::keys(&batch, &Vec::from_iter(0..keys)).into_iter().zip(rests));
    });
    found
}

fn random_table(rng: &mut Rng, keys: usize, payload: Arc<Schema>, most_rows: usize) -> RecordBatch {
    let (schema, distinct) =
        (random::schema(rng, keys, 0), *rng.choice(&[1, 9, 300, 2000]).unwrap());
    let (pool, rows) = (
        random::batch(rng, &schema, distinct),
        *rng.choice(&[0, 1, 90, 91, 91, most_rows]).unwrap(),
    );
    with_keys_from(rng, &pool, &payload, rows)
}

fn bytes_of(value: &Value) -> Option<&[u8]> {
    if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
}

#[test]
fn counts_and_extremes_of_every_flat_type_match_the_oracle() {
    let types = Vec::from_iter(
        random::key_types().into_iter().chain(["Dictionary(Int8, Utf8)".parse().unwrap()]),
    );
    for (seed, data_type) in (0..).zip(types.iter().cycle().take(2 * types.len())) {
        let rng = &mut Rng::with_seed(seed);
        let (keys, size, count) =
            (*rng.choice(&[1, 1, 2, 5]).unwrap(), rng.usize(1..3), rng.usize(1..5));
        let batch = random_table(
            rng,
            keys,
            Arc::new(Schema::new(vec![Field::new("", data_type.clone(), true)])),
            9000,
        );
        let aggregates = [CountRows, Count("p0".into()), Min("p0".into()), Max("p0".into())];
        for device in devices() {
            let mut found = on_ranks(
                &device,
                size,
                |options| options.device_limit(64 * MIB),
                |rank| {
                    by_key(
                        &grouped(rank, &batch, &Partitioning::hash(0..keys, count), &aggregates),
                        keys,
                    )
                },
            );
            found.sort();
            let expected = groups(&batch, keys, keys);
            assert!(found.iter().map(|(key, _)| key).eq(expected.keys()), "seed {seed}");
            for ((_, found), (values, rows)) in found.iter().zip(expected.values()) {
                let ranks = || values.iter().map(|bytes| rank_of(data_type, bytes));
                let counts = [*rows, values.len() as i64]
                    .map(|count| Value::Bytes(count.to_le_bytes().into()));
                let extremes =
                    [2, 3].map(|at| bytes_of(&found[at]).map(|bytes| rank_of(data_type, bytes)));
                assert_eq!(
                    (&found[..2], extremes),
                    (&counts[..], [ranks().min(), ranks().max()]),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn sums_and_means_match_the_oracle() {
    let (rng, rows) = (&mut Rng::with_seed(1), 30_000);
    let mut numbers = |bits: u32| {
        Vec::from_iter((0..rows).map(|_| (rng.u8(..5) > 0).then(|| rng.i128(..) >> (128 - bits))))
    };
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int8Array::from_iter(numbers(8).iter().map(|own| own.map(|own| own as i8)))),
        Arc::new(UInt32Array::from_iter(numbers(32).iter().map(|own| own.map(|own| own as u32)))),
        Arc::new(Int64Array::from_iter(numbers(50).iter().map(|own| own.map(|own| own as i64)))),
        Arc::new(
            Decimal64Array::from_iter(numbers(59).iter().map(|own| own.map(|own| own as i64)))
                .with_precision_and_scale(18, 2)
                .unwrap(),
        ),
        Arc::new(Decimal128Array::from_iter(numbers(110)).with_precision_and_scale(38, 2).unwrap()),
        Arc::new(Float32Array::from_iter(
            numbers(40).iter().map(|own| own.map(|own| own as f32 / 7.0)),
        )),
        Arc::new(Float64Array::from_iter(
            numbers(60).iter().map(|own| own.map(|own| own as f64 / 7.0)),
        )),
    ];
    for (column, distinct) in
        columns.iter().flat_map(|column| [3, 20_000].map(|distinct| (column, distinct)))
    {
        let keys: ArrayRef =
            Arc::new(Int32Array::from_iter_values((0..rows).map(|_| rng.i32(0..distinct))));
        let batch = RecordBatch::try_from_iter([("k", keys), ("x", column.clone())]).unwrap();
        let (data_type, expected) = (column.data_type(), groups(&batch, 1, 1));
        for device in devices() {
            let mut found = on_ranks(
                &device,
                2,
                |options| options,
                |rank| {
                    by_key(
                        &grouped(
                            rank,
                            &batch,
                            &Partitioning::hash(["k"], 3),
                            &[Sum("x".into()), Mean("x".into())],
                        ),
                        1,
                    )
                },
            );
            found.sort();
            assert!(found.iter().map(|(key, _)| key).eq(expected.keys()));
            for ((_, found), (values, _)) in found.iter().zip(expected.values()) {
                let (Some(sum), Some(mean)) = (bytes_of(&found[0]), bytes_of(&found[1])) else {
                    assert!(values.is_empty() && *found == [Value::Null, Value::Null]);
                    continue;
                };
                let count = values.len() as f64;
                if data_type.is_floating() {
                    let [total, size] = [f64::from, f64::abs]
                        .map(|of| values.iter().map(|own| of(real(own))).sum::<f64>());
                    let tolerance = count * f64::EPSILON * size;
                    assert!(
                        (real(sum) - total).abs() <= tolerance
                            && (real(mean) - total / count).abs() <= tolerance / count
                    );
                } else {
                    let total: i128 = values.iter().map(|own| integer(data_type, own)).sum();
                    let exact =
                        total as f64 / count / if data_type.is_integer() { 1.0 } else { 100.0 };
                    assert_eq!(integer(data_type, sum), total);
                    assert!((real(mean) - exact).abs() <= 2.0 * f64::EPSILON * exact.abs());
                }
            }
        }
    }
}

#[test]
fn only_a_total_that_does_not_fit_is_an_overflow() {
    let decimals =
        |values: Vec<i128>| Decimal128Array::from(values).with_precision_and_scale(38, 0).unwrap();
    let most = 10i128.pow(38) - 1;
    let cases: [(ArrayRef, Option<i128>); 9] = [
        (Arc::new(Int64Array::from(vec![i64::MAX, i64::MAX, -i64::MAX])), Some(i64::MAX.into())),
        (Arc::new(Int64Array::from(vec![i64::MIN + 1, -1])), Some(i64::MIN.into())),
        (Arc::new(Int64Array::from(vec![i64::MAX, 1])), None),
        (Arc::new(Int64Array::from(vec![i64::MIN, -1])), None),
        (Arc::new(UInt64Array::from(vec![u64::MAX - 1, 1])), Some(u64::MAX.into())),
        (Arc::new(UInt64Array::from(vec![u64::MAX, 1])), None),
        (Arc::new(decimals(vec![-most, -most, -most, most, most])), Some(-most)),
        (Arc::new(decimals(vec![most, 1])), None),
        (Arc::new(decimals(vec![most; 4])), None),
    ];
    for (device, (column, expected)) in
        devices().iter().flat_map(|device| cases.iter().map(move |case| (device, case)))
    {
        let keys: ArrayRef = Arc::new(Int8Array::from(vec![1; column.len()]));
        let batch = RecordBatch::try_from_iter([("k", keys), ("x", column.clone())]).unwrap();
        on_ranks(
            device,
            1,
            |options| options,
            |rank| {
                let group_by =
                    grouped(rank, &batch, &Partitioning::hash(["k"], 1), &[Sum("x".into())]);
                let next = || {
                    group_by
                        .results()
                        .extract_any_piece::<Table>(MIB)
                        .map_err(|error| error.to_string())
                };
                match expected {
                    Some(total) => {
                        let found = value::value(
                            &next().unwrap().unwrap().1.to_batch().unwrap()["sum_x"],
                            0,
                        );
                        assert_eq!(integer(column.data_type(), bytes_of(&found).unwrap()), *total);
                    }
                    None => {
                        let words =
                            format!("the sum of column \"x\" overflows {}", column.data_type());
                        assert_eq!(
                            [next().unwrap_err(), next().unwrap_err()],
                            [words.clone(), words]
                        );
                    }
                }
                vec![()]
            },
        );
    }
}

fn first_rows(batch: &RecordBatch, keys: usize) -> Vec<Row> {
    let (mut seen, keys) = (HashSet::new(), value::keys(batch, &Vec::from_iter(0..keys)));
    keys.into_iter()
        .zip(value::rows(batch))
        .filter_map(|(key, row)| seen.insert(key).then_some(row))
        .collect()
}

fn distinct_rows(rank: &Communicator, batch: &RecordBatch, keys: usize, count: usize) -> Vec<Row> {
    let distinct =
        Distinct::across(rank, 0, batch.schema(), &Partitioning::hash(0..keys, count)).unwrap();
    feed(rank, batch, |rows| distinct.insert(rows));
    distinct.finish_inserting().unwrap();
    distinct.results().set_concurrency(concurrency_for(batch));
    rows_of(distinct.results(), 20_000, Some((&Vec::from_iter(0..keys), count)))
}

#[test]
fn distinct_keeps_the_first_row_of_each_key() {
    for seed in 0..50 {
        let rng = &mut Rng::with_seed(seed);
        let (keys, size, count, payload) =
            (rng.usize(1..3), rng.usize(1..4), rng.usize(1..5), random::schema(rng, 0, 2));
        let batch = random_table(rng, keys, payload, 13_000);
        for device in devices() {
            let found = on_ranks(
                &device,
                size,
                |options| options.device_limit(64 * MIB),
                |rank| distinct_rows(rank, &batch, keys, count),
            );
            assert_same_rows(found, first_rows(&batch, keys), &format!("seed {seed} on {device}"));
        }
    }
}

/// A third of the rows have one key, and the others are mostly distinct.
#[test]
fn partitions_that_are_too_large_are_split() {
    let rng = &mut Rng::with_seed(2);
    let keys: ArrayRef = Arc::new(Int64Array::from_iter(
        (0..240_000).map(|row| (row % 3 > 0).then(|| rng.i64(0..200_000))),
    ));
    let batch = RecordBatch::try_from_iter([
        ("k", keys),
        ("x", random::pairs(rng, 0, 240_000)["value"].clone()),
    ])
    .unwrap();
    let sum = |(key, (values, _)): (Row, (Vec<Vec<u8>>, i64))| {
        let total = values.iter().map(|own| integer(&Int64, own) as i64).sum::<i64>();
        [key, vec![Value::Bytes(total.to_le_bytes().into())]].concat()
    };
    for device in devices() {
        let found = on_ranks(
            &device,
            1,
            |options| options.device_limit(2 * MIB),
            |rank| {
                let group_by =
                    grouped(rank, &batch, &Partitioning::hash(["k"], 1), &[Sum("x".into())]);
                assert!(rank.context().usage(Tier::Host).spilled_bytes > 0);
                rows_of(group_by.results(), usize::MAX, None)
            },
        );
        assert_same_rows(found, groups(&batch, 1, 1).into_iter().map(sum).collect(), "sums");
        let found = on_ranks(
            &device,
            1,
            |options| options.device_limit(2 * MIB),
            |rank| distinct_rows(rank, &batch, 1, 1),
        );
        assert_same_rows(found, first_rows(&batch, 1), "distinct");
    }
}

#[test]
fn rows_are_reduced_before_the_shuffle_only_where_that_shrinks_them() {
    let rng = &mut Rng::with_seed(3);
    let spread = random::pairs(rng, 0, 200_000);
    let few: ArrayRef =
        Arc::new(spread["key"].as_primitive::<Int64Type>().unary::<_, Int64Type>(|key| key & 15));
    let few =
        RecordBatch::try_from_iter([("key", few), ("value", spread["value"].clone())]).unwrap();
    // Half of the rows' 16 bytes go to the other rank, and a sum with its key would take 24.
    for (batch, most_bytes) in [(few, 40_000), (spread, 1_700_000)] {
        let sent = on_ranks(
            &Device::cpu(),
            2,
            |options| options,
            |rank| {
                grouped(rank, &batch, &Partitioning::hash(["key"], 2), &[Sum("value".into())])
                    .results()
                    .empty_table::<Table>()
                    .unwrap();
                rank.traffic().iter().map(|peer| peer.bytes_sent).collect()
            },
        );
        assert!((1..most_bytes).contains(&sent.iter().sum::<u64>()), "{sent:?}");
    }
}

#[test]
fn aggregates_are_named_and_checked() {
    let fields = [("k", Int8), ("n", UInt8), ("s", Utf8), ("l", "List(Int8)".parse().unwrap())];
    let schema = Arc::new(Schema::new(
        fields.map(|(name, kind)| Field::new(name, kind, name != "n")).to_vec(),
    ));
    let new = |aggregates: &[Aggregate]| {
        GroupBy::new(
            &Context::new(Device::cpu()).unwrap(),
            schema.clone(),
            &Partitioning::hash(["k"], 1),
            aggregates,
        )
    };
    let made =
        new(&[Sum("n".into()), Mean("k".into()), Max("s".into()), Count("l".into()), CountRows])
            .unwrap();
    let expected = [
        ("k", Int8, true),
        ("sum_n", UInt64, false),
        ("mean_k", Float64, true),
        ("max_s", Utf8, true),
        ("count_l", Int64, false),
        ("count", Int64, false),
    ];
    assert_eq!(
        **made.results().schema(),
        Schema::new(expected.map(|(name, kind, nulls)| Field::new(name, kind, nulls)).to_vec())
    );
    for (aggregates, words) in [
        (vec![Sum("s".into())], "cannot take the sum of column \"s\", which has the type Utf8"),
        (
            vec![Min("l".into())],
            "cannot take the min of column \"l\", which has the type List(Int8)",
        ),
        (vec![CountRows, CountRows], "the result would have two columns named \"count\""),
        (vec![Max("z".into())], "there is no column \"z\""),
    ] {
        let error = new(&aggregates).unwrap_err().to_string();
        assert!(error.starts_with(words), "{error}");
    }
}

#[test]
fn long_entries_and_narrow_list_items_keep_to_the_limit() {
    let entries =
        Arc::new(StringArray::from_iter_values((0..50).map(|entry| format!("{entry:2000}"))));
    let words = DictionaryArray::new(
        Int8Array::from_iter_values((0..30_000).map(|row| (row % 50) as i8)),
        entries,
    );
    let words = RecordBatch::try_from_iter([("k", Arc::new(words) as ArrayRef)]).unwrap();
    let flags = ListArray::new(
        Field::new_list_field(Boolean, false).into(),
        arrow_buffer::OffsetBuffer::from_lengths([4000; 600]),
        Arc::new(BooleanArray::new(arrow_buffer::BooleanBuffer::new_set(2_400_000), None)),
        None,
    );
    let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..600));
    let flags = RecordBatch::try_from_iter([("k", keys), ("flags", Arc::new(flags))]).unwrap();
    for device in devices() {
        let counts = on_ranks(
            &device,
            1,
            |options| options.device_limit(4 * MIB),
            |rank| {
                let rule = Partitioning::hash(["k"], 1);
                let group_by = grouped(rank, &words, &rule, &[Max("k".into()), Count("k".into())]);
                let distinct = Distinct::across(rank, 0, flags.schema(), &rule).unwrap();
                distinct.insert(&flags).and_then(|()| distinct.finish_inserting()).unwrap();
                let mut counts = vec![0; 2];
                for (count, results) in
                    counts.iter_mut().zip([group_by.results(), distinct.results()])
                {
                    for_each_piece(results, usize::MAX, |_, batch| *count += batch.num_rows());
                }
                counts
            },
        );
        assert_eq!(counts, [50, 600]);
    }
}
