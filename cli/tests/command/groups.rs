//! `gpushuffle group-by` and `gpushuffle distinct`.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, StringArray};
use gpushuffle_testing::{oracle, value};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::{Scratch, back_ends, sorted_integers, table};

fn numbers(values: &[Option<i64>]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

#[test]
fn each_aggregate_has_its_name_and_null_is_a_group() {
    let scratch = Scratch::new();
    let (keys, values) = ([None, Some(1), None, None], [Some(2), None, None, Some(6)]);
    scratch.write("in", &table([("v", numbers(&values)), ("k", numbers(&keys))]), 1);
    for device in back_ends() {
        scratch.succeeds(&format!(
            "group-by in --on k --agg count --agg count:v --agg sum:v --agg min:v --agg max:v \
             --agg mean:v --device {device} --ranks 2 --out out --overwrite"
        ));
        let found = scratch.verified_rows("out");
        let names = Vec::from_iter(found.schema_ref().fields().iter().map(|field| field.name()));
        assert_eq!(names, ["k", "count", "count_v", "sum_v", "min_v", "max_v", "mean_v"]);
        assert!(found["mean_v"].as_any().is::<Float64Array>());
        let of_null = [None, Some(3), Some(2), Some(8), Some(2), Some(6), Some(4)];
        let of_one = [Some(1), Some(1), Some(0), None, None, None, None];
        assert_eq!(sorted_integers(&found), [of_null, of_one]);
    }
}

#[test]
fn columns_that_are_not_used_are_not_read() {
    let scratch = Scratch::new();
    let (keys, text) = (numbers(&[Some(1), Some(1)]), Arc::new(StringArray::from(vec!["a", "b"])));
    scratch.write("in/day=1/a", &table([("other", text), ("k", keys.clone())]), 2);
    scratch.write_ipc("in/day=2/b", &table([("other", keys.clone()), ("k", keys)]));
    let path = scratch.path("in/day=1/a");
    let reader = SerializedFileReader::new(fs::File::open(&path).unwrap()).unwrap();
    let (start, len) = reader.metadata().row_group(0).column(0).byte_range();
    let mut bytes = fs::read(&path).unwrap();
    bytes[start as usize..][..len as usize].fill(0xFF);
    fs::write(path, bytes).unwrap();
    scratch.fails("distinct in/day=1 --on k --out out", "cannot read in/day=1/a");

    scratch.succeeds("group-by in --on k --aggregate sum:day --out out");
    assert_eq!(sorted_integers(&scratch.verified_rows("out")), [[Some(1), Some(6)]]);
    scratch.succeeds("group-by in --on day --agg count --out out --overwrite");
    assert_eq!(
        sorted_integers(&scratch.verified_rows("out")),
        [[1, 2].map(Some), [2, 2].map(Some)]
    );
}

#[test]
fn what_cannot_be_aggregated_is_named() {
    let scratch = Scratch::new();
    for (flags, cause) in [
        ("--agg sum:dest", r#"cannot take the sum of column "dest", which has the type Utf8"#),
        ("--agg max:gone", "arr_delay"),
        ("--agg count --agg count", r#"two columns named "count""#),
    ] {
        scratch.fails(&format!("group-by flights.parquet --on origin {flags} --out out"), cause);
    }
    for (aggregate, cause) in
        [("median:day", r#""median:day" is not an aggregate"#), ("max", "FUNCTION:COLUMN")]
    {
        let words = format!("group-by flights.parquet --on origin --agg {aggregate} --out out");
        let output = scratch.command(&words).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause));
    }
    let large = numbers(&[Some(i64::MAX); 2]);
    scratch.write("in", &table([("k", large.clone()), ("v", large)]), 1);
    for device in back_ends() {
        let words = format!("group-by in --on k --agg sum:v --device {device} --ranks 2 --out out");
        scratch.fails(&words, r#"the sum of column "v" overflows Int64"#);
    }
}

#[test]
fn distinct_keeps_the_first_row_for_any_number_of_ranks() {
    let scratch = Scratch::new();
    let input = scratch.read("flights.parquet");
    scratch.write("in/a", &input.slice(0, 9_000), 2_000);
    scratch.write_ipc("in/b", &input.slice(9_000, input.num_rows() - 9_000));
    let keys = ["tailnum", "origin"].map(|name| input.schema().index_of(name).unwrap());
    let (mut seen, keys) = (HashSet::new(), value::keys(&input, &keys));
    let firsts = (0..).zip(keys).filter_map(|(row, key)| seen.insert(key).then_some(row));
    let mut expected = value::rows(&oracle::select(&input, firsts.collect()));
    expected.sort();
    for device in back_ends() {
        for flags in ["--ranks 1", "--ranks 2 --device-limit 2MiB", "--ranks 3", "--ranks 5"] {
            scratch.succeeds(&format!(
                "distinct in --on tailnum,origin --partitions 4 --device {device} {flags} --out out --overwrite"
            ));
            let found = scratch.verified_rows("out");
            assert_eq!(found.schema().fields(), input.schema().fields());
            let mut rows = value::rows(&found);
            rows.sort();
            assert!(rows == expected, "{device} {flags}");
        }
    }
}
