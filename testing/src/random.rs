//! Seeded random schemas and batches, sliced at odd offsets at every level.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryViewArray, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray,
    make_array,
};
use arrow_buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
pub use fastrand::Rng;

/// Every flat type that can be a key.
pub fn key_types() -> Vec<DataType> {
    let mut types = vec![Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    types.extend([Float16, Float32, Float64, Date32, Date64, Duration(TimeUnit::Millisecond)]);
    types.extend([Time32(TimeUnit::Second), Time64(TimeUnit::Nanosecond)]);
    types.push(Timestamp(TimeUnit::Microsecond, Some("+02:00".into())));
    types.extend([Decimal32(9, 2), Decimal64(18, 0), Decimal128(38, 4), Decimal256(76, 10)]);
    types.extend([1, 3, 4, 6, 12, 16, 24, 37].map(FixedSizeBinary));
    types.extend([Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView]);
    types
}

/// Any type, nested up to `depth` deep.
pub fn data_type(rng: &mut Rng, depth: usize) -> DataType {
    let mut types = key_types();
    let intervals = [IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano];
    types.extend(intervals.map(Interval));
    match rng.usize(..if depth == 0 { 6 } else { 10 }) {
        0 => Utf8,
        1 => Boolean,
        2..6 => rng.choice(types).expect("there are types"),
        6 => List(Arc::new(field(rng, "item", depth - 1))),
        7 => LargeList(Arc::new(field(rng, "element", depth - 1))),
        8 => {
            Struct((0..rng.usize(1..4)).map(|n| field(rng, &format!("f{n}"), depth - 1)).collect())
        }
        _ => {
            let pair = vec![Field::new("key", Utf8, false), field(rng, "value", depth - 1)];
            Map(Arc::new(Field::new("entries", Struct(pair.into()), false)), false)
        }
    }
}

fn field(rng: &mut Rng, name: &str, depth: usize) -> Field {
    let data_type = data_type(rng, depth);
    field_of(rng, name, data_type)
}

fn field_of(rng: &mut Rng, name: &str, data_type: DataType) -> Field {
    let is_nullable = data_type == Null || rng.usize(..4) > 0;
    Field::new(name, data_type, is_nullable)
}

/// `keys` columns that can be keys, followed by `payload` columns of any type.
pub fn schema(rng: &mut Rng, keys: usize, payload: usize) -> SchemaRef {
    let column = |index| {
        let data_type = match index < keys {
            true => rng.choice(key_types()).expect("there are types"),
            false => data_type(rng, 2),
        };
        field_of(rng, &format!("c{index}"), data_type)
    };
    Arc::new(Schema::new((0..keys + payload).map(column).collect::<Vec<_>>()))
}

/// Random rows.
pub fn batch(rng: &mut Rng, schema: &SchemaRef, rows: usize) -> RecordBatch {
    let columns = schema.fields().iter().map(|field| array(rng, field, rows)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).expect("made to match")
}

/// A random `key` and a `value` that counts up from `first`: 16 bytes a row, and quick to make.
pub fn pairs(rng: &mut Rng, first: usize, rows: usize) -> RecordBatch {
    let keys = Int64Array::from_iter_values((0..rows).map(|_| rng.i64(..)));
    let values = Int64Array::from_iter_values(first as i64..(first + rows) as i64);
    RecordBatch::try_from_iter([("key", Arc::new(keys) as ArrayRef), ("value", Arc::new(values))])
        .expect("the lengths match")
}

/// A slice of a longer random array.
pub fn array(rng: &mut Rng, field: &Field, len: usize) -> ArrayRef {
    let (before, after) = (rng.usize(..12), rng.usize(..3));
    whole_array(rng, field, before + len + after).slice(before, len)
}

fn whole_array(rng: &mut Rng, field: &Field, len: usize) -> ArrayRef {
    let null_share = *rng.choice(&[0.0, 0.0, 0.02, 0.3, 0.3, 1.0]).expect("there are shares");
    let nulls = (field.is_nullable() && field.data_type() != &Null && null_share > 0.0)
        .then(|| NullBuffer::from_iter((0..len).map(|_| rng.f64() >= null_share)));
    let data = ArrayData::builder(field.data_type().clone()).len(len).nulls(nulls.clone());
    let data = match field.data_type() {
        Null => data,
        Boolean => data.add_buffer(bytes(rng, len.div_ceil(8), u8::MAX)),
        Utf8View | BinaryView => {
            let is_text = field.data_type() == &Utf8View;
            let plain = field.clone().with_data_type(if is_text { Utf8 } else { Binary });
            let plain = whole_array(rng, &plain, len).to_data();
            return match is_text {
                true => Arc::new(StringViewArray::from(&arrow_array::StringArray::from(plain))),
                false => Arc::new(BinaryViewArray::from(&arrow_array::BinaryArray::from(plain))),
            };
        }
        Utf8 | LargeUtf8 | Binary | LargeBinary => {
            let longest = *rng.choice(&[0, 3, 9, 20, 40, 130]).expect("there are lengths");
            let (offsets, total) = offsets(rng, field.data_type(), len, longest, 20_000);
            data.add_buffer(offsets).add_buffer(bytes(rng, total, 0x7F))
        }
        List(item) | LargeList(item) | Map(item, _) => {
            let longest = *rng.choice(&[0, 1, 3, 3, 12]).expect("there are lengths");
            let (offsets, total) = offsets(rng, field.data_type(), len, longest, 700);
            data.add_buffer(offsets).add_child_data(array(rng, item, total).to_data())
        }
        Struct(fields) => {
            data.child_data(fields.iter().map(|field| array(rng, field, len).to_data()).collect())
        }
        FixedSizeBinary(width) => data.add_buffer(bytes(rng, len * *width as usize, u8::MAX)),
        other => data.add_buffer(numbers(rng, other, len)),
    };
    make_array(data.build().expect("made to be valid"))
}

/// Mostly random bits, with the zeros and NaNs that floats treat apart.
fn numbers(rng: &mut Rng, data_type: &DataType, len: usize) -> Buffer {
    let width = data_type.primitive_width().expect("a fixed width");
    let mut values = MutableBuffer::from(vec![0u128; (len * width).div_ceil(16)]);
    values.truncate(len * width);
    for value in values.chunks_mut(width) {
        match rng.usize(..16) {
            0 => {}
            1 => value[width - 1] = 0x80,
            2 => value.fill(0xFF),
            _ => rng.fill(value),
        }
    }
    values.into()
}

fn bytes(rng: &mut Rng, len: usize, mask: u8) -> Buffer {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte &= mask);
    bytes.into()
}

/// Offsets for `len` runs of up to `longest`, a rare one of up to `outlier`, and where they end.
fn offsets(
    rng: &mut Rng,
    data_type: &DataType,
    len: usize,
    longest: usize,
    outlier: usize,
) -> (Buffer, usize) {
    let mut offsets = vec![rng.usize(..5)];
    for _ in 0..len {
        let longest = if longest > 3 && rng.usize(..500) == 0 { outlier } else { longest };
        offsets.push(offsets[offsets.len() - 1] + rng.usize(..=longest));
    }
    let buffer = match data_type {
        LargeUtf8 | LargeBinary | LargeList(_) => offsets.iter().map(|&at| at as i64).collect(),
        _ => offsets.iter().map(|&at| at as i32).collect(),
    };
    (buffer, offsets[len])
}
