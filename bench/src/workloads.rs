//! Generates the benchmarks' tables. Values are random, and the key is column 0.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int64Array, ListArray, RecordBatch, StringArray, UInt32Array, make_array,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType::{self, Float64, Int8, Int16, Int32, Int64};
use arrow_schema::Field;
use arrow_select::take::take;
use clap::ValueEnum;
use fastrand::Rng;
use rayon::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// 2^26 rows of two int64
    Kv,
    /// 2^25 rows of ten int32
    Int32x10,
    /// 2^24 rows of ten numbers of mixed widths, three of them 10% null
    Wide,
    /// 2^23 rows of a 32-byte string, an int64 and a string of 0 to 128 bytes
    Text,
    /// 2^22 rows of an int64 and a list of 64 int32
    Lists,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum KeyDistribution {
    /// Nearly all keys differ
    Uniform,
    /// The n-th most common key is in about 1/n as many rows as the first
    Zipf,
    /// Every row has the same key
    One,
}

impl KeyDistribution {
    /// Replaces each row's key by one drawn from `keys`, which has one for each row.
    pub fn apply(self, batch: RecordBatch, keys: &ArrayRef, seed: usize) -> RecordBatch {
        let (rows, mut rng) = (batch.num_rows(), Rng::with_seed(seed as u64));
        let picks = match self {
            KeyDistribution::Uniform => return batch,
            KeyDistribution::Zipf => UInt32Array::from_iter_values(
                (0..rows).map(|_| (rows as f64).powf(rng.f64()) as u32 - 1),
            ),
            KeyDistribution::One => UInt32Array::from_value(0, rows),
        };
        let (schema, mut columns, _) = batch.into_parts();
        columns[0] = take(keys, &picks, None).expect("the picks are rows");
        RecordBatch::try_new(schema, columns).expect("the type and the length are the same")
    }
}

#[derive(Clone)]
enum Column {
    Numbers { data_type: DataType, has_nulls: bool },
    Strings { shortest: usize, longest: usize },
    Lists { items: usize },
}

impl Workload {
    pub fn batch(self, seed: usize, shrink: usize) -> RecordBatch {
        let numbers = |data_type| Column::Numbers { data_type, has_nulls: false };
        let strings = |shortest, longest| Column::Strings { shortest, longest };
        let (rows, columns): (usize, Vec<Column>) = match self {
            Workload::Kv => (1 << 26, vec![numbers(Int64); 2]),
            Workload::Int32x10 => (1 << 25, vec![numbers(Int32); 10]),
            Workload::Wide => {
                let types =
                    [Int64, Int64, Int64, Int64, Float64, Float64, Int32, Int32, Int16, Int8];
                let column = |(index, data_type)| Column::Numbers {
                    data_type,
                    has_nulls: [1, 4, 6].contains(&index),
                };
                (1 << 24, types.into_iter().enumerate().map(column).collect())
            }
            Workload::Text => (1 << 23, vec![strings(32, 32), numbers(Int64), strings(0, 128)]),
            Workload::Lists => (1 << 22, vec![numbers(Int64), Column::Lists { items: 64 }]),
        };
        let column = |(index, column): (usize, Column)| {
            let is_nullable = matches!(column, Column::Numbers { has_nulls: true, .. });
            let rng = &mut Rng::with_seed((seed * 100 + index) as u64).fork();
            (format!("c{index}"), column.generate(rng, rows / shrink), is_nullable)
        };
        let columns: Vec<_> = columns.into_par_iter().enumerate().map(column).collect();
        RecordBatch::try_from_iter_with_nullable(columns).expect("the lengths match")
    }
}

impl Column {
    fn generate(self, rng: &mut Rng, rows: usize) -> ArrayRef {
        match self {
            Column::Numbers { data_type, has_nulls } => {
                let bytes = rows * data_type.primitive_width().expect("a number");
                let values = Buffer::from_iter((0..bytes.div_ceil(8)).map(|_| rng.u64(..)));
                let nulls =
                    has_nulls.then(|| NullBuffer::from_iter((0..rows).map(|_| rng.u32(..10) > 0)));
                let data = ArrayData::builder(data_type).len(rows).add_buffer(values).nulls(nulls);
                make_array(data.build().expect("the buffer is long enough"))
            }
            Column::Lists { items } => {
                let numbers = Column::Numbers { data_type: Int32, has_nulls: false };
                let offsets = OffsetBuffer::from_repeated_length(items, rows);
                // Nullable, as other programs make it, so a bit for each item is packed too.
                let item = Arc::new(Field::new_list_field(Int32, true));
                Arc::new(ListArray::new(item, offsets, numbers.generate(rng, rows * items), None))
            }
            Column::Strings { shortest, longest } => {
                let offsets = OffsetBuffer::<i32>::from_lengths(
                    (0..rows).map(|_| rng.usize(shortest..=longest)),
                );
                let mut text = vec![0; offsets[rows] as usize];
                rng.fill(&mut text);
                text.iter_mut().for_each(|byte| *byte = b'a' + *byte % 26);
                Arc::new(StringArray::new(offsets, text.into(), None))
            }
        }
    }
}

/// A batch of two int64 columns of equal length.
pub fn int64_batch(columns: [(&str, Int64Array); 2]) -> RecordBatch {
    let columns = columns.map(|(name, values)| (name, Arc::new(values) as ArrayRef));
    RecordBatch::try_from_iter(columns).expect("the lengths match")
}
