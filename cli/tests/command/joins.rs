//! `gpushuffle join`.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, UInt8Array};
use arrow_schema::DataType::{Dictionary, Int8, Int64, Utf8};
use gpushuffle_files::{Manifest, StoredScheme};
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::value;

use crate::support::{Scratch, back_ends, integers, sorted_integers, table};

fn numbers<const N: usize>(values: [impl Into<Option<i64>>; N]) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values.map(Into::into)))
}

fn names(batch: &RecordBatch) -> Vec<&str> {
    batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
}

#[test]
fn keys_are_widened_before_they_are_hashed() {
    let scratch = Scratch::new();
    scratch.write("left", &table([("k", numbers([1, 1, 3]))]), 1);
    let right = [("k", Arc::new(UInt8Array::from(vec![1])) as _), ("v", numbers([7]))];
    scratch.write("right", &table(right), 1);
    for device in back_ends() {
        for ranks in [1, 3] {
            scratch.succeeds(&format!(
                "join left right --on k --how full --device {device} --ranks {ranks} --out out --overwrite"
            ));
            let found = scratch.verified_rows("out");
            assert_eq!(found["k"].data_type(), &Int64);
            let expected = [[Some(1), Some(7)], [Some(1), Some(7)], [Some(3), None]];
            assert_eq!(sorted_integers(&found), expected);
        }
    }
}

#[test]
fn one_key_on_every_row_comes_out_in_pieces_within_the_limits() {
    let scratch = Scratch::new();
    for device in back_ends() {
        let is_quick = device == "cuda" && !cfg!(debug_assertions);
        let (rows, limit) = if is_quick { (20_000, 256 << 20) } else { (1_200, 12 << 20) };
        let side = table([
            ("k", Arc::new(Int64Array::from_value(5, rows)) as _),
            ("n", Arc::new(Int32Array::from_iter_values(0..rows as i32)) as _),
        ]);
        scratch.write("side", &side, rows);
        scratch.succeeds(&format!(
            "join side side --on k --partitions 2 --device {device} --device-limit {limit} \
             --host-limit {limit} --out out --overwrite --stats-json stats"
        ));
        assert_eq!(Manifest::read(scratch.path("out")).unwrap().rows(), (rows * rows) as u64);
        assert!(rows * rows * 16 > limit);
        for tier in ["device", "host"] {
            let peak = &scratch.json("stats")["ranks"][0]["tiers"][tier]["peak_held_bytes"];
            assert!(peak.as_u64().unwrap() <= limit as u64);
        }
        scratch.succeeds(&format!(
            "group-by out --on n --agg count --agg sum:n_right --device {device} --partitions 1 --out sums --overwrite"
        ));
        let rows = rows as i64;
        let expected = (0..rows).map(|n| [n, rows, rows * (rows - 1) / 2].map(Some));
        assert_eq!(sorted_integers(&scratch.rows_of("sums")), Vec::from_iter(expected));
    }
}

#[test]
fn sides_are_directories_or_patterns_with_their_own_key_names() {
    let scratch = Scratch::new();
    let left = |id, v| table([("id", id), ("v", v)]);
    scratch.write("left/day=1/a", &left(numbers([Some(1), None]), numbers([10, 11])), 1);
    scratch.write_ipc("left/day=2/a", &left(Arc::new(Int32Array::from(vec![2])), numbers([12])));
    scratch.write("right.0", &table([("v", numbers([20])), ("key", numbers([2]))]), 1);
    scratch.write("right.1", &table([("v", numbers([21])), ("key", numbers([None]))]), 1);
    let (pair, nulls) = ([2, 12, 2, 20].map(Some), [None, Some(11), Some(1), Some(21)]);
    for device in back_ends() {
        for (broadcast, ranks) in [("never", 1), ("left", 3), ("right", 2)] {
            let join = format!(
                "join left right.* --on id --right-on key --broadcast {broadcast} --partitions 3 \
                 --device {device} --ranks {ranks} --out out --overwrite"
            );
            scratch.succeeds(&join);
            let found = scratch.verified_rows("out");
            assert_eq!(names(&found), ["id", "v", "day", "v_right"]);
            assert_eq!(sorted_integers(&found), [pair]);
            let hashed = StoredScheme::Cudf { seed: 0, keys: vec!["id".into()] };
            let scheme = if broadcast == "never" { hashed } else { StoredScheme::None };
            assert_eq!(Manifest::read(scratch.path("out")).unwrap().scheme, scheme);

            scratch.succeeds(&format!("{join} --nulls-match"));
            assert_eq!(sorted_integers(&scratch.verified_rows("out")), [nulls, pair]);
        }
    }
}

