//! The types of a join's keys, and the columns of its result.

use super::*;

#[test]
fn keys_are_brought_to_one_type_before_they_are_hashed() {
    let decimals = |values: [i128; 3], precision| {
        Decimal128Array::from_iter_values(values).with_precision_and_scale(precision, 2).unwrap()
    };
    let narrow = Decimal32Array::from(vec![-5]).with_precision_and_scale(3, 2).unwrap();
    let words = |words: [Option<&str>; 3]| DictionaryArray::<Int8Type>::from_iter(words);
    let lists = |all: [&[i64]; 3]| {
        LargeListArray::from_iter_primitive::<Int64Type, _, _>(
            all.map(|own| Some(own.iter().copied().map(Some))),
        )
    };
    let short = ListArray::from_iter_primitive::<Int8Type, _, _>([Some([Some(-1), Some(2)])]);
    let half =
        Float16Array::from(vec![<types::Float16Type as ArrowPrimitiveType>::Native::from_f32(1.5)]);
    let runs = RunArray::<Int32Type>::from_iter(["a"]);
    // The right's one key equals the left's first two.
    let cases = [
        (column(Int64Array::from(vec![1, 1, 3])), column(UInt8Array::from(vec![1])), "Int64"),
        (
            column(UInt8Array::from(vec![127, 127, 255])),
            column(Int8Array::from(vec![127])),
            "Int16",
        ),
        (column(Int32Array::from(vec![-1, -1, 255])), column(Int8Array::from(vec![-1])), "Int32"),
        (
            column(Float64Array::from(vec![-0.0, 0.0, 1.0])),
            column(Float32Array::from(vec![0.0])),
            "Float64",
        ),
        (column(Float32Array::from(vec![1.5, 1.5, 1.0])), column(half), "Float32"),
        (column(decimals([-5, -5, 5], 30)), column(narrow), "Decimal128(30, 2)"),
        (
            column(StringArray::from(vec!["a", "a", ""])),
            column(StringViewArray::from(vec!["a"])),
            "LargeUtf8",
        ),
        (column(words([Some("a"), Some("a"), None])), column(StringArray::from(vec!["a"])), "Utf8"),
        (column(words([Some("a"), Some("a"), Some("b")])), column(runs), "Utf8"),
        (column(lists([&[-1, 2], &[-1, 2], &[-1]])), column(short), "LargeList(Int64)"),
    ];
    for (device, (left, right, common)) in
        devices().iter().flat_map(|device| cases.iter().map(move |case| (device, case)))
    {
        for (kind, rows, sides) in
            [(Full, 3, [left, right]), (Full, 3, [right, left]), (Inner, 2, [left, right])]
        {
            let (sides, rule) =
                (sides.map(RecordBatch::clone), JoinRule::new(kind, Partitioning::hash(["k"], 7)));
            let found = on_ranks(
                device,
                2,
                |options| options,
                |rank| {
                    let join = fed(rank, &sides, &rule);
                    assert_eq!(
                        *join.results().schema().field(0).data_type(),
                        common.parse().unwrap()
                    );
                    rows_of(join.results(), MIB, Some((&[0], 7)))
                },
            );
            assert_eq!(found.len(), rows, "{common}");
            if *left["k"].data_type() == common.parse().unwrap() && sides[0] == *left {
                assert_same_rows(found, value::rows(&left.slice(0, rows)), common);
            }
        }
    }
    let sides = [column(NullArray::new(2)), column(StringArray::from(vec![None, Some("a")]))];
    let rule = JoinRule::new(Inner, Partitioning::hash(["k"], 3)).with_nulls_match(true);
    for device in devices() {
        let found = on_ranks(
            &device,
            1,
            |options| options,
            |rank| rows_of(fed(rank, &sides, &rule).results(), MIB, None),
        );
        assert_eq!(found, [[Value::Null], [Value::Null]]);
    }
}

