//! Every kind of join against a naive oracle.

mod common;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int32Type, Int64Type};
use arrow_array::*;
use arrow_schema::{DataType, Field, Schema};
use common::{
    MIB, Row, assert_same_rows, for_each_piece, on_ranks, rows_of, share, with_keys_from,
};
use gpushuffle::memory::{Allocator, Tier};
use gpushuffle::{Communicator, Context, Device, PartitionId, Partitioning, Table};
use gpushuffle_ops::JoinKind::{self, *};
use gpushuffle_ops::{Aggregate, Broadcast, Error, GroupBy, Join, JoinRule, Side};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::value::{self, Value};
use gpushuffle_testing::{devices, gpu};

const KINDS: [JoinKind; 5] = [Inner, Left, Full, Semi, Anti];

/// The first `keys` columns of both sides are the keys.
fn oracle(sides: &[RecordBatch; 2], keys: usize, kind: JoinKind, nulls_match: bool) -> Vec<Row> {
    let [left, right] = sides.each_ref().map(|side| {
        Vec::from_iter(
            value::keys(side, &Vec::from_iter(0..keys)).into_iter().zip(value::rows(side)),
        )
    });
    let nulls = |side: &RecordBatch| -> Row {
        side.columns()[keys..]
            .iter()
            .map(|column| value::value(&new_null_array(column.data_type(), 1), 0))
            .collect()
    };
    let mut by_key = HashMap::<&Row, (Vec<&Row>, bool)>::new();
    for (key, row) in right.iter().filter(|(key, _)| nulls_match || !key.contains(&Value::Null)) {
        by_key.entry(key).or_default().0.push(row);
    }
    let (mut out, right_nulls, left_nulls) = (Vec::new(), nulls(&sides[1]), nulls(&sides[0]));
    for (key, row) in &left {
        match (by_key.get_mut(key), kind) {
            (Some(_), Semi) | (None, Anti) => out.push(row.clone()),
            (Some((others, is_matched)), Inner | Left | Full) => {
                *is_matched = true;
                out.extend(others.iter().map(|other| [row, &other[keys..]].concat()));
            }
            (None, Left | Full) => out.push([&row[..], &right_nulls].concat()),
            _ => {}
        }
    }
    let unmatched =
        right.iter().filter(|(key, _)| kind == Full && by_key.get(key).is_none_or(|own| !own.1));
    out.extend(unmatched.map(|(_, row)| [&row[..keys], &left_nulls, &row[keys..]].concat()));
    out
}

fn fed(rank: &Communicator, sides: &[RecordBatch; 2], rule: &JoinRule) -> Join {
    let join = Join::across(rank, 0, sides[0].schema(), sides[1].schema(), rule).unwrap();
    let [left, right] = sides.each_ref().map(|side| share(rank, side));
    join.insert_left(&left.slice(0, left.num_rows() / 2)).unwrap();
    join.insert_right(&right).unwrap();
    let rest = left.slice(left.num_rows() / 2, left.num_rows().div_ceil(2));
    // Of another stream.
    let other = Context::builder(rank.context().device().clone()).threads(1).build().unwrap();
    join.insert_left(&Table::from_batch(&other, &rest).unwrap()).unwrap();
    join.finish_inserting().unwrap();
    join
}

fn column(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("k", Arc::new(array) as ArrayRef, true)]).unwrap()
}

