//! Checks that a key which is a field of a struct hashes as a column of its values would.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::{Field, Schema};
use gpushuffle_memory::Context;
use gpushuffle_partition::{HashFunction, Partitioner, Partitioning};
use gpushuffle_testing::random::{self, Kinds, Rng};
use gpushuffle_testing::{devices, oracle};

/// The field of a struct, which is null wherever the struct is.
fn field_of(parent: &ArrayRef, name: &str) -> ArrayRef {
    let rows = UInt32Array::from_iter(
        (0..parent.len()).map(|row| parent.is_valid(row).then_some(row as u32)),
    );
    arrow_select::take::take(parent.as_struct().column_by_name(name).unwrap(), &rows, None).unwrap()
}

#[test]
fn a_field_of_any_type_goes_where_a_column_would() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let (function, kinds) =
            [(HashFunction::Cudf, Kinds::CudfKeys), (HashFunction::Spark, Kinds::SparkKeys)]
                [seed as usize % 2];
        let key = random::schema_of(rng, kinds, 1, 0).field(0).clone().with_name("key");
        if key.data_type().to_string().contains("RunEndEncoded") {
            // arrow-rs cannot take a null from runs.
            continue;
        }
        let sibling = random::schema(rng, 0, 1).field(0).clone();
        let inner = Field::new_struct("inner", vec![sibling, key], rng.bool());
        let plain = random::schema_of(rng, kinds, 1, 0).field(0).clone();
        let schema =
            Arc::new(Schema::new(vec![Field::new_struct("outer", vec![inner], rng.bool()), plain]));
        let batch = random::batch(rng, &schema, 300);

        let key = field_of(&field_of(batch.column(0), "inner"), "key");
        let flat =
            RecordBatch::try_from_iter([("key", key), ("c0", batch.column(1).clone())]).unwrap();
        let ids_of =
            if function == HashFunction::Spark { oracle::spark_ids } else { oracle::partition_ids };
        let expected = oracle::by_ids(
            &schema,
            std::slice::from_ref(&batch),
            ids_of(&flat, &[0, 1, 0], 9, 5),
            5,
        );

        let rule = Partitioning::hash(["outer.inner.key", "c0", "outer.inner.key"], 5)
            .with_hash(function)
            .with_seed(9);
        for device in devices() {
            let partitioner =
                Partitioner::new(&Context::new(device).unwrap(), schema.clone(), &rule).unwrap();
            let parts = partitioner.pack(&batch).unwrap().remove(0).parts(..).unwrap();
            assert_eq!(parts.iter().map(|part| part.num_rows()).sum::<usize>(), 300);
            for part in parts {
                let found =
                    partitioner.unpack(std::slice::from_ref(&part)).unwrap().to_batch().unwrap();
                oracle::assert_same(
                    &found,
                    &expected[part.partition().index()],
                    &format!("seed {seed}"),
                );
            }
        }
    }
}
