//! `--partition-by`, which writes Hive directories.

use std::fs;
use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::*;
use gpushuffle_files::Manifest;
use gpushuffle_testing::{oracle, value};

use crate::support::{Scratch, back_ends, integers, table};

fn numbered(key: ArrayRef) -> RecordBatch {
    table([("n", Arc::new(Int64Array::from_iter_values(0..key.len() as i64))), ("k", key)])
}

fn top_names(scratch: &Scratch, out: &str) -> Vec<String> {
    Vec::from_iter(scratch.names(out).into_iter().filter(|name| !name.contains('/')))
}

/// A verified result's rows, with the directories' columns, in the order of their first column.
fn read_back(scratch: &Scratch, out: &str) -> RecordBatch {
    scratch.succeeds(&format!("verify {out}"));
    let rows = scratch.read_inputs(out);
    let (firsts, mut order) = (integers(rows.column(0)), Vec::from_iter(0..rows.num_rows() as u64));
    order.sort_by_key(|&row| firsts[row as usize]);
    oracle::select(&rows, order)
}

#[test]
fn any_string_is_escaped_and_reads_back() {
    let names = [
        (Some("../up"), "k=..%2Fup"),
        (Some(""), "k="),
        (None, "k=__HIVE_DEFAULT_PARTITION__"),
        (Some("__HIVE_DEFAULT_PARTITION__"), "k=%5F_HIVE_DEFAULT_PARTITION__"),
        (Some("a b+c%20=*"), "k=a%20b%2Bc%2520%3D%2A"),
        (Some("é\n\0"), "k=é%0A%00"),
        (Some("007"), "k=007"),
        (Some("7"), "k=7"),
        (Some("null"), "k=null"),
    ];
    let scratch = Scratch::new();
    let rows = numbered(Arc::new(StringArray::from_iter(names.map(|name| name.0))));
    scratch.write("in", &rows, 4);
    for format in ["parquet", "arrow", "jsonl"] {
        scratch.succeeds(&format!(
            "shuffle in --partition-by k --format {format} --overwrite --out out"
        ));
        let mut expected = [&names.map(|name| name.1)[..], &["_manifest.json"]].concat();
        expected.sort_unstable();
        assert_eq!(top_names(&scratch, "out"), expected);
        assert_eq!(read_back(&scratch, "out").columns(), rows.columns(), "{format}");
    }
}

#[test]
fn each_kind_of_column_keeps_its_type_and_its_partitions() {
    let decimals =
        Decimal128Array::from(vec![Some(-5), Some(100), None]).with_precision_and_scale(9, 2);
    let stamps = TimestampNanosecondArray::from(vec![-1, 0, 1_500_000_000]);
    let keys: [ArrayRef; 8] = [
        Arc::new(Int8Array::from(vec![Some(-128), None, Some(0)])),
        Arc::new(UInt64Array::from(vec![u64::MAX, 1, 1])),
        Arc::new(BooleanArray::from(vec![Some(true), Some(false), None])),
        Arc::new(Date32Array::from(vec![-1, 19_783, 0])),
        Arc::new(decimals.unwrap()),
        Arc::new(stamps.clone()),
        Arc::new(stamps.with_timezone("Europe/Oslo")),
        Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("1"), None, Some("2")])),
    ];
    for (key, device) in
        keys.iter().flat_map(|key| back_ends().into_iter().map(move |device| (key, device)))
    {
        let (scratch, rows) = (Scratch::new(), numbered(key.clone()));
        scratch.write_ipc("in", &rows);
        scratch.succeeds(&format!(
            "shuffle in --partition-by k --partitions 5 --device {device} --out out"
        ));
        let found = read_back(&scratch, "out");
        assert_eq!(value::rows(&found), value::rows(&rows), "{}", key.data_type());
        assert!(
            found.column(1).data_type() == key.data_type()
                || key.as_any().is::<DictionaryArray<Int8Type>>()
        );
    }
}

#[test]
fn values_that_no_directory_can_hold_are_refused_and_leave_nothing() {
    let cases: [(ArrayRef, &str); 3] = [
        (Arc::new(Float64Array::from(vec![0.5])), "is Float64"),
        (Arc::new(StringArray::from(vec!["a", &"/".repeat(90)])), "the limit is 255"),
        (Arc::new(Date32Array::from(vec![0, i32::MAX])), "cannot be written as a directory"),
    ];
    for (key, cause) in cases {
        let scratch = Scratch::new();
        scratch.write_ipc("in", &numbered(key));
        scratch.fails("shuffle in --partition-by k --out out", cause);
        assert!(!scratch.path("out").exists(), "{cause}");
    }
}