#[test]
fn random_tables_match_the_oracle() {
    for (seed, device) in (0..150).flat_map(|seed| devices().into_iter().map(move |d| (seed, d))) {
        let (rng, kind) = (&mut Rng::with_seed(seed), KINDS[seed as usize % 5]);
        let (keys, distinct) =
            (*rng.choice(&[1, 1, 1, 2, 6]).unwrap(), *rng.choice(&[2, 30, 400]).unwrap());
        let key_schema = random::schema(rng, keys, 0);
        let pool = random::batch(rng, &key_schema, distinct);
        let sides = [(); 2].map(|()| {
            let (columns, rows) = (rng.usize(..3), *rng.choice(&[0, 1, 20, 20, 70]).unwrap());
            let payload = random::schema(rng, 0, columns);
            with_keys_from(rng, &pool, &payload, rows)
        });
        let broadcast = match (rng.usize(..4), kind) {
            (0, Inner) => Broadcast::Side(Side::Left),
            (1, Inner | Left | Semi | Anti) => Broadcast::Side(Side::Right),
            _ => Broadcast::Never,
        };
        let (count, nulls_match, max_bytes) =
            (rng.usize(1..6), rng.bool(), *rng.choice(&[2000, MIB]).unwrap());
        let rule = JoinRule::new(kind, Partitioning::hash(0..keys, count));
        let rule = rule.with_nulls_matching(nulls_match).with_broadcast(broadcast);
        let hashed = Vec::from_iter(0..keys);
        let hashed = (broadcast == Broadcast::Never).then_some((&hashed[..], count));
        let found = on_ranks(
            &device,
            rng.usize(1..4),
            |options| options.device_limit(64 * MIB),
            |rank| {
                let join = fed(rank, &sides, &rule);
                // Leaves room for a few rows at a time, so that every way of taking less is reached.
                join.results().set_concurrency(if seed % 3 == 0 { 10_000 } else { 1 });
                rows_of(join.results(), max_bytes, hashed)
            },
        );
        assert_same_rows(
            found,
            oracle(&sides, keys, kind, nulls_match),
            &format!("seed {seed} on {device}"),
        );
    }
}

/// A key, with a string that tells its row.
fn keyed(keys: impl Iterator<Item = Option<i64>>, text_bytes: usize) -> RecordBatch {
    let keys = Int64Array::from_iter(keys);
    let texts =
        StringArray::from_iter_values((0..keys.len()).map(|row| format!("{row:text_bytes$}")));
    RecordBatch::try_from_iter_with_nullable([
        ("k", Arc::new(keys) as ArrayRef, true),
        ("text", Arc::new(texts), false),
    ])
    .unwrap()
}

/// One partition is far over the limit, and two keys are each too large for a piece on one side or both.
#[test]
fn partitions_that_are_too_large_are_split_or_taken_in_pieces() {
    let rng = &mut Rng::with_seed(1);
    let sides = [(0, 5), (1, 2)].map(|(side, few)| {
        let key = |row: i64| match row % 4 {
            0 => None,
            1 => Some(-1 - side),
            _ if row < few * 2 => Some(side - 2),
            _ => Some(rng.i64(..) & 0x3FFF),
        };
        keyed((0..12_000).map(key), 200)
    });
    for (device, kind) in
        devices().into_iter().flat_map(|device| KINDS.map(|kind| (device.clone(), kind)))
    {
        let expected = oracle(&sides, 1, kind, false);
        for broadcast in [Broadcast::Never, Broadcast::Side(Side::Right)]
            .into_iter()
            .take(if kind == Full { 1 } else { 2 })
        {
            let rule = JoinRule::new(kind, Partitioning::hash([0], 1)).with_broadcast(broadcast);
            let found = on_ranks(
                &device,
                1,
                |options| options.device_limit(2 * MIB),
                |rank| {
                    let rows = rows_of(fed(rank, &sides, &rule).results(), usize::MAX, None);
                    assert!(rank.context().usage(Tier::Host).spilled_bytes > 0);
                    rows
                },
            );
            assert_same_rows(
                found,
                expected.clone(),
                &format!("{kind}, {broadcast:?}, on {device}"),
            );
        }
    }
}