#[test]
fn the_result_has_each_key_once_and_no_name_twice() {
    let left = schema(&[("v", "Int8"), ("id", "Int8"), ("v_right", "Int8")]);
    let right = schema(&[("key", "Int8"), ("v", "Int8"), ("id", "Int8"), ("w", "Int8")]);
    for (kind, expected) in [
        (Inner, "v id v_right v_right_right id_right w"),
        (Left, "v id v_right v_right_right? id_right? w?"),
        (Full, "v? id v_right? v_right_right? id_right? w?"),
        (Anti, "v id v_right"),
    ] {
        let rule = JoinRule::new(kind, Partitioning::hash(["id"], 1)).with_right_on(["key"]);
        let join =
            Join::new(&Context::new(Device::cpu()).unwrap(), left.clone(), right.clone(), &rule)
                .unwrap();
        let names = join
            .results()
            .schema()
            .fields()
            .iter()
            .map(|f| format!("{}{}", f.name(), if f.is_nullable() { "?" } else { "" }));
        assert_eq!(Vec::from_iter(names).join(" "), expected);
    }
}

#[test]
fn keys_that_have_no_common_type_are_refused_with_both() {
    let context = Context::new(Device::cpu()).unwrap();
    let rule = JoinRule::new(Inner, Partitioning::hash(["k"], 2));
    for (left, right) in [
        ("Int64", "Utf8"),
        ("List(Int32)", "List(Float64)"),
        ("Timestamp(s)", "Timestamp(ms, \"UTC\")"),
        ("Timestamp(s)", "Duration(s)"),
        ("Decimal128(9, 0)", "Float64"),
        ("Decimal128(9, 1)", "Decimal128(9, 2)"),
    ] {
        let error = Join::new(&context, schema(&[("k", left)]), schema(&[("k", right)]), &rule)
            .unwrap_err();
        let [left, right] = [left, right].map(|name| name.parse::<DataType>().unwrap());
        assert_eq!(
            error.to_string(),
            format!("the key \"k\" of type {left} cannot be joined to \"k\" of type {right}")
        );
    }
    let new = |kind: &str, rule: JoinRule| {
        Join::new(&context, schema(&[("k", kind)]), schema(&[("k", kind)]), &rule).unwrap_err()
    };
    assert!(matches!(
        new("Int8", rule.clone().with_right_on(["k", "k"])),
        Error::KeyCount { left: 1, right: 2 }
    ));
    assert!(matches!(
        new("Int8", JoinRule::new(Inner, Partitioning::by_column("k", 2))),
        Error::NotHashed
    ));
    let error = new("Interval(DayTime)", rule.with_broadcast(Broadcast::Right));
    assert!(error.to_string().contains("cannot be a key"), "{error}");
}

#[test]
fn a_dictionary_key_is_decoded_within_the_limit() {
    let entries =
        Arc::new(StringArray::from_iter_values((0..2).map(|entry| format!("{entry:2000}"))));
    let words = DictionaryArray::new(
        Int8Array::from_iter_values((0..6000).map(|row| i8::from(row == 9))),
        entries.clone(),
    );
    let (sides, rule) = (
        [column(words), column(entries.slice(1, 1))],
        JoinRule::new(Semi, Partitioning::hash([0], 2)),
    );
    for device in devices() {
        let found = on_ranks(
            &device,
            1,
            |options| options.device_limit(4 * MIB),
            |rank| rows_of(fed(rank, &sides, &rule).results(), MIB, None),
        );
        assert_eq!(found, value::rows(&sides[1]));
    }
}

#[test]
fn a_full_join_has_no_dictionary_within_its_keys() {
    let map = |key: DataType| {
        let pair = vec![Field::new("key", key, false), Field::new("value", DataType::Int8, true)];
        DataType::Map(Field::new_struct("entries", pair, false).into(), false)
    };
    let keys = Arc::new(Schema::new(vec![Field::new(
        "k",
        map("Dictionary(Int8, Utf8)".parse().unwrap()),
        true,
    )]));
    let rule = JoinRule::new(Full, Partitioning::hash([0], 1));
    let join = Join::new(&Context::new(Device::cpu()).unwrap(), keys.clone(), keys, &rule).unwrap();
    assert_eq!(*join.results().schema().field(0).data_type(), map(DataType::Utf8));
}
