//! The paths that only many rows, many groups or long keys take.

use arrow_array::types::{Decimal128Type, Float64Type, Int8Type, UInt32Type, UInt64Type};
use arrow_array::{BooleanArray, Int32Array, Int64Array, StringArray};

use super::*;

/// Integers of either width, and strings that share a long prefix. Some are null if `has_nulls`.
fn key_columns(keys: &[i64], has_nulls: bool) -> [ArrayRef; 3] {
    let keys = || keys.iter().map(|&key| Some(key).filter(|key| !has_nulls || key % 11 != 0));
    [
        Arc::new(Int64Array::from_iter(keys())),
        Arc::new(Int32Array::from_iter(keys().map(|key| Some(key? as i32)))),
        Arc::new(StringArray::from_iter(keys().map(|key| Some(format!("{:>70}", key?))))),
    ]
}

fn with_values(rng: &mut Rng, keys: ArrayRef) -> RecordBatch {
    // Values of one word are added by another path, and their carries must meet negative sums too.
    let values = Int64Array::from_iter((0..keys.len()).map(|_| match rng.u8(..9) {
        0 => None,
        1..5 => Some(rng.u32(..).into()),
        5..7 => Some(rng.i64(-1 << 34..1 << 33)),
        _ => Some(rng.i64(-1 << 40..1 << 40)),
    }));
    RecordBatch::try_from_iter_with_nullable([
        ("key", keys, true),
        ("v", Arc::new(values) as _, true),
    ])
    .unwrap()
}

#[test]
fn sums_agree_for_any_number_and_order_of_groups() {
    for (seed, groups) in (0..).zip([3, 900, 5000, 30_000]) {
        let rng = &mut Rng::with_seed(seed);
        let mut keys = Vec::from_iter((0..20_000).map(|_| rng.i64(-1..groups)));
        // Sorted keys come in runs, which cross warps and tiles.
        keys[..12_000].sort();
        for column in key_columns(&keys, seed % 2 == 1) {
            let batch = with_values(rng, column);
            let aggregates = [Function::Count, Function::Sum, Function::Min]
                .map(|function| (function, Some(1), None));
            let reducer =
                Reducer::group_by(&batch.schema(), 1, &aggregates, |_| Metadata::default())
                    .unwrap();
            assert_agree(&format!("{groups} groups of {}", batch.schema()), &[], |executor| {
                let partial =
                    reducer.reduce(executor, &upload(executor, &batch), RowForm::Raw).unwrap();
                vec![reducer.finalize(executor, partial).unwrap()]
            });
        }
    }
}

#[test]
fn probes_agree_for_unique_and_for_repeated_keys() {
    for (seed, repeats) in (0..).zip([1, 1, 3, 200]) {
        let rng = &mut Rng::with_seed(seed);
        let build = Vec::from_iter((0..3000).map(|row| row / repeats * 3 - 1));
        let probe = Vec::from_iter((0..5000).map(|_| rng.i64(-1..9000 / repeats)));
        let [build, probe] = [build, probe].map(|keys| key_columns(&keys, seed % 2 == 1));
        for (build, probe) in build.into_iter().zip(probe) {
            let [build, probe] = [build, probe].map(|keys| with_values(rng, keys));
            assert_agree(&format!("seed {seed}: {}", build.schema()), &[], |executor| {
                let (build, probe) = (upload(executor, &build), upload(executor, &probe));
                let hash_table = HashTable::build(executor, &build, &[0], false).unwrap();
                let matches = hash_table.probe(&probe, &[0], None).unwrap();
                let rows = [MatchFilter::Matched, MatchFilter::Unmatched]
                    .map(|filter| matches.select(filter).unwrap());
                assert_eq!(matches.pairs().unwrap().count(), rows[0].num_rows() * repeats as usize);
                rows.map(|rows| executor.take_rows(&probe, &rows).unwrap()).into()
            });
        }
    }
}

#[test]
fn many_sums_at_once_agree_at_the_ends_of_their_types() {
    const ROWS: usize = 12_000;
    let rng = &mut Rng::with_seed(0);
    let ends =
        [i64::MIN, i64::MAX, -1, 0, 1 << 31, -1 << 31, (1 << 31) - 1, (-1 << 31) - 1, -1 << 32];
    let mut value = || if rng.bool() { *rng.choice(&ends).unwrap() } else { rng.i64(..) };
    let wide = Int64Array::from_iter((0..ROWS).map(|row| (row % 13 > 0).then(&mut value)));
    let columns: [ArrayRef; 7] = [
        Arc::new(wide.clone()),
        Arc::new(wide.unary::<_, UInt64Type>(|value| value as u64)),
        Arc::new(wide.unary::<_, Float64Type>(|value| f64::from(value as i16))),
        Arc::new(wide.unary::<_, UInt32Type>(|value| value as u32)),
        Arc::new(wide.unary::<_, Decimal128Type>(|value| i128::from(value) << 20)),
        Arc::new(wide.unary::<_, Int8Type>(|value| value as i8)),
        Arc::new(BooleanArray::from_unary(&wide, |value| value > 0)),
    ];
    // A third of the rows have a few hot keys, whose sums stay in shared memory.
    let key = |row| if row % 3 == 0 { rng.i64(0..5) } else { rng.i64(0..9000) };
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..ROWS).map(key)));
    let named = [keys].into_iter().chain(columns).enumerate();
    let batch = RecordBatch::try_from_iter(named.map(|(at, own)| (at.to_string(), own))).unwrap();
    for last in 1..batch.num_columns() {
        let sums = (1..=last).map(|column| (Function::Sum, Some(column), None));
        let aggregates = Vec::from_iter(sums.chain([(Function::Count, None, None)]));
        let reducer =
            Reducer::group_by(&batch.schema(), 1, &aggregates, |_| Metadata::default()).unwrap();
        assert_agree(&format!("{last} columns"), &[], |executor| {
            let once = reducer.reduce(executor, &upload(executor, &batch), RowForm::Raw).unwrap();
            vec![reducer.reduce(executor, &once, RowForm::Partial).unwrap(), once]
        });
    }
}
