//! Apache's collections of test files, which are kept outside the project.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{Int32Array, RecordBatch, RecordBatchOptions};
use gpushuffle_testing::test_data;

use crate::support::{Scratch, back_ends, table};

fn assert_round_trips(collection: &str, expected: impl Fn(&Scratch, &Path) -> RecordBatch) {
    let Some(directory) = test_data(collection) else { return };
    let files = Vec::from_iter(fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()));
    assert!(files.len() > 20);
    for (scratch, file) in files.iter().map(|file| (Scratch::new(), file)) {
        let name = file.file_name().unwrap().to_str().unwrap();
        fs::copy(file, scratch.path(name)).unwrap();
        let input = expected(&scratch, name.as_ref());
        let schema = gpushuffle_ops::internal::metadata::for_other_rows(&input.schema());
        let rows = RecordBatchOptions::new().with_row_count(Some(input.num_rows()));
        let input =
            RecordBatch::try_new_with_options(schema, input.columns().to_vec(), &rows).unwrap();
        for device in back_ends() {
            let out = format!("{device}-{name}");
            scratch.succeeds(&format!(
                "shuffle {name} --round-robin --partitions 3 --format arrow --device {device} --out {out}"
            ));
            scratch.assert_round_robin(&out, &input, 3);
            scratch.succeeds(&format!("verify {out}"));
        }
    }
}

#[test]
fn every_file_of_arrow_testing_round_trips() {
    assert_round_trips("arrow-testing", |scratch, name| scratch.read(name));
}

#[test]
fn every_file_of_parquet_testing_round_trips() {
    assert_round_trips("parquet-testing", |scratch, name| {
        if name != "dict-page-offset-zero.parquet" {
            return scratch.read(name);
        }
        // The Parquet crate cannot read it. These are the rows that pyarrow finds.
        let rows = table([("l_partkey", Arc::new(Int32Array::from(vec![1552; 39])))]);
        let metadata = scratch.read_inputs(name.to_str().unwrap()).schema().metadata().clone();
        assert_eq!(metadata["is.date.correct"], "true");
        let schema = rows.schema().as_ref().clone().with_metadata(metadata);
        rows.with_schema(schema.into()).unwrap()
    });
}
