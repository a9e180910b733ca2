//! Checks both back ends against partitions that cuDF 26.10.2 and Spark 4.3.0 computed. These
//! answers never change.

use std::io::Cursor;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_ipc::reader::FileReader;

use gpushuffle_memory::Context;
use gpushuffle_partition::{HashFunction, Partitioner, Partitioning};
use gpushuffle_testing::{devices, oracle};

/// The partition of each row of `keys`.
fn partitions(context: &Context, keys: &[ArrayRef], rule: &Partitioning) -> Vec<u32> {
    let rows: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..keys[0].len() as u32));
    let columns = keys.iter().cloned().chain([rows]).map(|column| ("", column));
    let batch = RecordBatch::try_from_iter(columns).unwrap();

    let partitioner = Partitioner::new(context, batch.schema(), rule).unwrap();
    let mut ids = vec![u32::MAX; batch.num_rows()];
    for part in
        partitioner.pack(&batch).unwrap().iter().flat_map(|packed| packed.parts(..).unwrap())
    {
        let found = partitioner.unpack(std::slice::from_ref(&part)).unwrap().to_batch().unwrap();
        for &row in found.column(keys.len()).as_primitive::<UInt32Type>().values() {
            ids[row as usize] = part.partition().0;
        }
    }
    ids
}

#[test]
fn rows_land_where_cudf_and_spark_put_them() {
    let file = Cursor::new(include_bytes!("data/partitions.arrow"));
    let batch = FileReader::try_new(file, None).unwrap().next().unwrap().unwrap();
    for device in devices() {
        let context = Context::new(device).unwrap();
        let mut checked = 0;
        for (field, answers) in batch.schema().fields().iter().zip(batch.columns()) {
            let [hash, names, seed, count] = Vec::from_iter(field.name().split(':'))[..] else {
                continue;
            };
            let (seed, count) = (seed[5..].parse().unwrap(), count[2..].parse().unwrap());
            let at =
                Vec::from_iter(names.split('+').map(|name| batch.schema().index_of(name).unwrap()));
            let (function, by_oracle) = match hash {
                "cudf" => (HashFunction::Cudf, oracle::partition_ids(&batch, &at, seed, count)),
                _ => (HashFunction::Spark, oracle::spark_ids(&batch, &at, seed, count)),
            };
            let rule = Partitioning::hash(0..at.len(), count).with_seed(seed).with_hash(function);
            let found = partitions(&context, batch.project(&at).unwrap().columns(), &rule);
            assert_eq!(
                found,
                answers.as_primitive::<UInt32Type>().values()[..],
                "{}",
                field.name()
            );
            assert!(
                found.iter().map(|&id| id as usize).eq(by_oracle),
                "the oracle on {}",
                field.name()
            );
            checked += 1;
        }
        assert_eq!(checked, 186);
    }
}
