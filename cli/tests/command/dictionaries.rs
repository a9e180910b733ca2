//! Dictionary columns in jobs from files to files.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, DictionaryArray, Int8Array, Int32Array, RecordBatch, StringArray};
use arrow_ipc::writer::{DictionaryHandling, IpcWriteOptions};
use arrow_schema::{Field, Schema};
use gpushuffle_testing::random::Rng;

use crate::support::{Scratch, back_ends, ipc_stream, table};

fn labels(entries: &[&str], keys: &[i8]) -> RecordBatch {
    let entries = Arc::new(StringArray::from(entries.to_vec()));
    table([("label", Arc::new(DictionaryArray::new(Int8Array::from(keys.to_vec()), entries)))])
}

fn entries(rows: &RecordBatch) -> Vec<&str> {
    rows.column(0).as_any_dictionary().values().as_string::<i32>().iter().flatten().collect()
}

#[test]
fn deltas_replacements_and_empty_files_merge_in_first_seen_order() {
    let scratch = Scratch::new();
    let deltas = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    let stream = [
        labels(&["b", "a"], &[1, 1]),
        labels(&["b", "a", "c"], &[2, 0]),
        labels(&["d", "a"], &[1]),
    ];
    scratch.write_ipc("in/0", &labels(&["first"], &[]));
    scratch.write_bytes("in/1", ipc_stream(&stream, deltas));
    scratch.write_ipc("in/2", &labels(&["last", "b"], &[]));
    let merged = ["first", "b", "a", "c", "d", "last"];
    for (device, ranks) in back_ends().into_iter().flat_map(|device| [(device, 1), (device, 3)]) {
        scratch.succeeds(&format!(
            "shuffle in --round-robin --partitions 6 --format arrow --device {device} --ranks {ranks} --out out --overwrite"
        ));
        scratch.assert_round_robin("out", &labels(&merged, &[2, 2, 3, 1, 2]), 6);
        for part in 0..6 {
            assert_eq!(entries(&scratch.read(format!("out/part.{part}.arrow"))), merged);
        }
    }
}

#[test]
fn parquet_keeps_a_dictionarys_order_and_unused_entries() {
    let (scratch, rng) = (Scratch::new(), &mut Rng::with_seed(1));
    for (count, compression) in [(1, "none"), (3, "snappy"), (700, "zstd"), (70_000, "lz4")] {
        let names = Vec::from_iter((0..count).rev().map(|n| format!("level {n}")));
        let mut key = |row| {
            if row < 2000 { Some(0) } else { rng.bool().then(|| rng.i32(0..count) / 2) }
        };
        let keys = Int32Array::from_iter((0..5000).map(&mut key));
        let rows = table([(
            "label",
            Arc::new(DictionaryArray::new(keys, Arc::new(StringArray::from(names.clone())))),
        )]);
        let ordered = Schema::new(vec![rows.schema().field(0).clone().with_dict_is_ordered(true)]);
        scratch.write_ipc(
            "in",
            &RecordBatch::try_new(ordered.into(), rows.columns().to_vec()).unwrap(),
        );
        let flags = format!("--round-robin --compression {compression} --overwrite");
        scratch.succeeds(&format!("shuffle in {flags} --partitions 1 --out first"));
        scratch.succeeds(&format!("shuffle first {flags} --partitions 2 --out second"));
        scratch.assert_round_robin("second", &rows, 2);
        let found = scratch.read("second/part.1.parquet");
        assert!(
            entries(&found) == names && found.schema().field(0).dict_is_ordered() == Some(true)
        );
    }
}

#[test]
fn a_full_index_type_survives_parquet_and_its_overflow_names_the_column() {
    let scratch = Scratch::new();
    let names = Vec::from_iter((0..128).map(|n| n.to_string()));
    let rows = labels(&Vec::from_iter(names.iter().map(String::as_str)), &[127, 0]);
    scratch.write_ipc("in", &rows);
    scratch.succeeds("shuffle in --on label --partitions 1 --out out");
    scratch.succeeds("verify out");
    assert_eq!(scratch.read_inputs("out"), rows);

    scratch.write_ipc("more", &labels(&["one more"], &[0]));
    scratch.fails("shuffle in more --on label --partitions 1 --out other", r#""label""#);
}

#[test]
fn a_null_entry_is_a_null_key() {
    let scratch = Scratch::new();
    let entries = Arc::new(StringArray::from(vec![None, Some("a")]));
    let column = Arc::new(DictionaryArray::new(Int8Array::from(vec![0, 1, 0]), entries));
    let schema = Schema::new(vec![Field::new("label", column.data_type().clone(), false)]);
    scratch.write_ipc("in", &RecordBatch::try_new(schema.into(), vec![column]).unwrap());
    scratch.succeeds("shuffle in --on label --partitions 4 --format arrow --out out");
    assert!(scratch.succeeds("verify out").contains("3 rows"));
    // A null hashes to the largest value.
    assert_eq!(scratch.read("out/part.3.arrow")["label"].logical_null_count(), 2);
}
