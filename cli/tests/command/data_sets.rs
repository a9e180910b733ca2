//! Finding a data set's files: patterns, hidden files, Hive directories, and very many of them.

use std::fs::File;
use std::process::Command;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int32Array, Int64Array, RecordBatch, StringArray};
use gpushuffle_testing::random::{self, Rng};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::support::{Scratch, table};

fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    table([("n", Arc::new(Int64Array::from_iter_values(values)))])
}

/// File `i` holds the number `i`.
fn with_files(names: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    (0..).zip(names).for_each(|(n, name)| scratch.write(name, &numbers([n]), 1));
    scratch
}

#[test]
fn patterns_match_visible_files_once_and_in_order() {
    let scratch = with_files(&[
        "d/a.pq",
        "d/b.pq",
        "d/s/c.pq",
        "d/s/t/d.pq",
        "d/s/e",
        "d/[ab].pq",
        "x[1]/f.pq",
    ]);
    for hidden in
        ["_SUCCESS", "_metadata", ".a.pq.crc", "a.pq.crc", "_tmp/g.pq", ".h.pq", "s_$folder$"]
    {
        scratch.write_bytes(&format!("d/{hidden}"), "not data");
    }
    std::os::unix::fs::symlink("..", scratch.path("d/s/up")).unwrap();
    for (inputs, expected) in [
        ("d", &[5, 0, 1, 2, 4, 3][..]),
        ("d/**", &[5, 0, 1, 2, 4, 3]),
        ("d/*.pq", &[5, 0, 1]),
        ("d/**/?.pq", &[0, 1, 2, 3]),
        ("d/**/**/d.pq", &[3]),
        ("*/s/[t]", &[3]),
        ("d/[ba].pq", &[0, 1]),
        ("d/[ab].pq", &[5]),
        ("x[1]/*.pq d/a*", &[6, 0]),
    ] {
        let found = scratch.read_inputs(inputs);
        assert_eq!(found["n"].as_primitive::<Int64Type>().values(), expected, "{inputs}");
    }
}

#[test]
fn hive_directories_become_columns() {
    let scratch = with_files(&[
        "env=prod/t/year=2013/_city%3F=New%20York%2FJFK/a",
        "env=prod/t/year=2014/_city%3F=07/a",
        "env=prod/t/year=__HIVE_DEFAULT_PARTITION__/_city%3F=__HIVE_DEFAULT_PARTITION__/a",
    ]);
    let expected = table([
        ("n", Arc::new(Int64Array::from(vec![0, 1, 2]))),
        ("year", Arc::new(Int32Array::from(vec![Some(2013), Some(2014), None]))),
        ("_city?", Arc::new(StringArray::from(vec![Some("New York/JFK"), Some("07"), None]))),
    ]);
    for inputs in [
        "env=prod/t",
        "env=prod/t/*/*/a",
        "env=prod/t/**/a",
        "env=prod/t/year=2013 env=prod/t/year=*[4_]",
    ] {
        assert_eq!(scratch.read_inputs(inputs), expected, "{inputs}");
    }
    assert_eq!(
        scratch.read_inputs("env=prod/t/year=2013/_city%3F=New%20York%2FJFK/a"),
        expected.slice(0, 1)
    );

    scratch.succeeds("shuffle env=prod/t --on year,_city? --partitions 2 --out out");
    scratch.assert_shuffled("out", &[expected], &["year", "_city?"], 0, 2);
    scratch.succeeds("verify out");
}

#[test]
fn a_column_in_the_file_wins_over_its_directory() {
    let scratch = with_files(&["t/n=0/a"]);
    assert_eq!(scratch.read_inputs("t"), numbers([0]));
}

#[test]
fn directories_that_do_not_agree_are_named() {
    let scratch = with_files(&["t/y=1/a", "t/y=2/m=1/a", "u/y=1/y=2/a", "v/y=%FF/a"]);
    for (input, cause) in [
        ("t", r#"t/y=1/a and t/y=2/m=1/a differ in column "m": only the second has it"#),
        ("u", r#"two of its directories give the column "y""#),
        ("v", "not UTF-8"),
    ] {
        scratch.fails(&format!("shuffle {input} --on n --partitions 2 --out out"), cause);
    }
}

#[test]
fn sparks_schema_metadata_is_dropped_when_hive_columns_are_added() {
    const SPARK: &str = "org.apache.spark.sql.parquet.row.metadata";
    let (scratch, rows) = (Scratch::new(), numbers([1]));
    let schema = rows.schema().as_ref().clone().with_metadata([(SPARK, "{}"), ("origin", "test")]);
    for name in ["plain/a", "hive/y=1/a"] {
        scratch.write(name, &rows.clone().with_schema(schema.clone().into()).unwrap(), 1);
    }
    let keys =
        |input| Vec::from_iter(scratch.read_inputs(input).schema().metadata().keys().cloned());
    assert_eq!(keys("plain"), [SPARK, "origin"]);
    assert_eq!(keys("hive"), ["origin"]);
}

#[test]
fn names_may_have_spaces_and_any_script() {
    let scratch = Scratch::new();
    let rows = table([("номер рейса", Arc::new(Int64Array::from_iter_values(0..20)))]);
    scratch.write("my données/城 市=東京/ملف 1", &rows, 7);
    let arguments = ["my données/*/* 1", "--on", "номер рейса,城 市", "--out", "結 果"];
    assert!(
        scratch
            .command("shuffle --partitions 2")
            .args(arguments)
            .output()
            .unwrap()
            .status
            .success()
    );
    let city = Arc::new(StringArray::from(vec!["東京"; 20]));
    let expected = table([("номер рейса", rows.column(0).clone()), ("城 市", city)]);
    scratch.assert_shuffled("結 果", &[expected], &["номер рейса", "城 市"], 0, 2);
}

#[test]
fn every_parquet_codec_is_read() {
    use Compression::*;
    let (scratch, rows) = (Scratch::new(), random::pairs(&mut Rng::with_seed(1), 0, 300));
    let leveled = [GZIP(Default::default()), BROTLI(Default::default()), ZSTD(Default::default())];
    for codec in [UNCOMPRESSED, SNAPPY, LZ4, LZ4_RAW].into_iter().chain(leveled) {
        let properties = WriterProperties::builder().set_compression(codec).build();
        let file = File::create(scratch.path("in")).unwrap();
        let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties)).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
        assert_eq!(scratch.read_inputs("in"), rows, "{codec}");
    }
}

#[test]
fn thousands_of_files_need_few_descriptors() {
    let scratch = Scratch::new();
    for n in 0..2000 {
        match n % 2 {
            0 => scratch.write(&format!("in/{n:04}"), &numbers([n]), 1),
            _ => scratch.write_ipc(&format!("in/{n:04}"), &numbers([n])),
        }
    }
    for words in ["shuffle in --round-robin --partitions 1500 --device cpu --out out", "verify out"]
    {
        let own = scratch.command(words);
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#]).arg(own.get_program());
        let output = shell.args(own.get_args()).current_dir(scratch.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    scratch.assert_round_robin("out", &numbers(0..2000), 1500);
}