#[test]
fn dictionaries_come_through_even_to_an_empty_file() {
    let scratch = Scratch::new();
    let words = |words: &[&str]| {
        let plain = StringArray::from(words.to_vec());
        arrow_cast::cast(&plain, &Dictionary(Int8.into(), Utf8.into())).unwrap()
    };
    scratch.write_ipc("left", &table([("k", numbers([1, 2])), ("a", words(&["x", "y"]))]));
    scratch.write_ipc("right", &table([("k", numbers([2, 3])), ("b", words(&["p", "q"]))]));
    for device in back_ends() {
        for (flags, rows) in [("--how full --ranks 3", 3), ("--broadcast right --ranks 1", 1)] {
            scratch.succeeds(&format!(
                "join left right --on k {flags} --partitions 5 --device {device} --format arrow --out out --overwrite"
            ));
            assert_eq!(scratch.verified_rows("out").num_rows(), rows);
            for part in (0..5).map(|id| scratch.read(format!("out/part.{id}.arrow"))) {
                for (name, all) in [("a", ["x", "y"]), ("b", ["p", "q"])] {
                    let found = arrow_array::cast::AsArray::as_any_dictionary(&part[name]).values();
                    assert_eq!(value::values(found), value::values(&words(&all)));
                }
            }
        }
    }
}

#[test]
fn the_least_host_limit_that_a_refusal_names_works_for_each_operation() {
    let scratch = Scratch::new();
    scratch.write("in", &random::pairs(&mut Rng::with_seed(1), 0, 400_000), 20_000);
    for device in back_ends() {
        for operation in ["join in in", "group-by in --agg max:value", "distinct in"] {
            let words = format!(
                "{operation} --on key --partitions 3 --device {device} --device-limit 4MiB \
                 --format arrow --out out --overwrite"
            );
            let refusal = scratch.fails(&format!("{words} --host-limit 1kb"), "host limit");
            let least = refusal.split_once("the least that works is ").unwrap().1;
            scratch.succeeds(&format!("{words} --host-limit {least} --stats-json stats"));
            let tiers = &scratch.json("stats")["ranks"][0]["tiers"];
            assert!(tiers["host"]["peak_held_bytes"].as_u64() <= tiers["host"]["limit"].as_u64());
            assert!(tiers["disk"]["spilled_bytes"].as_u64() > Some(0), "{operation}");
            let mut values = integers(scratch.rows_of("out").columns().last().unwrap());
            values.sort();
            assert!(values.into_iter().eq((0..400_000).map(Some)), "{operation}");
        }
    }
}

#[test]
fn what_cannot_be_joined_is_refused_before_any_work() {
    let scratch = Scratch::new();
    let seconds = arrow_schema::DataType::Timestamp(arrow_schema::TimeUnit::Second, None);
    let when = arrow_cast::cast(&numbers([1]), &seconds).unwrap();
    scratch.write_ipc("in/right", &table([("dest", numbers([1])), ("when", when)]));
    for (flags, cause) in [
        ("--on dest", r#"Utf8 cannot be joined to "dest" of type Int64"#),
        ("--on dest --ranks 2", r#"Utf8 cannot be joined to "dest" of type Int64"#),
        ("--on day", r#""day""#),
        ("--on day,month --right-on dest", "2 key columns, and the right side 1"),
        ("--on day --right-on dest", r#"column "when" has: pass --format arrow"#),
        ("--on day --right-on dest --how semi --broadcast left", "cannot be broadcast"),
        ("--on day --right-on dest --how semi --partitions 0", "partition"),
    ] {
        scratch.fails(&format!("join flights.parquet in/right {flags} --out out"), cause);
    }
    let semi = "join flights.parquet in/right --on day --right-on dest --how semi";
    scratch.fails(&format!("{semi} --out in --overwrite"), "holds the input in/right");
}