/// Each pair of two sides' row numbers must come once.
fn assert_all_pairs_come(device: &Device, rows: usize, limit: usize) {
    let numbers = |name| {
        let columns: [(_, ArrayRef); 2] = [
            ("k", Arc::new(Int64Array::from(vec![7; rows]))),
            (name, Arc::new(Int32Array::from_iter_values(0..rows as i32))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let (sides, rule) =
        (["l", "r"].map(numbers), JoinRule::new(Inner, Partitioning::hash(["k"], 8)));
    on_ranks(
        device,
        1,
        |options| options.device_limit(limit).host_limit(limit),
        |rank| {
            let mut seen = vec![false; rows * rows];
            for_each_piece(fed(rank, &sides, &rule).results(), usize::MAX, |_, batch| {
                let [left, right] =
                    ["l", "r"].map(|name| batch[name].as_primitive::<Int32Type>().values());
                assert!(
                    batch["k"].as_primitive::<Int64Type>().values().iter().all(|&key| key == 7)
                );
                for (&left, &right) in left.iter().zip(right) {
                    assert!(!std::mem::replace(
                        &mut seen[left as usize * rows + right as usize],
                        true
                    ));
                }
            });
            assert!(!seen.contains(&false));
            vec![()]
        },
    );
}

#[test]
fn a_hot_key_gives_its_pairs_in_bounded_pieces() {
    devices().iter().for_each(|device| assert_all_pairs_come(device, 2000, 8 * MIB));
}

#[test]
fn a_hot_key_gives_400_million_pairs_in_256_mib() {
    let Some(gpu) = gpu() else { return };
    [Device::cpu(), gpu].iter().for_each(|device| assert_all_pairs_come(device, 20_000, 256 * MIB));
}

/// More rows than a GPU's cache holds, and on the CPU more than one task's.
#[test]
fn many_distinct_keys_match() {
    for device in devices() {
        let rows = if device.is_cpu() { 100_000 } else { 8_000_000 };
        let side = |step: i64| {
            let [keys, values] = [step, -step].map(|step| {
                Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row * step))) as _
            });
            RecordBatch::try_from_iter([("k", keys), ("v", values)]).unwrap()
        };
        let (sides, rule) = ([2, 3].map(side), JoinRule::new(Inner, Partitioning::hash(["k"], 1)));
        let mut found = on_ranks(
            &device,
            1,
            |options| options,
            |rank| {
                let mut found = Vec::new();
                for_each_piece(fed(rank, &sides, &rule).results(), usize::MAX, |_, batch| {
                    let [keys, left, right] = ["k", "v", "v_right"]
                        .map(|name| batch[name].as_primitive::<Int64Type>().values());
                    assert!(
                        left == right && keys.iter().zip(left).all(|(key, value)| *key == -value)
                    );
                    found.extend(keys.iter().copied());
                });
                found
            },
        );
        found.sort();
        assert!(found.into_iter().eq((0..2 * rows).step_by(6)));
    }
}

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
    let rule = JoinRule::new(Inner, Partitioning::hash(["k"], 3)).with_nulls_matching(true);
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

fn schema(columns: &[(&str, &str)]) -> Arc<Schema> {
    Arc::new(Schema::new(Vec::from_iter(
        columns.iter().map(|(name, kind)| Field::new(*name, kind.parse().unwrap(), false)),
    )))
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
        let rule = JoinRule::new(kind, Partitioning::hash(["id"], 1)).with_right_keys(["key"]);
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
fn a_small_side_is_broadcast_unless_its_rows_are_kept() {
    let (context, keys) = (Context::new(Device::cpu()).unwrap(), schema(&[("k", "Int8")]));
    let new = |rule: JoinRule| {
        Join::new(&context, keys.clone(), keys.clone(), &rule).map(|join| join.broadcast_side())
    };
    let rule = |kind| JoinRule::new(kind, Partitioning::hash(["k"], 2));
    let by_size = |sizes: [usize; 2]| {
        KINDS.map(|kind| new(rule(kind).with_sizes(sizes[0], sizes[1])).unwrap())
    };
    let (left, right) = (Some(Side::Left), Some(Side::Right));
    assert_eq!(by_size([100 * MIB, MIB]), [right, right, None, right, right]);
    assert_eq!(by_size([MIB, 100 * MIB]), [left, None, None, None, None]);
    assert_eq!([by_size([2 * MIB, MIB]), by_size([900 * MIB, 33 * MIB])], [[None; 5]; 2]);
    assert_eq!(
        new(rule(Left).with_broadcast(Broadcast::Side(Side::Left))).unwrap_err().to_string(),
        "the left side of this left join cannot be broadcast, since its rows are kept on their own"
    );
}

#[test]
fn keys_that_have_no_common_type_are_refused_with_both() {
    let context = Context::new(Device::cpu()).unwrap();
    let rule = JoinRule::new(Inner, Partitioning::hash(["k"], 2));
    for (left, right) in [
        ("Int64", "Utf8"),
        ("Int8", "UInt64"),
        ("Int32", "Float64"),
        ("Timestamp(s)", "Timestamp(ms)"),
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
        new("Int8", rule.clone().with_right_keys(["k", "k"])),
        Error::KeyCount { left: 1, right: 2 }
    ));
    assert!(matches!(
        new("Int8", JoinRule::new(Inner, Partitioning::by_column("k", 2))),
        Error::NotHashed
    ));
    let error = new("Interval(DayTime)", rule.with_broadcast(Broadcast::Side(Side::Right)));
    assert!(error.to_string().contains("cannot be a key"), "{error}");
}

