//! `--union-by-name`, `--columns`, and files beside the data.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::{Field, Schema};

use crate::support::{FLIGHTS, Scratch, sorted_integers, table};

const READ: &str = "--round-robin --partitions 1 --out out";

fn numbers<const N: usize>(values: [Option<i64>; N]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

/// Lists of one struct each.
fn nested(fields: RecordBatch) -> ArrayRef {
    let (offsets, structs) =
        (OffsetBuffer::from_repeated_length(1, fields.num_rows()), StructArray::from(fields));
    let item = Arc::new(Field::new_list_field(structs.data_type().clone(), true));
    Arc::new(ListArray::new(item, offsets, Arc::new(structs), None))
}

fn names(batch: &RecordBatch) -> Vec<&str> {
    batch.schema_ref().fields().iter().map(|field| &**field.name()).collect()
}

#[test]
fn later_files_may_add_fields_and_widen_types() {
    let scratch = Scratch::new();
    let required = |columns: Vec<(&str, ArrayRef)>| RecordBatch::try_from_iter(columns).unwrap();
    let old = required(vec![
        ("k", numbers([Some(1 << 60)])),
        ("gone", Arc::new(StringArray::from(vec!["a"]))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![2]))),
        ("deep", nested(required(vec![("x", numbers([Some(3)]))]))),
    ]);
    let new = required(vec![
        ("added", numbers([Some(4)])),
        ("deep", nested(required(vec![("y", numbers([Some(5)]))]))),
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![6]))),
        ("k", Arc::new(Float32Array::from(vec![0.5]))),
    ]);
    let deep = table([("x", numbers([Some(3), None])), ("y", numbers([None, Some(5)]))]);
    let expected = required(vec![
        ("k", Arc::new(Float64Array::from(vec![(1_u64 << 60) as f64, 0.5]))),
        ("gone", Arc::new(StringArray::from(vec![Some("a"), None]))),
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![2000, 6]))),
        ("deep", nested(deep)),
        ("added", numbers([None, Some(4)])),
    ]);
    scratch.write("old", &old, 1);
    scratch.write("new", &new, 1);
    scratch.write_ipc("old.arrow", &old);
    for inputs in ["old new", "old.arrow new --ranks 2"] {
        let job = format!("shuffle {inputs} --on k --partitions 5 --out out --overwrite");
        if !inputs.contains("ranks") {
            scratch.fails(&job, "pass --union-by-name");
        }
        scratch.succeeds(&format!("{job} --union-by-name"));
        scratch.assert_shuffled("out", std::slice::from_ref(&expected), &["k"], 0, 5);
        scratch.succeeds("verify out");
    }
}

#[test]
fn a_value_that_widening_would_change_is_an_error() {
    let scratch = Scratch::new();
    let half = || Arc::new(Float64Array::from(vec![0.5]));
    let cases: [(ArrayRef, ArrayRef, &str); 5] = [
        (numbers([Some((1 << 53) + 1)]), half(), "9007199254740993"),
        (numbers([Some(i64::MAX)]), half(), "9223372036854775807"),
        (Arc::new(UInt64Array::from(vec![u64::MAX])), half(), "18446744073709551615"),
        (
            Arc::new(TimestampMillisecondArray::from(vec![253_402_214_400_000])),
            Arc::new(TimestampNanosecondArray::from(vec![1])),
            "253402214400000",
        ),
        (
            Arc::new(DurationSecondArray::from(vec![i64::MAX / 2])),
            Arc::new(DurationMillisecondArray::from(vec![1])),
            "4611686018427387903",
        ),
    ];
    for (narrow, wide, value) in cases {
        scratch.write("a", &table([("v", nested(table([("x", narrow)])))]), 1);
        scratch.write("b", &table([("v", nested(table([("x", wide)])))]), 1);
        let cause = format!("cannot hold the value {value}");
        let message = scratch.fails(&format!("shuffle b a --union-by-name {READ}"), &cause);
        assert!(message.contains(r#"cannot read a: in column "v""#), "{message}");
    }
}

#[test]
fn lists_and_large_lists_agree_even_as_keys() {
    let scratch = Scratch::new();
    let rows = [Some(vec![Some(1), None]), None, Some(vec![]), Some(vec![Some(2)])];
    let small =
        table([("k", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(rows.clone())))]);
    let large =
        table([("k", Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>(rows)))]);
    scratch.write("a", &small, 3);
    scratch.write("b", &large, 3);
    scratch.write_ipc("c", &small);
    scratch.succeeds("shuffle a b c --on k --partitions 5 --out out --stats-json stats");
    scratch.assert_shuffled("out", &vec![large; 3], &["k"], 0, 5);
    assert_eq!(scratch.json("stats")["ranks"][0]["parquet"]["fallbacks"], serde_json::json!([]));
    // The lists alone go to the same partitions.
    scratch.succeeds("shuffle a a c --on k --partitions 5 --out alone");
    let rows = |out: &str| {
        gpushuffle_files::Manifest::read(scratch.path(out))
            .unwrap()
            .files
            .into_iter()
            .map(|file| file.rows)
    };
    assert!(rows("out").eq(rows("alone")));
}

