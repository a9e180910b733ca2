//! Inputs that need more than a listing: table formats, Hive values, earlier results, and URLs.

use std::fs;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{RecordBatch, record_batch};
use arrow_schema::DataType;

use crate::support::Scratch;

const TIMESTAMP: &str = "Timestamp(µs, \"UTC\")";

fn one_row(key: i64) -> RecordBatch {
    record_batch!(("k", Int64, [key])).unwrap()
}

fn texts(batch: &RecordBatch, column: &str) -> Vec<String> {
    let cast = arrow_cast::cast(&batch[column], &DataType::Utf8).unwrap();
    let mut all = Vec::from_iter(cast.as_string::<i32>().iter().map(|own| own.unwrap().to_owned()));
    all.sort();
    all
}

#[test]
fn table_formats_are_refused_by_name_unless_their_files_are_named() {
    for (format, marker) in [
        ("Delta Lake", "t/_delta_log/00000000000000000001.json"),
        ("Hudi", "t/.hoodie/hoodie.properties"),
        ("Iceberg", "t/metadata/00001-9c1f.metadata.json"),
    ] {
        let scratch = Scratch::new();
        let folder = if format == "Iceberg" { "t/data/day=1" } else { "t/day=1" };
        scratch.write(&format!("{folder}/a.parquet"), &one_row(1), 10);
        scratch.write_bytes(marker, "{}");
        for input in ["t", folder, "t/**/*.parquet", &format!("{folder}/*"), "?/**/a.parquet"] {
            let message = scratch.fails(&format!("distinct {input} --on k --out out"), format);
            assert!(message.contains("current snapshot"), "{message}");
        }
        scratch.succeeds(&format!("distinct {folder}/a.parquet --on k --out out"));
    }
}

#[test]
fn a_url_is_never_a_local_path() {
    let scratch = Scratch::new();
    for words in [
        "distinct flights.parquet --on dest --out hdfs://bucket/x",
        "distinct flights.parquet --on dest --out hdfs://bucket/x --ranks 2",
        "distinct hdfs://bucket/x --on dest --out out",
        "distinct flights.parquet --on dest --out out --spill-dir hdfs://bucket",
        "distinct flights.parquet --on dest --out out --alloc-log hdfs://bucket",
        "distinct flights.parquet --on dest --out out --stats-json hdfs://bucket/x",
        "verify hdfs://bucket/x",
    ] {
        scratch.fails(words, "scheme hdfs is not supported");
    }
}