#[test]
fn calls_out_of_turn_are_refused_and_change_nothing() {
    let (batch, rule) =
        (keyed((0..9).map(Some), 1), JoinRule::new(Inner, Partitioning::hash(["k"], 2)));
    let found = on_ranks(
        &Device::cpu(),
        2,
        |options| options,
        |rank| {
            let join = Join::across(rank, 0, batch.schema(), batch.schema(), &rule).unwrap();
            let words = |error: Error| error.to_string();
            assert!(
                words(join.insert_left(&batch.project(&[1, 0]).unwrap()).unwrap_err())
                    .contains("does not match the schema")
            );
            assert!(
                words(join.results().extract_any(MIB).unwrap_err())
                    .contains("before inserting has been finished")
            );
            join.insert_left(&batch).and_then(|()| join.insert_right(&batch)).unwrap();
            join.finish_inserting().unwrap();
            assert!(
                words(join.insert_right(&batch).unwrap_err())
                    .contains("inserting has been finished")
            );
            assert!(
                words(
                    join.results().extract_piece(PartitionId(1 - rank.rank().0), MIB).unwrap_err()
                )
                .contains("belongs to rank")
            );
            assert!(
                words(join.results().extract_piece(PartitionId(2), MIB).unwrap_err())
                    .contains("no partition 2")
            );
            rows_of(join.results(), MIB, None)
        },
    );
    assert_eq!(found.len(), 36);
}

#[test]
fn every_rank_hears_of_a_failure_and_the_id_can_be_used_again() {
    let batch = keyed((0..9).map(Some), 1);
    let rule = |kind, key: &str| JoinRule::new(kind, Partitioning::hash([key], 2));
    let found = on_ranks(
        &Device::cpu(),
        2,
        |options| options,
        |rank| {
            for (odd_rule, cancels, words) in [
                (rule(Left, "k"), false, "a join (left"),
                (rule(Inner, "none"), false, "no column \"none\""),
                (rule(Inner, "k"), true, "rank 1 cancelled"),
            ] {
                let own = if rank.rank().0 == 1 { odd_rule } else { rule(Inner, "k") };
                let error =
                    Join::across(rank, 0, batch.schema(), batch.schema(), &own).and_then(|join| {
                        if cancels && rank.rank().0 == 1 {
                            join.results().cancel();
                        }
                        join.insert_left(&batch)?;
                        join.finish_inserting()?;
                        join.results().extract_any(MIB)
                    });
                let error = error.unwrap_err().to_string();
                assert!(error.contains(words), "{error}");
            }
            rows_of(
                fed(rank, &[batch.clone(), batch.clone()], &rule(Inner, "k")).results(),
                MIB,
                None,
            )
        },
    );
    assert_eq!(found.len(), 9);
}

