//! Files of one data set whose schemas differ.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch, StructArray, new_null_array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, Schema, TimeUnit};

use crate::support::{Scratch, table};

/// 1, null and 3, or nulls only.
fn column(data_type: &DataType) -> ArrayRef {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(3)]));
    let cast = |from: &ArrayRef, to| arrow_cast::cast(from, to).unwrap();
    match data_type {
        Null => new_null_array(&Null, 3),
        Binary | BinaryView | LargeBinary => cast(&cast(&numbers, &Utf8), data_type),
        Dictionary(_, values) => cast(&column(values), data_type),
        other => cast(&numbers, other),
    }
}

fn dictionary(key: DataType, values: DataType) -> DataType {
    Dictionary(key.into(), values.into())
}

/// A list of structs that have `values`, under the names and in the order of one writer or another.
fn nested(values: ArrayRef, is_other_writer: bool) -> ArrayRef {
    let (rows, mut fields) =
        (values.len(), [("a", values.clone()), ("b", new_null_array(&Int8, values.len()))]);
    fields.rotate_left(is_other_writer.into());
    let structs: ArrayRef = Arc::new(StructArray::from(table(fields)));
    let name = if is_other_writer { "element" } else { "item" };
    let item = Arc::new(Field::new(name, structs.data_type().clone(), true));
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(vec![1; rows]), structs, None))
}

fn concatenated(parts: [ArrayRef; 2]) -> ArrayRef {
    arrow_select::concat::concat(&[&parts[0], &parts[1]]).unwrap()
}

#[test]
fn differences_that_lose_nothing_are_unified_at_any_depth() {
    let scratch = Scratch::new();
    for (a, b, both) in [
        (Int8, Int64, Int64),
        (UInt32, UInt16, UInt32),
        (UInt8, Int8, Int16),
        (Int16, UInt32, Int64),
        (Float64, Float32, Float64),
        (Utf8, LargeUtf8, LargeUtf8),
        (Utf8View, Utf8, Utf8View),
        (LargeBinary, BinaryView, LargeBinary),
        (Null, Utf8, Utf8),
        (Float32, Null, Float32),
        (dictionary(Int8, Utf8), Utf8, Utf8),
        (Null, dictionary(Int8, Utf8), dictionary(Int8, Utf8)),
        (dictionary(Int8, Utf8), dictionary(UInt16, LargeUtf8), dictionary(Int32, LargeUtf8)),
    ] {
        scratch.write_ipc("a", &table([("flat", column(&a)), ("deep", nested(column(&a), false))]));
        scratch.write("b", &table([("deep", nested(column(&b), true)), ("flat", column(&b))]), 2);
        let all = concatenated([a, b].map(|own| arrow_cast::cast(&column(&own), &both).unwrap()));
        let expected = table([("flat", all.clone()), ("deep", nested(all, false))]);
        assert_eq!(scratch.read_inputs("a b"), expected, "{both}");

        scratch.succeeds("shuffle a b --round-robin --partitions 1 --out out --overwrite");
        assert_eq!(scratch.read("out/part.0.parquet"), expected, "{both}");
    }
}

#[test]
fn any_other_difference_names_both_files_and_the_column() {
    let scratch = Scratch::new();
    let stamp = |unit, zone: &str| Timestamp(unit, Some(zone.into()));
    scratch.write_ipc("nulls", &table([("v", column(&Null))]));
    for (a, b) in [
        (Int32, Float64),
        (Int64, UInt64),
        (Utf8, Binary),
        (Decimal128(10, 2), Decimal128(12, 2)),
        (stamp(TimeUnit::Millisecond, "+00:00"), stamp(TimeUnit::Microsecond, "+00:00")),
        (stamp(TimeUnit::Millisecond, "+00:00"), stamp(TimeUnit::Millisecond, "+01:00")),
    ] {
        scratch.write_ipc("a", &table([("v", column(&a))]));
        scratch.write_ipc("b", &table([("v", column(&b))]));
        scratch.fails(
            "shuffle nulls a b --round-robin --partitions 2 --out out",
            &format!(r#"error: a and b differ in column "v": it is {a} in the first and {b} in"#),
        );
    }
    let plain = table([("v", column(&Utf8))]);
    let json = Field::new("v", Utf8, true).with_metadata([("ARROW:extension:name", "arrow.json")]);
    scratch.write_ipc("a", &plain);
    scratch.write_ipc(
        "b",
        &RecordBatch::try_new(Schema::new(vec![json]).into(), plain.columns().to_vec()).unwrap(),
    );
    scratch.fails("shuffle a b --round-robin --partitions 2 --out out", "arrow.json over Utf8");
    scratch.write_ipc("b", &table([("v", column(&Utf8)), ("w", column(&Utf8))]));
    scratch.fails("shuffle a b --round-robin --partitions 2 --out out", r#""w": only the second"#);
}

#[test]
fn a_key_may_differ_only_in_ways_that_keep_its_hash() {
    let scratch = Scratch::new();
    let write = |a: ArrayRef, b: ArrayRef| {
        scratch.write("a", &table([("k", a)]), 2);
        scratch.write_ipc("b", &table([("k", b)]));
    };
    let shuffle = "shuffle a b --on k --partitions 5 --out out";
    for (a, b) in [
        (column(&Int32), column(&Int64)),
        (column(&Float32), column(&Float64)),
        (nested(column(&Int8), false), nested(column(&Int16), false)),
        (nested(column(&Int8), false), nested(column(&Int8), true)),
    ] {
        write(a, b);
        let message = scratch.fails(shuffle, "a key's type decides its partition");
        assert!(message.contains(r#"a and b differ in column "k""#), "{message}");
    }
    write(column(&dictionary(Int8, Utf8)), column(&LargeUtf8));
    scratch.succeeds(shuffle);
    scratch.assert_shuffled("out", &vec![table([("k", column(&LargeUtf8))]); 2], &["k"], 0, 5);
}

#[test]
fn repeated_names_pair_up_in_order_and_nullability_widens() {
    let scratch = Scratch::new();
    let sevens: ArrayRef = Arc::new(Int64Array::from(vec![7; 3]));
    let first = [("x", column(&Int8)), ("x", column(&Utf8)), ("y", sevens.clone())];
    scratch.write("a", &RecordBatch::try_from_iter(first).unwrap(), 3);
    scratch.write(
        "b",
        &table([("y", column(&Int64)), ("x", column(&Int16)), ("x", column(&Utf8))]),
        3,
    );
    let twice = |data_type| concatenated([column(data_type), column(data_type)]);
    let expected = table([
        ("x", twice(&Int16)),
        ("x", twice(&Utf8)),
        ("y", concatenated([sevens, column(&Int64)])),
    ]);
    assert_eq!(scratch.read_inputs("a b"), expected);
    scratch.succeeds("shuffle a b --on y --partitions 2 --out out");
    scratch.assert_shuffled("out", &[expected], &["y"], 0, 2);
}
