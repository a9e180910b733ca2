//! The flags that choose a row's partition, and what the manifest says of them.

use std::fs;
use std::sync::Arc;

use arrow_array::{Int32Array, UInt8Array};
use gpushuffle_testing::oracle;
use serde_json::{Value, json};

use crate::support::{Scratch, back_ends, table};

/// The manifest without its files.
fn manifest_header(scratch: &Scratch) -> Value {
    let text = fs::read(scratch.path("out/_manifest.json")).unwrap();
    let mut manifest: Value = serde_json::from_slice(&text).unwrap();
    manifest.as_object_mut().unwrap().remove("files").unwrap();
    manifest
}

#[test]
fn round_robin_counts_rows_across_files_and_ranks() {
    let scratch = Scratch::new();
    let rows = scratch.read("flights.parquet").slice(0, 1000);
    scratch.write("a", &rows.slice(0, 601), 97);
    scratch.write_ipc("b", &rows.slice(601, 399));
    for (device, ranks) in back_ends().into_iter().flat_map(|device| [(device, 1), (device, 4)]) {
        scratch.succeeds(&format!(
            "shuffle a b --round-robin --partitions 7 --device {device} --ranks {ranks} --out out --overwrite"
        ));
        scratch.assert_round_robin("out", &rows, 7);
    }
    let expected =
        json!({"format_version": 1, "format": "parquet", "scheme": "round-robin", "start": 0});
    assert_eq!(manifest_header(&scratch), expected);
}

#[test]
fn a_column_gives_the_partition_or_is_refused_with_its_value() {
    let scratch = Scratch::new();
    let ids = |ids: Vec<Option<i32>>| table([("id", Arc::new(Int32Array::from(ids)))]);
    // Its width does not decide the partition, so it may differ.
    scratch.write("a", &table([("id", Arc::new(UInt8Array::from(vec![2, 0])))]), 1);
    scratch.write("b", &ids(vec![Some(2)]), 1);
    scratch.write("far", &ids(vec![Some(0), Some(-17)]), 1);
    scratch.write("null", &ids(vec![None]), 1);
    for device in back_ends() {
        let flags = format!(
            "--by-column id --partitions 3 --format arrow --device {device} --out out --overwrite"
        );
        scratch.succeeds(&format!("shuffle a b {flags}"));
        for (part, expected) in [vec![Some(0)], vec![], vec![Some(2); 2]].into_iter().enumerate() {
            assert_eq!(scratch.read(format!("out/part.{part}.arrow")), ids(expected));
        }
        scratch.fails(&format!("shuffle far {flags}"), "-17");
        scratch.fails(&format!("shuffle null {flags}"), "null");
    }
    let expected =
        json!({"format_version": 1, "format": "arrow", "scheme": "by-column", "column": "id"});
    assert_eq!(manifest_header(&scratch), expected);
}

#[test]
fn the_spark_hash_has_its_own_default_seed() {
    let scratch = Scratch::new();
    let rows = table([("n", Arc::new(Int32Array::from_iter_values(0..200)))]);
    scratch.write("in", &rows, 50);
    for (flag, seed) in [("", 42), ("--seed 0", 0)] {
        scratch.succeeds(&format!(
            "shuffle in --on n --hash spark {flag} --partitions 5 --out out --overwrite"
        ));
        let expected = json!({"format_version": 1, "format": "parquet", "scheme": "spark", "seed": seed, "keys": ["n"]});
        assert_eq!(manifest_header(&scratch), expected);
        // On whole words, Spark's Murmur3 is the standard one.
        let hash = |n: u64| murmur3::murmur3_32(&mut &(n as i32).to_le_bytes()[..], seed).unwrap();
        for part in 0..5 {
            let own = (0..200).filter(|&n| (hash(n) as i32).rem_euclid(5) == part).collect();
            assert_eq!(
                scratch.read(format!("out/part.{part}.parquet")),
                oracle::select(&rows, own)
            );
        }
    }
}

#[test]
fn exactly_one_scheme_is_taken() {
    let scratch = Scratch::new();
    for flags in [
        "",
        "--on dest --round-robin",
        "--on dest --by-column day",
        "--round-robin --by-column day",
        "--round-robin --seed 1",
        "--by-column day --hash spark",
    ] {
        let words = format!("shuffle flights.parquet --partitions 2 --out out {flags}");
        assert_eq!(scratch.command(&words).output().unwrap().status.code(), Some(2), "{flags}");
    }
}
