//! What a job prints, and the count of partitions that it chooses.

use std::sync::Arc;

use arrow_array::Int64Array;

use crate::support::{Scratch, table};

#[test]
fn the_summary_gives_rows_in_and_out_and_the_output() {
    let scratch = Scratch::new();
    let text =
        scratch.succeeds("distinct flights.parquet --on origin --partitions 2 --ranks 2 --out out");
    assert!(text.contains("rows:       27,004 in, 3 out\npartitions: 2\n"), "{text}");
    assert!(text.contains("KiB in 2 files, at out\n"), "{text}");

    scratch.write("one", &table([("k", Arc::new(Int64Array::from(vec![7])))]), 1);
    let text = scratch.succeeds("shuffle one --on k --out single");
    assert!(
        text.contains("partitions: 1, chosen for ") && text.contains(" in 1 file, at"),
        "{text}"
    );
    assert!(scratch.succeeds("verify single").starts_with("ok: 1 row in 1 file matches the"));
    assert!(
        scratch
            .succeeds("shuffle one --on k --partitions 2 --out two")
            .contains("with 1 row, 2.00")
    );
}

#[test]
fn quiet_prints_only_warnings() {
    let scratch = Scratch::new();
    scratch.write_bytes("in/a.jsonl", "{\"k\": 1}");
    let printed = |out: &str| {
        let output =
            scratch.command(&format!("shuffle in --on k -q --out {out}")).output().unwrap();
        assert!(output.status.success() && output.stdout.is_empty());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(printed("first"), "");
    scratch.write_bytes("in/README.md", "About");
    assert_eq!(printed("second"), "skipped:    in/README.md, which is not a data file\n");
}

#[test]
fn the_default_is_a_partition_for_each_128_mebibytes() {
    let counts =
        [0, 128 << 20, (128 << 20) + 1, 5 << 30, u64::MAX].map(gpushuffle_files::partitions_for);
    assert_eq!(counts, [1, 1, 2, 40, 1 << 20]);
    let output = Scratch::new()
        .command("shuffle flights.parquet --by-column day --out out")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("--partitions"));
    assert_eq!(output.status.code(), Some(2));
}
