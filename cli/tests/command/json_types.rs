//! The types of JSON Lines input, inferred or from `--schema`.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit::*;
use arrow_schema::{Field, Schema};

use crate::json_input::READ;
use crate::support::{Scratch, sorted_integers};

/// Writes a line for each value, as the field `v`.
fn write_values(scratch: &Scratch, values: &[&str]) {
    scratch.write_bytes("in", String::from_iter(values.iter().map(|v| format!("{{\"v\":{v}}}\n"))));
}

fn write_schema<const N: usize>(scratch: &Scratch, columns: [(&str, DataType); N]) {
    let fields = columns.map(|(name, data_type)| Field::new(name, data_type, true));
    scratch.write_ipc("schema", &RecordBatch::new_empty(Arc::new(Schema::new(fields.to_vec()))));
}

/// The first column's values. Timestamps are shown as counts.
fn shown(batch: &RecordBatch) -> String {
    let column = match batch.column(0).data_type() {
        Timestamp(..) => arrow_cast::cast(batch.column(0), &Int64).unwrap(),
        _ => batch.column(0).clone(),
    };
    let values = ArrayFormatter::try_new(&column, &FormatOptions::new().with_null("-")).unwrap();
    Vec::from_iter((0..column.len()).map(|row| values.value(row).to_string())).join(" ")
}

fn map_of(values: DataType) -> DataType {
    let (key, value) = (Field::new("key", Utf8, false), Field::new("value", values, true));
    Field::new_map("", "entries", key, value, false, true).data_type().clone()
}

#[test]
fn inferred_types_hold_every_value_exactly() {
    let scratch = Scratch::new();
    let (largest, long) = ("18446744073709551615", "9".repeat(38));
    for (values, data_type, expected) in [
        (["9007199254740993", "-9223372036854775808"], Int64, None),
        (["1", largest], UInt64, None),
        (["-1", largest], Decimal128(38, 0), None),
        (["1", &long], Decimal128(38, 0), None),
        (["9007199254740992", "0.5"], Float64, Some("9007199254740992.0 0.5")),
        (["NaN", "-Infinity"], Float64, Some("NaN -inf")),
        (["null", "\"2024-03-01\""], Utf8, Some("- 2024-03-01")),
        (["null", "null"], Null, Some("- -")),
        (["[]", "[1,null,2.5]"], DataType::new_list(Float64, true), Some("[] [1.0, -, 2.5]")),
        (["{}", "null"], map_of(Null), Some("{} -")),
    ] {
        write_values(&scratch, &values);
        scratch.succeeds(&format!("shuffle in {READ} --overwrite"));
        let rows = scratch.rows_of("out");
        assert_eq!(rows.column(0).data_type(), &data_type);
        assert_eq!(shown(&rows), expected.map_or(values.join(" "), str::to_owned));
    }
    for (values, cause) in [
        (["0.5", "9007199254740993"], "line 2: field \"v\" is an integer that a float would round"),
        (["1", &format!("1{long}")], "line 2: field \"v\" is an integer of over 38 digits"),
    ] {
        write_values(&scratch, &values);
        scratch.fails(&format!("shuffle in {READ} --overwrite"), cause);
    }
}

