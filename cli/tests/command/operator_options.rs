//! The options of join, group-by and distinct, and keys that are fields of structs, from files to files.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int32Type};
use arrow_array::*;
use arrow_schema::{DataType, Field};
use gpushuffle_testing::oracle;
use gpushuffle_testing::value::values;
use serde_json::json;

use crate::support::{Scratch, integers, sorted_integers, table};

/// Six pages of three sites. The last has no `meta`.
fn pages(scratch: &Scratch) -> RecordBatch {
    let urls: ArrayRef = Arc::new(StringArray::from(vec!["a", "b", "a", "c", "b", "a"]));
    let valid = Some(vec![true, true, true, true, true, false].into());
    let meta =
        StructArray::new(vec![Field::new("url", DataType::Utf8, true)].into(), vec![urls], valid);
    let scores = Int32Array::from(vec![Some(1), None, Some(5), Some(2), Some(3), Some(4)]);
    let rows = Int32Array::from_iter_values(0..6);
    let batch =
        table([("row", Arc::new(rows)), ("meta", Arc::new(meta)), ("score", Arc::new(scores))]);
    scratch.write("pages.parquet", &batch, 2);
    batch
}

fn sorted_column(batch: &RecordBatch, name: &str) -> Vec<i64> {
    let mut numbers = Vec::from_iter(integers(&batch[name]).into_iter().flatten());
    numbers.sort();
    numbers
}

