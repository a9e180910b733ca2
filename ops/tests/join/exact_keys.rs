//! Keys that no one type holds, and that are compared exactly by value.

use super::*;

/// The keys, and each row's number.
fn numbered(keys: ArrayRef) -> RecordBatch {
    let rows = Arc::new(Int64Array::from_iter_values(0..keys.len() as i64));
    RecordBatch::try_from_iter_with_nullable([("k", keys, true), ("row", rows as ArrayRef, false)])
        .unwrap()
}

/// The row numbers of each result row, and the type of the result's key. That key must give the partition.
fn joined(
    device: &Device,
    sides: &[RecordBatch; 2],
    kind: JoinKind,
) -> (Vec<Vec<Option<i64>>>, DataType) {
    let rule = JoinRule::new(kind, Partitioning::hash([0], 3)).with_nulls_match(true);
    let results = on_ranks(
        device,
        2,
        |options| options,
        |rank| {
            let join = fed(rank, sides, &rule);
            vec![(
                rows_of(join.results(), MIB, Some((&[0], 3))),
                join.results().schema().field(0).data_type().clone(),
            )]
        },
    );
    let number = |value: &Value| match value {
        Value::Bytes(bytes) => Some(i64::from_le_bytes(bytes[..].try_into().unwrap())),
        _ => None,
    };
    let rows = results.iter().flat_map(|(rows, _)| rows);
    let mut rows = Vec::from_iter(rows.map(|row| row[1..].iter().map(number).collect::<Vec<_>>()));
    rows.sort();
    (rows, results[0].1.clone())
}

#[test]
fn only_equal_values_match_and_the_kept_side_keeps_its_type() {
    let big = 1i64 << 53;
    let integers = Int64Array::from(vec![
        Some(0),
        Some(big),
        Some(big + 1),
        Some(i64::MIN),
        Some(i64::MAX),
        Some(2),
        None,
    ]);
    let floats = vec![
        Some(-0.0),
        Some(big as f64),
        Some(0.5),
        Some(i64::MIN as f64),
        Some(i64::MAX as f64),
        Some(f64::NAN),
        None,
    ];
    let singles = Float32Array::from(vec![16_777_216.0, 3.0, f32::INFINITY]);
    let cases: [(ArrayRef, ArrayRef, &[i64]); 6] = [
        (Arc::new(integers), Arc::new(Float64Array::from(floats)), &[0, 1, 3, 6]),
        (Arc::new(Int32Array::from(vec![16_777_217, 3, i32::MAX])), Arc::new(singles), &[1]),
        (
            Arc::new(UInt8Array::from(vec![255, 0, 0])),
            Arc::new(Float64Array::from(vec![255.0, 256.0, -1.0])),
            &[0],
        ),
        (
            Arc::new(Int64Array::from(vec![-1, i64::MAX])),
            Arc::new(UInt64Array::from(vec![u64::MAX, i64::MAX as u64])),
            &[1],
        ),
        (
            Arc::new(TimestampSecondArray::from(vec![-2, 1, 1 << 55, 9_223_372_036])),
            Arc::new(TimestampNanosecondArray::from(vec![
                -2_000_000_000,
                1_000_000_001,
                0,
                9_223_372_036_000_000_000,
            ])),
            &[0, 3],
        ),
        (
            Arc::new(DurationMillisecondArray::from(vec![1, 2])),
            Arc::new(DurationMicrosecondArray::from(vec![1000, 2])),
            &[0],
        ),
    ];
    for (device, (ours, theirs, matching)) in
        devices().iter().flat_map(|device| cases.iter().map(move |case| (device, case)))
    {
        for (left, right) in [(ours, theirs), (theirs, ours)] {
            let (sides, all) =
                ([left, right].map(|keys| numbered(keys.clone())), 0..left.len() as i64);
            let partner = |row: i64| matching.contains(&row).then_some(row);
            for kind in [Inner, Left, Right, Semi, Anti] {
                let rows = all.clone().filter_map(|row| match kind {
                    Inner => partner(row).map(|_| vec![Some(row); 2]),
                    Left => Some(vec![Some(row), partner(row)]),
                    Right => Some(vec![partner(row), Some(row)]),
                    _ => (partner(row).is_some() == (kind == Semi)).then(|| vec![Some(row)]),
                });
                let (mut rows, kept) =
                    (Vec::from_iter(rows), if kind == Right { right } else { left });
                rows.sort();
                assert_eq!(
                    joined(device, &sides, kind),
                    (rows, kept.data_type().clone()),
                    "{kind} of {left:?}"
                );
            }
        }
    }
}

#[test]
fn a_full_join_takes_the_finer_type_and_refuses_a_key_that_it_would_change() {
    let millis = numbered(Arc::new(TimestampMillisecondArray::from(vec![1000, 1500])));
    let seconds = |first| numbered(Arc::new(TimestampSecondArray::from(vec![first, 2])));
    for device in devices() {
        let rows = vec![vec![None, Some(1)], vec![Some(0), Some(0)], vec![Some(1), None]];
        let expected = (rows, millis.column(0).data_type().clone());
        assert_eq!(joined(&device, &[seconds(1), millis.clone()], Full), expected);

        let floats = column(Float32Array::from(vec![0.5]));
        for (left, right) in
            [(seconds(i64::MAX), &millis), (column(Int64Array::from(vec![(1 << 53) + 1])), &floats)]
        {
            let rule = JoinRule::new(Full, Partitioning::hash([0], 1));
            let join = Join::new(
                &Context::new(device.clone()).unwrap(),
                left.schema(),
                right.schema(),
                &rule,
            )
            .unwrap();
            let error = join.insert_left(&left).unwrap_err();
            assert!(matches!(&error, Error::InexactKey { column, .. } if column == "k"), "{error}");
        }
    }
}