#[test]
fn every_command_takes_both_options() {
    let scratch = Scratch::new();
    let (one, two) = (numbers([Some(1)]), numbers([Some(2)]));
    scratch.write("in/a", &table([("k", one.clone()), ("bad", one.clone())]), 1);
    let text = Arc::new(StringArray::from(vec!["x"]));
    scratch.write_ipc("in/b", &table([("bad", text), ("v", two), ("k", one)]));
    scratch.write_bytes("in/c.jsonl", r#"{"v":3,"bad":[]}"#);
    scratch.write_bytes("right.jsonl", r#"{"w":7,"other":8,"k":1}"#);
    let job = "--on k --partitions 2 --union-by-name --out out --overwrite";
    let run = |words: &str| {
        scratch.succeeds(&format!("{words} {job}"));
        let rows = scratch.verified_rows("out");
        format!("{:?} {:?}", names(&rows), sorted_integers(&rows)).replace("Some", "")
    };
    assert_eq!(
        run("shuffle in --columns v,k"),
        r#"["v", "k"] [[None, (1)], [(2), (1)], [(3), None]]"#
    );
    assert_eq!(run("distinct in --columns v,k"), r#"["v", "k"] [[None, (1)], [(3), None]]"#);
    assert_eq!(run("group-by in --agg sum:v"), r#"["k", "sum_v"] [[None, (3)], [(1), (2)]]"#);
    assert_eq!(
        run("join in right.jsonl --columns w,v,k"),
        r#"["v", "k", "w"] [[None, (1), (7)], [(2), (1), (7)]]"#
    );
    for (words, cause) in [
        ("shuffle in", "leave it out with --columns"),
        ("shuffle in --columns k,x", r#"no column "x": the columns are "k", "bad", "v""#),
        ("shuffle in --columns k,k", r#"--columns names "k" twice"#),
        ("shuffle in --columns v", r#"the job uses "k": add it to --columns"#),
        ("distinct in --columns v", r#"the job uses "k""#),
        ("group-by in --agg sum:v --columns k", r#"the job uses "v""#),
        ("join in right.jsonl --columns v,w", r#"the job uses "k""#),
    ] {
        scratch.fails(&format!("{words} {job}"), cause);
    }
}

#[test]
fn chosen_columns_drop_copies_of_the_old_schema() {
    let scratch = Scratch::new();
    let spark = "org.apache.spark.sql.parquet.row.metadata";
    let rows = table([("a", numbers([Some(1)])), ("b", numbers([Some(2)]))]);
    let schema = Schema::clone(&rows.schema()).with_metadata([(spark, "{}")]);
    scratch.write("in", &rows.with_schema(schema.into()).unwrap(), 1);
    for (columns, is_kept) in [("a,b", true), ("a", false), ("b,a", false)] {
        scratch.succeeds(&format!("shuffle in --columns {columns} {READ} --overwrite"));
        let rows = scratch.verified_rows("out");
        assert_eq!(names(&rows).join(","), columns);
        assert_eq!(rows.schema().metadata().contains_key(spark), is_kept, "{columns}");
    }
}

#[test]
fn documents_are_skipped_with_a_note_and_nothing_else_is() {
    let scratch = Scratch::new();
    scratch.write_bytes("in/year=1/a.parquet", FLIGHTS);
    scratch.write_bytes("in/year=2/data.md", FLIGHTS);
    scratch.write_bytes("in/README.md", "# Flights\n");
    scratch.write_bytes("in/LICENSE", "");
    let job = format!("shuffle in --columns dest {READ} --overwrite");
    let summary = scratch.succeeds(&format!("{job} --stats-json stats"));
    assert!(summary.contains("skipped:    in/README.md, which is not a data file"), "{summary}");
    assert_eq!(scratch.json("stats")["skipped"], serde_json::json!(["in/LICENSE", "in/README.md"]));
    assert_eq!(scratch.rows_of("out").num_rows(), 2 * 27_004);
    for (name, bytes) in [
        ("in/b.parquet", &FLIGHTS[..1000]),
        ("in/b.parquet", b""),
        ("in/b.arrow", b"\n"),
        ("in/b.jsonl", b""),
        ("in/b.csv", b"a,b\n"),
        ("in/b.txt", b"1\n"),
        ("in/readme.parquet", b"# Flights\n"),
        ("in/000000_0", b"ORC"),
    ] {
        scratch.write_bytes(name, bytes);
        scratch.fails(&job, name);
        std::fs::remove_file(scratch.path(name)).unwrap();
    }
    scratch.fails(&format!("shuffle in/README.md {READ}"), "README.md is not a Parquet file");
}