#[test]
fn a_field_of_a_struct_is_a_key_in_every_command() {
    let scratch = Scratch::new();
    let batch = pages(&scratch);
    let run = |words: &str, keys: serde_json::Value, version: u32| {
        scratch.succeeds(&format!("{words} --on meta.url --partitions 5 --out out --overwrite"));
        let manifest = scratch.json("out/_manifest.json");
        assert_eq!(
            (&manifest["keys"], &manifest["format_version"]),
            (&keys, &json!(version)),
            "{words}"
        );
        scratch.verified_rows("out")
    };
    run("shuffle pages.parquet", json!(["meta.url"]), 2);
    let urls = StringArray::from(vec![Some("a"), Some("b"), Some("a"), Some("c"), Some("b"), None]);
    let ids = oracle::partition_ids(&table([("url", Arc::new(urls))]), &[0], 0, 5);
    for (id, expected) in
        oracle::by_ids(&batch.schema(), std::slice::from_ref(&batch), ids, 5).iter().enumerate()
    {
        assert_eq!(
            values(&scratch.read(format!("out/part.{id}.parquet"))["row"]),
            values(&expected["row"])
        );
    }
    assert_eq!(
        sorted_column(&run("distinct pages.parquet", json!(["meta.url"]), 2), "row"),
        [0, 1, 3, 5]
    );
    let groups = run("group-by pages.parquet --agg sum:score", json!(["meta.url"]), 1);
    assert_eq!(sorted_column(&groups, "sum_score"), [2, 3, 4, 6]);
    let join = "join pages.parquet pages.parquet --broadcast never";
    assert_eq!(run(join, json!(["meta.url"]), 2).num_rows(), 9);
    // The unmatched right row has a null on the left, so the result is not partitioned by that.
    assert_eq!(run(&format!("{join} --how outer"), json!(null), 1).num_rows(), 11);
    scratch.fails("distinct pages.parquet --on meta.uri --out other", r#""score", "meta.url""#);
}

#[test]
fn distinct_keeps_the_row_that_is_asked_for_on_any_number_of_ranks() {
    let scratch = Scratch::new();
    pages(&scratch);
    for (flags, expected) in [
        ("--on meta.url --keep last", &[2, 3, 4, 5][..]),
        ("--on meta --keep min:score --ranks 3", &[0, 3, 4, 5]),
        ("--on meta.url --keep max:score --duplicates --ranks 2", &[0, 1]),
        ("pages.parquet", &[0, 1, 2, 3, 4, 5]),
        ("pages.parquet --duplicates --hash spark", &[0, 1, 2, 3, 4, 5]),
    ] {
        scratch.succeeds(&format!(
            "distinct pages.parquet {flags} --partitions 3 --out out --overwrite"
        ));
        assert_eq!(sorted_column(&scratch.verified_rows("out"), "row"), expected, "{flags}");
    }
    assert_eq!(scratch.json("out/_manifest.json")["keys"], json!(["row", "meta", "score"]));
    scratch.fails(
        "distinct pages.parquet --keep max:meta --out other",
        r#"cannot take the max of column "meta""#,
    );
}

#[test]
fn a_group_by_without_keys_writes_one_row() {
    let scratch = Scratch::new();
    let batch = pages(&scratch);
    scratch.write("empty.parquet", &batch.slice(0, 0), 2);
    for (words, expected) in [
        ("pages.parquet --agg count", vec![Some(6)]),
        (
            "pages.parquet --agg n=count-distinct:meta.url --agg last:score --ranks 3",
            vec![Some(3), Some(4)],
        ),
        ("empty.parquet --agg count --agg max:row", vec![Some(0), None]),
    ] {
        scratch.succeeds(&format!("group-by {words} --out out --overwrite"));
        assert_eq!(sorted_integers(&scratch.verified_rows("out")), [expected], "{words}");
        assert_eq!(scratch.names("out"), ["_manifest.json", "part.0.parquet"]);
    }
}

/// Jobs from Parquet to Parquet carry these types in narrower ones, or without their dictionaries.
#[test]
fn lists_and_picked_values_are_written_in_their_own_types() {
    let scratch = Scratch::new();
    let prices = Decimal128Array::from(vec![Some(-150), None, Some(275)])
        .with_precision_and_scale(7, 2)
        .unwrap();
    let long = Vec::from_iter((0..3).map(|row| row.to_string().repeat(100_000)));
    let words = DictionaryArray::<Int32Type>::from_iter(long.iter().map(String::as_str));
    let batch = table([
        ("k", Arc::new(Int8Array::from(vec![1; 3]))),
        ("price", Arc::new(prices)),
        ("view", Arc::new(StringViewArray::from(vec!["a", "b", "c"]))),
        ("large", Arc::new(LargeStringArray::from(vec!["d", "e", "f"]))),
        ("word", Arc::new(words)),
    ]);
    scratch.write("in.parquet", &batch, 3);
    let names = ["price", "view", "large", "word"];
    let aggregates = names.map(|name| format!("--agg list:{name} --agg last:{name}")).join(" ");
    for format in ["parquet", "arrow"] {
        scratch.succeeds(&format!("group-by in.parquet --on k {aggregates} --partitions 1 --format {format} --out {format}"));
        let found = scratch.verified_rows(format);
        for name in names {
            let (items, last) = (
                found[&format!("list_{name}")].as_list::<i32>().value(0),
                &found[&format!("last_{name}")],
            );
            assert_eq!(
                [items.data_type(), last.data_type()],
                [batch[name].data_type(); 2],
                "{format}"
            );
            assert!(
                values(&items) == values(&batch[name]) && values(last) == values(&batch[name])[2..],
                "{name} in {format}"
            );
        }
        assert_eq!(found["last_price"].as_primitive::<Decimal128Type>().value(0), 275);
    }
}

#[test]
fn a_join_can_keep_the_right_side_and_be_bucketed_for_spark() {
    let scratch = Scratch::new();
    let left = table([
        ("k", Arc::new(Float64Array::from_iter_values((0..4000).map(|n| f64::from(n) / 2.0)))),
        ("v", Arc::new(Int8Array::from(vec![1; 4000]))),
    ]);
    let right = table([
        ("k", Arc::new(Int32Array::from(vec![3, -1]))),
        ("v", Arc::new(Int8Array::from(vec![2, 3]))),
    ]);
    scratch.write("left.parquet", &left, 1000);
    scratch.write("right.parquet", &right, 10);
    let join = "join left.parquet right.parquet --on k --partitions 4 --out out --overwrite";
    scratch.succeeds(&format!("{join} --how right --suffix -r"));
    let rows = scratch.verified_rows("out");
    assert_eq!(
        (rows["k"].data_type(), rows.schema().field(2).name()),
        (&DataType::Int32, &"v-r".to_owned())
    );
    assert_eq!(sorted_integers(&rows), [[Some(-1), None, Some(3)], [Some(3), Some(1), Some(2)]]);
    for (flags, scheme) in [("", "none"), ("--hash spark", "spark")] {
        scratch.succeeds(&format!("{join} {flags}"));
        assert_eq!(
            (
                scratch.verified_rows("out").num_rows(),
                &scratch.json("out/_manifest.json")["scheme"]
            ),
            (1, &json!(scheme))
        );
    }
}