#[test]
fn many_directories_need_few_open_files_and_little_memory() {
    let scratch = Scratch::new();
    let column =
        |value: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..1_200_000).map(value)));
    let rows =
        table([("n", column(|n| n)), ("a", column(|n| n % 7)), ("b", column(|n| n * n % 101))]);
    scratch.write("in", &rows, 20_000);
    for (ranks, device) in [1, 2]
        .into_iter()
        .flat_map(|ranks| back_ends().into_iter().map(move |device| (ranks, device)))
    {
        let limit = if device == "cpu" { "--host-limit 16MiB" } else { "--device-limit 64MiB" };
        let job = scratch.command(&format!(
            "shuffle in --on n --partitions 2 --partition-by a,b {limit} --ranks {ranks} --device {device} --stats-json stats --overwrite --out out"
        ));
        let mut limited = std::process::Command::new("sh");
        limited.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"]).arg(job.get_program());
        let output = limited.args(job.get_args()).current_dir(scratch.path("")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert!(device != "cpu" || scratch.has_spilled("stats"));
        let files = Manifest::read(scratch.path("out")).unwrap().files;
        assert_eq!(files.len(), 2 * 7 * 51);
        let in_one_file = scratch.read(format!("out/{}", files[0].name));
        assert!(integers(in_one_file.column(0)).is_sorted() && in_one_file.num_columns() == 1);
        assert_eq!(read_back(&scratch, "out").columns(), rows.columns());
    }
}

#[test]
fn every_operation_writes_directories() {
    let scratch = Scratch::new();
    scratch.succeeds("group-by flights.parquet --on origin,day --agg count --partition-by origin --partitions 2 --out days");
    scratch.succeeds("join flights.parquet days --on origin,day --partition-by day --max-file-size 1MB --partitions 2 --out joined");
    scratch.succeeds(
        "distinct joined --on dest,day --partition-by day,origin --partitions 2 --out routes",
    );
    assert_eq!(
        top_names(&scratch, "days"),
        ["_manifest.json", "origin=EWR", "origin=JFK", "origin=LGA"]
    );
    assert_eq!(read_back(&scratch, "joined").num_rows(), 27_004);
    scratch.succeeds("distinct flights.parquet --on dest,day --out plain");
    assert_eq!(read_back(&scratch, "routes").num_rows(), scratch.rows_of("plain").num_rows());
}

#[test]
fn verify_finds_files_that_are_moved_or_added() {
    let scratch = Scratch::new();
    scratch.succeeds("shuffle flights.parquet --partition-by origin --out out");
    fs::create_dir(scratch.path("out/origin=SFO")).unwrap();
    fs::rename(
        scratch.path("out/origin=JFK/part.0.parquet"),
        scratch.path("out/origin=SFO/part.0.parquet"),
    )
    .unwrap();
    let message = scratch.fails("verify out", "origin=JFK/part.0.parquet");
    assert!(message.contains("origin=SFO/part.0.parquet"), "{message}");
}

#[test]
fn an_overwrite_removes_the_earlier_directories_and_nothing_else() {
    let scratch = Scratch::new();
    scratch.succeeds("shuffle flights.parquet --partition-by origin,carrier --out out");
    scratch.write_bytes("out/origin=JFK/notes.txt", "mine");
    scratch.succeeds("shuffle flights.parquet --on tailnum --overwrite --out out");
    assert_eq!(
        scratch.names("out"),
        ["_manifest.json", "origin=JFK", "origin=JFK/notes.txt", "part.0.parquet"]
    );
}

#[test]
fn a_manifest_cannot_name_a_file_outside_its_directory() {
    let scratch = Scratch::new();
    scratch.succeeds("shuffle flights.parquet --partition-by origin --out out");
    scratch.write_bytes("part.0.parquet", "mine");
    let text = fs::read_to_string(scratch.path("out/_manifest.json")).unwrap();
    scratch.write_bytes("out/_manifest.json", text.replace("origin=JFK/", "origin=JFK/../../"));
    scratch.fails("verify out", "_manifest.json");
    _ = scratch.command("shuffle flights.parquet --on day --overwrite --out out").output();
    assert!(scratch.path("part.0.parquet").exists());
}

#[test]
fn verify_finds_directories_that_the_layout_does_not_have() {
    let scratch = Scratch::new();
    scratch.write("out/day=1/old.parquet", &numbered(Arc::new(Int64Array::from(vec![1]))), 1);
    scratch.succeeds("shuffle flights.parquet --on day --overwrite --out out");
    scratch.fails("verify out", "day=1/old.parquet is misplaced");
}

#[test]
fn two_results_must_agree_on_a_directorys_type() {
    let scratch = Scratch::new();
    scratch.write("text", &numbered(Arc::new(StringArray::from(vec!["007"]))), 1);
    scratch.write("number", &numbered(Arc::new(Int64Array::from(vec![9]))), 1);
    scratch.succeeds("shuffle text --partition-by k --out a");
    scratch.succeeds("shuffle number --partition-by k --out b");
    scratch.fails("shuffle a b --on n --out out", "choose a type with --hive-types");
    let rows = scratch.read_inputs("a b --hive-types k:string");
    assert_eq!(rows.column(1).as_ref(), &StringArray::from(vec!["007", "9"]));
}

#[test]
fn an_empty_result_has_only_its_manifest() {
    let scratch = Scratch::new();
    scratch.write("in", &numbered(Arc::new(Int64Array::new_null(0))), 1);
    assert!(
        scratch
            .succeeds("shuffle in --partition-by k --partitions 2 --out out")
            .contains("in 0 files")
    );
    assert!(scratch.succeeds("verify out").starts_with("ok: 0 rows in 0 files"));
}