#[test]
fn a_piece_that_finds_no_room_can_be_asked_for_again() {
    let context = Context::builder(Device::cpu()).device_limit(2 * MIB).build().unwrap();
    let batch = keyed((0..300).map(|_| Some(1)), 100);
    let join = Join::new(
        &context,
        batch.schema(),
        batch.schema(),
        &JoinRule::new(Inner, Partitioning::hash([0], 1)),
    )
    .unwrap();
    join.insert_left(&batch).and_then(|()| join.insert_right(&batch)).unwrap();
    join.finish_inserting().unwrap();
    assert!(join.results().extract_any_with(MIB, |_| Err::<(), _>(Error::RowTooLarge)).is_err());
    let (mut kept, mut rows, mut failures) = (Vec::new(), 0, 0);
    while let Some(next) = join.results().extract_any(MIB).transpose() {
        match next {
            Ok((_, piece)) => {
                rows += piece.num_rows();
                kept.push(piece);
            }
            Err(error) => {
                assert!(error.is_out_of_memory() && !kept.is_empty());
                failures += 1;
                kept.clear();
            }
        }
    }
    assert!(rows == 90_000 && failures > 0);
}

/// For `compute-sanitizer`, which sees the edges of an allocation only without a pool.
#[test]
fn small_inputs_reach_every_kernel() {
    let rng = &mut Rng::with_seed(2);
    let fields = |types: &[&str]| {
        let field =
            |(at, name): (usize, &&str)| Field::new(format!("k{at}"), name.parse().unwrap(), true);
        Arc::new(Schema::new(Vec::from_iter(types.iter().enumerate().map(field))))
    };
    let keys = [
        "Utf8",
        "List(Float32)",
        "Dictionary(Int8, Utf8)",
        "Boolean",
        "Decimal128(30, 0)",
        "Int16",
    ];
    let (pool, payload) = (
        random::batch(rng, &fields(&keys), 40),
        fields(&["Int32", "Float64", "Utf8", "List(Boolean)"]),
    );
    let sides = [2100, 30].map(|rows| with_keys_from(rng, &pool, &payload, rows));
    let of = |function: fn(_) -> Aggregate, column: &str| function(column.into());
    let aggregates =
        [of(Aggregate::Sum, "p0"), of(Aggregate::Mean, "p1"), of(Aggregate::Max, "p2")];
    for device in devices() {
        let allocator = if device.is_cpu() { Allocator::Pool } else { Allocator::Cuda };
        let rule = Partitioning::hash(0..keys.len(), 1);
        let found = on_ranks(
            &device,
            1,
            |options| options.allocator(allocator),
            |rank| {
                let group_by =
                    GroupBy::across(rank, 0, sides[0].schema(), &rule, &aggregates).unwrap();
                group_by.insert(&sides[0]).and_then(|()| group_by.finish_inserting()).unwrap();
                let groups = HashSet::<Row>::from_iter(value::keys(&sides[0], &[0, 1, 2, 3, 4, 5]));
                assert_eq!(rows_of(group_by.results(), MIB, None).len(), groups.len());
                rows_of(
                    fed(rank, &sides, &JoinRule::new(Full, rule.clone()).with_nulls_matching(true))
                        .results(),
                    MIB,
                    None,
                )
            },
        );
        assert_same_rows(found, oracle(&sides, keys.len(), Full, true), "a full join");
    }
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

#[test]
fn a_partition_whose_work_found_no_room_says_that_it_is_lost() {
    let context = Context::builder(Device::cpu()).device_limit(2 * MIB).build().unwrap();
    let batch = keyed((0..3000).map(Some), 9);
    let join = Join::new(
        &context,
        batch.schema(),
        batch.schema(),
        &JoinRule::new(Inner, Partitioning::hash([0], 1)),
    )
    .unwrap();
    join.insert_left(&batch)
        .and_then(|()| join.insert_right(&batch))
        .and_then(|()| join.finish_inserting())
        .unwrap();
    let held = Vec::from_iter(std::iter::from_fn(|| context.allocate(16 << 10).ok()));
    let first = join.results().extract_any(MIB).unwrap_err();
    drop(held);
    for error in [first, join.results().extract_any(MIB).unwrap_err()] {
        assert!(
            matches!(error, Error::PartitionLost { .. }) && !error.is_out_of_memory(),
            "{error}"
        );
    }
}