#[test]
fn escaped_characters_of_every_plane_are_read_by_both_decoders() {
    let scratch = Scratch::new();
    let text =
        String::from_iter((0..=16).map(|plane| char::from_u32(plane << 16 | 0xbb7).unwrap()));
    let escaped = String::from_iter(text.encode_utf16().map(|unit| format!("\\u{unit:04x}")));
    // An empty object is a map, which only `arrow-json` decodes.
    for other in ["1", "{}"] {
        let value = format!(r#""{escaped}\\ud842\\udfb7""#);
        scratch.write_bytes("in", format!(r#"{{"{escaped}":{value},"other":{other}}}"#));
        let rows = scratch.read_inputs("in");
        assert_eq!(rows.schema().field(0).name(), &text);
        assert_eq!(shown(&rows), format!(r"{text}\ud842\udfb7"));
    }
}

#[test]
fn the_items_of_lists_do_not_count_as_fields() {
    let scratch = Scratch::new();
    let fields = Vec::from_iter((0..5_001).map(|key| format!("\"{key}\":[1]")));
    scratch.write_bytes("in", format!("{{{}}}", fields.join(",")));
    assert_eq!(scratch.read_inputs("in").num_columns(), 5_001);
}

#[test]
fn the_deepest_line_can_be_written_in_every_format() {
    let scratch = Scratch::new();
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        write_values(&scratch, &[&format!("{}1{}", open.repeat(49), close.repeat(49))]);
        for format in ["parquet", "arrow", "jsonl"] {
            scratch.succeeds(&format!("shuffle in {READ} --format {format} --overwrite"));
            scratch.succeeds(
                "shuffle out --round-robin --partitions 1 --format jsonl --out back --overwrite",
            );
            let [before, after] =
                ["in", "back/part.0.jsonl"].map(|name| std::fs::read(scratch.path(name)));
            assert_eq!(before.unwrap(), after.unwrap());
        }
    }
}

#[test]
fn a_schema_takes_the_values_that_fit_it_exactly() {
    let scratch = Scratch::new();
    let zoned = |zone: &str| Timestamp(Millisecond, Some(zone.into()));
    for (data_type, good, expected, bad) in [
        (Int8, &["1.0", "1e2", "\"-7\""][..], "1 100 -7", &["1.5", "128", "\"\"", "true"][..]),
        (Float32, &["0.1", "\"NaN\"", "0e9"], "0.1 NaN 0.0", &["1e39", "1e-50"]),
        (Decimal128(4, 2), &["-0.5", "\"12.340\"", "1e1"], "-0.50 12.34 10.00", &["0.125", "100"]),
        (Utf8, &["1.50", "true", "\"a\""], "1.50 true a", &["{}"]),
        (Binary, &["\"00fF\""], "00ff", &["\"abc\"", "\"AP8=\""]),
        (Date32, &["\"2024-03-01\""], "2024-03-01", &["19783", "\"2024-03-01T12:00:00\""]),
        (
            Time32(Second),
            &["\"01:02:03\""],
            "01:02:03",
            &["\"01:02:03.5\"", "3723", "\"12:00:60\""],
        ),
        (
            zoned("+01:00"),
            &["\"1970-01-01 01:00:00.5\"", "\"1969-12-31T23:59:59.9Z\""],
            "500 -100",
            &["1709294400000", "\"1970-01-01T00:00:00.0001Z\"", "\"2016-12-31T23:59:60Z\""],
        ),
        (
            zoned("Europe/Oslo"),
            &["\"1970-01-01T01:00:01+01:00\""],
            "1000",
            &["\"1970-01-01T01:00:01\""],
        ),
        (map_of(Int8), &["{\"a\":1,\"b\":2}"], "{a: 1, b: 2}", &["[]", "{\"a\":1,\"a\":2}"]),
        (
            map_of(map_of(Int8)),
            &["{\"a\":{\"a\":1}}"],
            "{a: {a: 1}}",
            &["{\"a\":{\"b\":1,\"b\":2}}"],
        ),
        (
            Struct(vec![Field::new("a", Int64, false)].into()),
            &["{\"a\":1}", "null"],
            "{a: 1} -",
            &["{}", "{\"a\":1,\"b\":2}"],
        ),
    ] {
        write_schema(&scratch, [("v", data_type.clone())]);
        write_values(&scratch, good);
        let rows = scratch.read_inputs("in --schema schema");
        assert_eq!((rows.column(0).data_type(), &*shown(&rows)), (&data_type, expected));
        for value in bad {
            write_values(&scratch, &[good[0], value, good[0]]);
            scratch.fails(
                &format!("shuffle in --schema schema {READ} --format arrow"),
                "in: line 2: in field \"v\"",
            );
        }
    }
}

#[test]
fn a_schema_gives_the_columns_of_each_input() {
    let scratch = Scratch::new();
    write_schema(&scratch, [("k", Int16), ("a", Int8), ("b", Int8), ("day", Int32)]);
    scratch.write_bytes("left/day=5/x.jsonl", r#"{"a":2,"k":1}"#);
    scratch.write_bytes("right.jsonl", r#"{"k":1,"b":3}"#);
    let rows = scratch.read_inputs("left --schema schema");
    assert_eq!(sorted_integers(&rows), [[Some(1), Some(2), None, Some(5)]]);

    scratch.succeeds("join left right.jsonl --schema schema --on k --partitions 2 --out joined");
    let rows = scratch.verified_rows("joined");
    assert_eq!(sorted_integers(&rows), [[1, 2, 5, 3].map(Some)]);
    assert_eq!(rows.column(0).data_type(), &Int16);

    scratch.write_bytes("right.jsonl", r#"{"k":1,"new":3}"#);
    let cause = r#"line 1: the schema has no field "new""#;
    scratch.fails(&format!("shuffle right.jsonl --schema schema {READ}"), cause);
    let rows = scratch.read_inputs("right.jsonl --schema schema --columns k");
    assert_eq!(sorted_integers(&rows), [[Some(1)]]);
    scratch.fails(&format!("shuffle flights.parquet --schema schema {READ}"), "no input is JSON");
}
