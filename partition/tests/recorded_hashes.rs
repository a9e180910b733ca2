//! Both back ends against partitions that cuDF 26.10.2 computed. These answers never change.

use std::io::Cursor;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_ipc::reader::FileReader;
use arrow_schema::DataType;
use gpushuffle_memory::Context;
use gpushuffle_partition::{Partitioner, Partitioning};
use gpushuffle_testing::devices;

/// The partition of each row of `keys`.
fn partitions(context: &Context, keys: &[ArrayRef], seed: u32, count: usize) -> Vec<u32> {
    let rows: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..keys[0].len() as u32));
    let columns = keys.iter().cloned().chain([rows]).map(|column| ("", column));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let rule = Partitioning::hash(0..keys.len(), count).with_seed(seed);
    let partitioner = Partitioner::new(context, batch.schema(), &rule).unwrap();
    let mut ids = vec![u32::MAX; batch.num_rows()];
    for part in
        partitioner.pack_batch(&batch).unwrap().iter().flat_map(|packed| packed.parts(..).unwrap())
    {
        let found = partitioner.unpack(std::slice::from_ref(&part)).unwrap().to_batch().unwrap();
        for &row in found.column(keys.len()).as_primitive::<UInt32Type>().values() {
            ids[row as usize] = part.partition().0;
        }
    }
    ids
}

#[test]
fn rows_land_where_cudf_puts_them() {
    let file = Cursor::new(include_bytes!("data/partitions.arrow"));
    let batch = FileReader::try_new(file, None).unwrap().next().unwrap().unwrap();
    for device in devices() {
        let context = Context::new(device).unwrap();
        let mut checked = 0;
        for (field, answers) in batch.schema().fields().iter().zip(batch.columns()) {
            let ["cudf", keys, seed, count] = Vec::from_iter(field.name().split(':'))[..] else {
                continue;
            };
            let keys = Vec::from_iter(keys.split('+').map(|name| batch[name].clone()));
            let is_flat = |key: &ArrayRef| {
                !key.data_type().is_nested() && !matches!(key.data_type(), DataType::Dictionary(..))
            };
            if !keys.iter().all(is_flat) {
                continue;
            }
            let (seed, count) = (seed[5..].parse().unwrap(), count[2..].parse().unwrap());
            let found = partitions(&context, &keys, seed, count);
            assert_eq!(
                found,
                answers.as_primitive::<UInt32Type>().values()[..],
                "{}",
                field.name()
            );
            checked += 1;
        }
        assert_eq!(checked, 108);
    }
}
