//! JSON Lines output, and reading it back.

use std::fs;
use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::*;
use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, IntervalUnit, Schema, TimeUnit};
use gpushuffle_testing::oracle;
use gpushuffle_testing::random::{self, Rng};

use crate::support::{Scratch, table};

const WRITE: &str = "shuffle in --round-robin --partitions 1 --format jsonl --out out";

#[test]
fn each_type_is_written_as_the_manual_says() {
    let scratch = Scratch::new();
    let stamps = TimestampMillisecondArray::from(vec![-1, 0]);
    let words = Arc::new(StringArray::from(vec![Some("\"é\n"), None]));
    let decimals = Decimal128Array::from(vec![-5, 100]).with_precision_and_scale(9, 2).unwrap();
    let rows = table([
        ("f", Arc::new(Float32Array::from(vec![f32::NAN, 0.1]))),
        ("g", Arc::new(Float64Array::from(vec![f64::NEG_INFINITY, -0.0]))),
        ("u", Arc::new(UInt64Array::from(vec![Some(u64::MAX), None]))),
        ("d", Arc::new(decimals)),
        ("b", Arc::new(BinaryArray::from_vec(vec![b"\0\xff", b""]))),
        ("t", Arc::new(stamps.clone())),
        ("z", Arc::new(stamps.with_timezone("Europe/Oslo"))),
        ("day", Arc::new(Date32Array::from(vec![0, 19_783]))),
        ("time", Arc::new(Time64MicrosecondArray::from(vec![0, 1]))),
        ("span", Arc::new(DurationSecondArray::from(vec![-3, 4]))),
        ("w", Arc::new(DictionaryArray::<Int8Type>::new(vec![0, 1].into(), words))),
    ]);
    scratch.write_ipc("in", &rows);
    scratch.succeeds(WRITE);
    let expected = concat!(
        r#"{"f":"NaN","g":"-Infinity","u":18446744073709551615,"d":-0.05,"b":"00ff","#,
        r#""t":"1969-12-31T23:59:59.999","z":"1969-12-31T23:59:59.999Z","day":"1970-01-01","#,
        r#""time":"00:00:00","span":-3,"w":"\"é\n"}"#,
        "\n",
        r#"{"f":0.1,"g":-0.0,"u":null,"d":1.00,"b":"","t":"1970-01-01T00:00:00","#,
        r#""z":"1970-01-01T00:00:00Z","day":"2024-03-01","time":"00:00:00.000001","span":4,"w":null}"#,
        "\n",
    );
    assert_eq!(fs::read_to_string(scratch.path("out/part.0.jsonl")).unwrap(), expected);
    assert_eq!(scratch.read_inputs("out").columns()[..10], rows.columns()[..10]);
    let manifest = scratch.json("out/_manifest.json");
    assert_eq!((&manifest["format"], &manifest["format_version"]), (&"jsonl".into(), &2.into()));
    let manifest = scratch.json("all/_manifest.json");
    assert_eq!((manifest.get("arrow_schema"), &manifest["format_version"]), (None, &1.into()));
}

#[test]
fn random_tables_come_back_with_their_types_and_partitions() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(1));
    let item = |data_type| Arc::new(Field::new("item", data_type, true));
    let entry = Field::new_map("m", "e", Field::new("k", Utf8, false), item(Int8), false, true);
    let types = [
        Int16,
        UInt64,
        Boolean,
        Null,
        Utf8View,
        LargeUtf8,
        BinaryView,
        FixedSizeBinary(3),
        Duration(TimeUnit::Nanosecond),
        Timestamp(TimeUnit::Nanosecond, Some("+02:00".into())),
        LargeList(item(List(item(Utf8)))),
        FixedSizeList(item(Int32), 2),
        ListView(item(Binary)),
        Struct(vec![Field::new("a", Int8, false), entry].into()),
    ];
    let field = |(at, data_type): (usize, DataType)| Field::new(format!("c{at}"), data_type, true);
    let schema = Arc::new(Schema::new(Vec::from_iter(types.into_iter().enumerate().map(field))));
    // With 3 rows, some files are empty.
    for (rows, ranks) in [(3, 1), (500, 2)] {
        let input = random::batch(rng, &schema, rows);
        scratch.write_ipc("in", &input);
        let job = "--on c0,c6 --partitions 5 --format jsonl --out out --overwrite";
        scratch.succeeds(&format!("shuffle in {job} --ranks {ranks}"));
        scratch.succeeds("verify out");
        let parts = oracle::partitions(&schema, &[input], &[0, 6], 0, 5);
        for (index, expected) in parts.iter().enumerate() {
            let name = format!("out/part.{index}.jsonl");
            oracle::assert_same(&scratch.read_inputs(&name), expected, &name);
        }
    }
}

#[test]
fn verify_finds_rows_in_the_wrong_file() {
    let scratch = Scratch::new();
    scratch.succeeds("distinct flights.parquet --on dest --partitions 2 --format jsonl --out out");
    scratch.succeeds("verify out");
    let mut manifest = scratch.json("out/_manifest.json");
    manifest["seed"] = 1.into();
    scratch.write_bytes("out/_manifest.json", manifest.to_string());
    scratch.fails("verify out", "of its rows belong in other files");
    manifest["arrow_schema"] = "AAAA".into();
    scratch.write_bytes("out/_manifest.json", manifest.to_string());
    scratch.fails("verify out", "its arrow_schema is missing or damaged");
}

#[test]
fn what_would_not_come_back_is_refused() {
    let scratch = Scratch::new();
    let by_number = Field::new_map(
        "",
        "e",
        Field::new("k", Int8, false),
        Field::new("v", Int8, true),
        false,
        true,
    );
    let nulls = |data_type: DataType| new_null_array(&data_type, 1);
    let decimal = Decimal128Array::from(vec![1000]).with_precision_and_scale(3, 0).unwrap();
    for (column, what) in [
        (nulls(DataType::new_list(Interval(IntervalUnit::DayTime), true)), "an interval"),
        (nulls(by_number.data_type().clone()), "a map whose keys are not strings"),
        (nulls(Struct(vec![Field::new("a", Int8, true); 2].into())), "a struct with two fields"),
        (Arc::new(TimestampSecondArray::from(vec![i64::MAX])), "a year outside 0 to 9999"),
        (Arc::new(Date32Array::from(vec![i32::MIN])), "a year outside 0 to 9999"),
        (Arc::new(Time32SecondArray::from(vec![86_400])), "a time outside the day"),
        (Arc::new(decimal), "a decimal with more digits"),
    ] {
        scratch.write_ipc("in", &table([("v", column)]));
        let message = scratch.fails(WRITE, &format!("JSON Lines cannot hold {what}"));
        assert!(message.contains("\"v\" has: pass --format arrow"), "{message}");
    }
    scratch.fails(&format!("{WRITE} --compression zstd"), "is not compressed");
}
