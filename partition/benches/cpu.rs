//! Benchmarks the CPU back end on one thread: hashing by key type, and partitioning by partition
//! count.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray};
use criterion::{Criterion, Throughput};
use gpushuffle_memory::{Context, Device};
use gpushuffle_partition::{Partitioner, Partitioning};
use gpushuffle_testing::random::{self, Rng};

const ROWS: usize = 1 << 20;

fn partitioner(batch: &RecordBatch, keys: Vec<usize>, partitions: usize) -> Partitioner {
    let context = Context::builder(Device::cpu()).threads(1).build().unwrap();
    Partitioner::new(&context, batch.schema(), &Partitioning::hash(keys, partitions)).unwrap()
}

/// One column is named as the key many times over, so that hashing outweighs moving it.
fn hash(criterion: &mut Criterion) {
    const REPEATS: usize = 32;
    let rng = &mut Rng::with_seed(1);
    let columns: [(_, ArrayRef); _] = [
        ("int32", Arc::new(Int32Array::from_iter_values((0..ROWS).map(|_| rng.i32(..))))),
        ("int64", Arc::new(Int64Array::from_iter_values((0..ROWS).map(|_| rng.i64(..))))),
        ("float64", Arc::new(Float64Array::from_iter_values((0..ROWS).map(|_| rng.f64())))),
        (
            "string",
            Arc::new(StringArray::from_iter_values(
                (0..ROWS).map(|_| format!("{:032x}", rng.u128(..))),
            )),
        ),
    ];
    let mut group = criterion.benchmark_group("hash");
    group.throughput(Throughput::Elements((ROWS * REPEATS) as u64)).sample_size(20);
    for (name, column) in columns {
        let batch = RecordBatch::try_from_iter([(name, column)]).unwrap();
        let partitioner = partitioner(&batch, vec![0; REPEATS], 8);
        group.bench_function(name, |bencher| bencher.iter(|| partitioner.pack(&batch).unwrap()));
    }
}

fn partition(criterion: &mut Criterion) {
    let batch = random::pairs(&mut Rng::with_seed(2), 0, ROWS);
    let mut group = criterion.benchmark_group("partition");
    group.throughput(Throughput::Bytes(16 * ROWS as u64));
    for partitions in [8, 64, 512, 4096] {
        let partitioner = partitioner(&batch, vec![0], partitions);
        group.bench_function(format!("pack/{partitions}"), |bencher| {
            bencher.iter(|| partitioner.pack(&batch).unwrap());
        });
        let packed = partitioner.pack(&batch).unwrap();
        let parts = Vec::from_iter(packed.iter().flat_map(|packed| packed.parts(..).unwrap()));
        let groups = Vec::from_iter(parts.chunks(1));
        group.bench_function(format!("unpack/{partitions}"), |bencher| {
            bencher.iter(|| partitioner.unpack_many(&groups).unwrap());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    hash(&mut criterion);
    partition(&mut criterion);
    criterion.final_summary();
}
