//! Seeded random schemas and batches, sliced at odd offsets at every level.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryViewArray, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray,
    make_array,
};
use arrow_buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, SchemaRef, UnionMode};
pub use fastrand::Rng;

pub use crate::random_types::{Kinds, data_type, key_types, schema, schema_of};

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
    let has_validity = !matches!(field.data_type(), Null | Union(..) | RunEndEncoded(..));
    let nulls = (field.is_nullable() && has_validity && null_share > 0.0)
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
        FixedSizeList(item, size) => {
            data.add_child_data(array(rng, item, len * *size as usize).to_data())
        }
        ListView(item) | LargeListView(item) => {
            let (width, items) = (if let ListView(_) = field.data_type() { 4 } else { 8 }, len + 4);
            let sizes = integers(width, (0..len).map(|_| rng.usize(..4)));
            let offsets = integers(width, (0..len).map(|_| rng.usize(..=len)));
            data.buffers(vec![offsets, sizes]).add_child_data(array(rng, item, items).to_data())
        }
        Dictionary(index, values) => {
            // Slices of one vocabulary overlap, so that their merge has work to do and stays small.
            let values = Field::new("", (**values).clone(), true);
            let (first, entries) =
                if rng.bool() { (0, 4) } else { (rng.usize(..8), rng.usize(1..5)) };
            let values = array(&mut Rng::with_seed(0), &values, 12).slice(first, entries);
            let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            let indices = (0..len).map(|row| rng.usize(..if is_null(row) { 100 } else { entries }));
            let indices = integers(index.primitive_width().expect("an integer"), indices);
            data.add_buffer(indices).add_child_data(values.to_data())
        }
        RunEndEncoded(ends, values) => {
            let all = Vec::from_iter((1..=len).filter(|&end| end == len || rng.usize(..3) == 0));
            let (runs, width) =
                (all.len(), ends.data_type().primitive_width().expect("an integer"));
            let ends = ArrayData::builder(ends.data_type().clone())
                .len(runs)
                .add_buffer(integers(width, all));
            data.child_data(vec![
                ends.build().expect("in order"),
                array(rng, values, runs).to_data(),
            ])
        }
        Union(fields, mode) => {
            let chosen = Vec::from_iter((0..len).map(|_| rng.usize(..fields.len())));
            let mut data =
                data.add_buffer(integers(1, chosen.iter().map(|&at| fields[at].0 as usize)));
            let mut lens = vec![if *mode == UnionMode::Sparse { len } else { 0 }; fields.len()];
            if *mode == UnionMode::Dense {
                let offset = |&at: &usize| {
                    lens[at] += rng.usize(1..3);
                    lens[at] - 1
                };
                data = data.add_buffer(integers(4, chosen.iter().map(offset)));
            }
            let children =
                fields.iter().zip(lens).map(|((_, field), len)| array(rng, field, len).to_data());
            data.child_data(children.collect())
        }
        FixedSizeBinary(width) => data.add_buffer(bytes(rng, len * *width as usize, u8::MAX)),
        other => data.add_buffer(numbers(rng, other, len)),
    };
    make_array(data.build().expect("made to be valid"))
}

/// Mostly random bits, with the zeros and NaNs that are special cases for floats.
fn numbers(rng: &mut Rng, data_type: &DataType, len: usize) -> Buffer {
    let width = data_type.primitive_width().expect("a fixed width");
    let mut values = MutableBuffer::from(vec![0u128; (len * width).div_ceil(16)]);
    values.truncate(len * width);
    for value in values.chunks_mut(width) {
        match rng.usize(..16) {
            0 => {}
            1 => value[width - 1] = 0x80,
            2 => value.fill(0xFF),
            3..6 => {
                // A small number, of either sign.
                value.fill(if rng.bool() { 0 } else { 0xFF });
                let len = rng.usize(..width);
                rng.fill(&mut value[..len]);
            }
            _ => rng.fill(value),
        }
    }
    values.into()
}

fn integers(width: usize, all: impl IntoIterator<Item = usize>) -> Buffer {
    let mut buffer = MutableBuffer::new(0);
    all.into_iter().for_each(|value| buffer.extend_from_slice(&value.to_le_bytes()[..width]));
    buffer.into()
}

fn bytes(rng: &mut Rng, len: usize, mask: u8) -> Buffer {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte &= mask);
    bytes.into()
}

/// Offsets for `len` values of up to `longest` items, or rarely `outlier`. Also returns the last.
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
