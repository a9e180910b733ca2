//! Tests joins, group-bys and distincts with many writer threads and little memory.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_ipc::writer::FileWriter;
use gpushuffle::{Context, Partitioning};
use gpushuffle_files::{Aggregate, FileDistinct, FileGroupBy, FileJoin, Format, JoinKind};
use gpushuffle_testing::devices;

#[test]
fn writers_that_work_side_by_side_share_the_limits() {
    const ROWS: i64 = 1_500_000;
    let directory = tempfile::tempdir().unwrap();
    let (input, out) = (directory.path().join("in"), directory.path().join("out"));
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS));
    let batch = RecordBatch::try_from_iter([("k", keys.clone()), ("v", keys)]).unwrap();
    let mut writer =
        FileWriter::try_new(std::fs::File::create(&input).unwrap(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    let rule = || Partitioning::hash(["k"], 5);
    for device in devices() {
        let limits = Context::builder(device).device_limit(128 << 20).host_limit(128 << 20);
        let context = limits.threads(16).build().unwrap();
        let join = FileJoin::new([&input], [&input], &out, JoinKind::Full, rule());
        let group_by = FileGroupBy::new([&input], &out, rule(), [Aggregate::Sum("v".into())]);
        let distinct = FileDistinct::new([&input], &out, rule());
        for report in [
            join.format(Format::Arrow).overwrite(true).run(&context),
            group_by.format(Format::Arrow).overwrite(true).run(&context),
            distinct.format(Format::Arrow).overwrite(true).run(&context),
        ] {
            assert_eq!(report.unwrap().manifest.rows(), ROWS as u64);
        }
    }
}