#[test]
fn two_spellings_of_a_folder_stay_two_values() {
    let scratch = Scratch::new();
    scratch.write("in/day=2024-03-01/month=03/zip=01234/a.parquet", &one_row(1), 10);
    scratch.write("in/day=2024-03-02/month=04/zip=1234/a.parquet", &one_row(2), 10);
    let types_with = |flags: &str| {
        scratch
            .succeeds(&format!("shuffle in --on day --partitions 3 --out out --overwrite {flags}"));
        let rows = scratch.verified_rows("out");
        assert_eq!(texts(&rows, "day"), ["2024-03-01", "2024-03-02"]);
        (
            ["day", "month", "zip"].map(|name| rows[name].data_type().to_string()),
            texts(&rows, "zip"),
        )
    };
    let (types, zips) = types_with("");
    assert_eq!(
        (types, zips),
        (["Utf8", "Int32", "Utf8"].map(String::from), vec!["01234".into(), "1234".into()])
    );
    assert_eq!(types_with("--hash spark").0, ["Date32", "Int32", "Utf8"]);
    let (types, zips) = types_with("--hive-types day:date,month:string,zip:int64");
    assert_eq!(
        (types, zips),
        (["Date32", "Utf8", "Int64"].map(String::from), vec!["1234".into(); 2])
    );

    let job = "distinct in --on k --out other --hive-types";
    scratch.fails(&format!("{job} zip:int8"), r#"gives "zip" the value "01234""#);
    scratch.fails(&format!("{job} zap:int8"), r#"no input has a directory that gives "zap""#);
    assert_eq!(
        scratch.command(&format!("{job} zip:text")).output().unwrap().status.code(),
        Some(2)
    );
}

#[test]
fn a_folder_can_have_every_type_that_can_be_named() {
    let ten_in_utc = "1709287200000000";
    for (name, text, data_type, stored_as, value) in [
        ("string", "a%2Fb", "Utf8", DataType::Utf8, "a/b"),
        ("bool", "true", "Boolean", DataType::Boolean, "true"),
        ("int8", "-8", "Int8", DataType::Int8, "-8"),
        ("int16", "16", "Int16", DataType::Int16, "16"),
        ("int32", "32", "Int32", DataType::Int32, "32"),
        ("int64", "64", "Int64", DataType::Int64, "64"),
        ("float32", "0.5", "Float32", DataType::Float32, "0.5"),
        ("float64", "1e3", "Float64", DataType::Float64, "1000.0"),
        ("date", "2024-03-01", "Date32", DataType::Date32, "2024-03-01"),
        ("timestamp", "2024-03-01%2010%3A00%3A00", TIMESTAMP, DataType::Int64, ten_in_utc),
        ("timestamp", "2024-03-01T12:00:00+02:00", TIMESTAMP, DataType::Int64, ten_in_utc),
    ] {
        let scratch = Scratch::new();
        scratch.write(&format!("in/at={text}/a.parquet"), &one_row(1), 10);
        scratch.succeeds(&format!("distinct in --on at --out out --hive-types at:{name}"));
        let column = &scratch.rows_of("out")["at"];
        assert_eq!(column.data_type().to_string(), data_type);
        let stored = arrow_cast::cast(column, &stored_as).unwrap();
        assert_eq!(texts(&RecordBatch::try_from_iter([("at", stored)]).unwrap(), "at"), [value]);
    }
}

#[test]
fn sparks_hash_takes_dates_among_timestamps_as_their_midnights() {
    let scratch = Scratch::new();
    scratch.write("in/at=1970-01-01%2000%3A00%3A01/a.parquet", &one_row(1), 10);
    scratch.write("in/at=1970-01-02/a.parquet", &one_row(2), 10);
    scratch.succeeds("shuffle in --on at --hash spark --partitions 1 --out out");
    let column = &scratch.verified_rows("out")["at"];
    assert_eq!(column.data_type().to_string(), TIMESTAMP);
    let micros = column.as_primitive::<TimestampMicrosecondType>().values();
    assert_eq!(micros[..], [1_000_000, 86_400_000_000]);
}

#[test]
fn two_spellings_on_two_sides_of_a_join_do_not_match() {
    let scratch = Scratch::new();
    let join = |left: &str, right: &str| {
        let words = format!("join {left} {right} --on zip --out out --overwrite");
        scratch.succeeds(&words);
        scratch.rows_of("out")
    };
    for folder in ["padded/zip=01234", "bare/zip=1234", "both/zip=01234", "both/zip=1234"] {
        scratch.write(&format!("{folder}/a.parquet"), &one_row(1), 10);
    }
    assert_eq!(join("padded", "bare").num_rows(), 0);
    assert_eq!(texts(&join("both", "bare"), "zip"), ["1234"]);
    assert_eq!(join("padded", "padded")["zip"].data_type().to_string(), "Int32");
}

#[test]
fn a_result_is_read_by_its_manifest() {
    let scratch = Scratch::new();
    scratch.succeeds("shuffle flights.parquet --on dest --partitions 3 --out first");
    scratch.write("first/stray.parquet", &one_row(1), 10);
    assert_eq!(scratch.read_inputs("first").num_rows(), 27_004);

    let job = "distinct first --on dest --out out";
    fs::copy(scratch.path("first/part.0.parquet"), scratch.path("first/part.1.parquet")).unwrap();
    scratch.fails(job, "part.1.parquet: it has");
    fs::remove_file(scratch.path("first/part.1.parquet")).unwrap();
    scratch.fails(job, "part.1.parquet: its directory's manifest lists it");

    scratch.write("theirs/a.parquet", &one_row(1), 10);
    scratch.write_bytes("theirs/_manifest.json", r#"{"files": ["b.parquet"]}"#);
    assert_eq!(scratch.read_inputs("theirs").num_rows(), 1);
}

#[test]
fn a_result_whose_move_was_cut_short_is_refused_as_input_and_its_job_can_be_run_again() {
    const STAGING: &str = "mixed/.gpushuffle-incomplete";
    let scratch = Scratch::new();
    let job = "shuffle flights.parquet --on dest --partitions 2 --out";
    scratch.succeeds(&format!("{job} {STAGING}"));
    fs::rename(scratch.path(STAGING).join("part.0.parquet"), scratch.path("mixed/part.0.parquet"))
        .unwrap();
    for input in ["mixed", "mixed/*.parquet", "mixed/part.0.parquet"] {
        scratch.fails(
            &format!("distinct {input} --on dest --out out"),
            "_manifest.json shows that a job was stopped",
        );
    }
    scratch.succeeds(&format!("{job} mixed"));
    assert_eq!(
        (scratch.verified_rows("mixed").num_rows(), scratch.names("mixed").len()),
        (27_004, 3)
    );
}
