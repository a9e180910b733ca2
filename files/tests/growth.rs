//! Tests that a job that spills reads its spill storage in proportion to its rows, and no more.

use std::fs::File;
use std::sync::Arc;

use arrow_ipc::writer::FileWriter;
use gpushuffle::{Context, Device, Partitioning};
use gpushuffle_files::{FileShuffle, Format};
use gpushuffle_testing::faults::CountedReads;
use gpushuffle_testing::random::{self, Rng};

fn reads_for(rows: usize) -> usize {
    let directory = tempfile::tempdir().unwrap();
    let (input, out) = (directory.path().join("in"), directory.path().join("out"));
    let batch = random::pairs(&mut Rng::with_seed(40), 0, rows);
    let mut writer = FileWriter::try_new(File::create(&input).unwrap(), &batch.schema()).unwrap();
    writer.write(&batch).and_then(|()| writer.finish()).unwrap();
    let storage = Arc::new(CountedReads::new(tempfile::tempfile().unwrap()));
    let limits = Context::builder(Device::cpu()).device_limit(2 << 20).host_limit(6 << 20);
    let context = limits.spill_storage(storage.clone()).build().unwrap();
    let job = FileShuffle::new([&input], &out, Partitioning::hash(["key"], 1));
    assert_eq!(job.format(Format::Arrow).run(&context).unwrap().manifest.rows(), rows as u64);
    storage.reads()
}

#[test]
fn one_large_partition_takes_reads_in_proportion_to_its_rows() {
    let [few, many] = [1_000_000, 5_000_000].map(reads_for);
    assert!(few > 0 && many < 10 * few, "{few} and {many}");
}
