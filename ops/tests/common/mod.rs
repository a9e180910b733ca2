//! Ranks that are threads, tables whose keys repeat, and results as plain rows.

use std::sync::Arc;
use std::thread;

use arrow_array::{Array, RecordBatch, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};
use gpushuffle::memory::{ContextBuilder, Tier};
use gpushuffle::{Communicator, Context, Device, PartitionId, Table};
use gpushuffle_ops::Results;
use gpushuffle_testing::oracle;
use gpushuffle_testing::random::{self, Rng};
use gpushuffle_testing::value::{self, Value};

pub const MIB: usize = 1 << 20;

pub type Row = Vec<Value>;

/// Runs `work` as every rank, checks the limits, and joins what the ranks return.
pub fn on_ranks<T: Send>(
    device: &Device,
    size: usize,
    options: impl Fn(ContextBuilder) -> ContextBuilder,
    work: impl Fn(&Communicator) -> Vec<T> + Sync,
) -> Vec<T> {
    // A CPU groups in one pass if it has few threads, and through a shared hash table if many.
    let threads = if size == 1 { 6 } else { 2 };
    let context = |_| {
        options(Context::builder(device.clone()).shared_by(size, size).threads(threads))
            .build()
            .unwrap()
    };
    let contexts = Vec::from_iter((0..size).map(context));
    let run = |rank: Communicator| (work(&rank), rank.barrier().unwrap()).0;
    let all = thread::scope(|scope| {
        let ranks = Communicator::in_process(&contexts).unwrap().into_iter();
        let threads = Vec::from_iter(ranks.map(|rank| scope.spawn(|| run(rank))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    for usage in contexts
        .iter()
        .flat_map(|own| [Tier::Device, Tier::Host, Tier::Disk].map(|tier| own.usage(tier)))
    {
        assert!(usage.limit.is_none_or(|limit| usage.peak_held_bytes <= limit), "{usage:?}");
        assert_eq!(usage.counters.current_bytes, 0);
    }
    all
}

/// This rank's consecutive share of a batch's rows.
pub fn share(rank: &Communicator, batch: &RecordBatch) -> RecordBatch {
    let [start, end] =
        [0, 1].map(|after| batch.num_rows() * (rank.rank().index() + after) / rank.size());
    batch.slice(start, end - start)
}

/// Calls `visit` with every piece, having checked its size and its dictionaries.
pub fn for_each_piece(
    results: &Results,
    max_bytes: usize,
    mut visit: impl FnMut(PartitionId, RecordBatch),
) {
    let empty = results.empty_table::<Table>().unwrap().to_batch().unwrap();
    assert_eq!((empty.schema_ref(), empty.num_rows()), (results.schema(), 0));
    while let Some((id, piece)) = results.extract_any_piece::<Table>(max_bytes).unwrap() {
        assert!(piece.num_rows() == 1 || (piece.num_rows() > 1 && piece.num_bytes() <= max_bytes));
        let batch = piece.to_batch().unwrap();
        for (column, empty) in batch.columns().iter().zip(empty.columns()) {
            if let arrow_schema::DataType::Dictionary(..) = column.data_type() {
                let entries = |array: &dyn Array| {
                    value::values(&arrow_array::make_array(array.to_data().child_data()[0].clone()))
                };
                assert_eq!(entries(column), entries(empty));
            }
        }
        assert_eq!(batch.schema_ref(), results.schema());
        visit(id, batch);
    }
}

/// If `keys` are given, each row must be in their partition of `count`.
pub fn rows_of(results: &Results, max_bytes: usize, keys: Option<(&[usize], usize)>) -> Vec<Row> {
    let mut rows = Vec::new();
    for_each_piece(results, max_bytes, |id, batch| {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        if let Some((keys, count)) = keys {
            assert!(
                oracle::partition_ids(&batch, keys, 0, count).iter().all(|&own| own == id.index())
            );
        }
        rows.extend(value::rows(&batch));
    });
    rows
}

#[track_caller]
pub fn assert_same_rows(mut found: Vec<Row>, mut expected: Vec<Row>, case: &str) {
    found.sort();
    expected.sort();
    let differing = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert_eq!((found.len(), differing), (expected.len(), None), "{case}");
}

/// Random rows of `pool`, followed by random columns of `payload`.
pub fn with_keys_from(
    rng: &mut Rng,
    pool: &RecordBatch,
    payload: &SchemaRef,
    rows: usize,
) -> RecordBatch {
    let keys = oracle::select(pool, (0..rows).map(|_| rng.u64(..pool.num_rows() as u64)).collect());
    let named = |(index, field): (usize, &Arc<arrow_schema::Field>)| {
        Arc::new((**field).clone().with_name(format!("p{index}")))
    };
    let fields = pool
        .schema_ref()
        .fields()
        .iter()
        .cloned()
        .chain(payload.fields().iter().enumerate().map(named));
    let columns = [keys.columns(), random::batch(rng, payload, rows).columns()].concat();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(
        Arc::new(Schema::new(Vec::from_iter(fields))),
        columns,
        &options,
    )
    .unwrap()
}
