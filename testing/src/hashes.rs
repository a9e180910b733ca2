//! Reference versions of cuDF's and Spark's hashes, which take one value at a time.

use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit;

use crate::value::Value;

const NULL: u32 = u32::MAX;

/// A row's `cudf` hash.
pub fn cudf<'a>(keys: impl Iterator<Item = (&'a DataType, Value)>, seed: u32) -> u32 {
    let columns = keys.flat_map(|(data_type, value)| cudf_columns(data_type, &value, seed));
    columns.reduce(combine).expect("a key")
}

/// One hash for each column that cuDF flattens a value into. A struct has those of its fields.
fn cudf_columns(data_type: &DataType, value: &Value, seed: u32) -> Vec<u32> {
    let validity_hash = combine(0, if *value == Value::Null { NULL } else { 0 });
    match (value_type(data_type), value) {
        (Struct(fields), _) => {
            let of_field = |index: usize| {
                let field = if let Value::Struct(all) = value { &all[index] } else { &Value::Null };
                cudf_columns(fields[index].data_type(), field, seed)
            };
            let mut columns = Vec::from_iter((0..fields.len()).flat_map(of_field));
            match columns.first_mut() {
                Some(first) => *first = combine(validity_hash, *first),
                None => columns.push(validity_hash),
            }
            columns
        }
        (list, _) if item_of(list).is_some() => {
            let items = if let Value::List(items) = value { &items[..] } else { &[] };
            let head = combine(validity_hash, murmur(&(items.len() as i32).to_le_bytes(), 0));
            let of_item = |item| cudf_columns(item_of(list).expect("a list"), item, seed);
            vec![items.iter().flat_map(of_item).fold(head, combine)]
        }
        (leaf, Value::Bytes(bytes)) => vec![murmur(&normalized(leaf, bytes), seed)],
        _ => vec![NULL],
    }
}

/// Spark's hash of a value, with the hash so far as its seed.
pub fn spark(data_type: &DataType, value: &Value, seed: u32) -> u32 {
    let data_type = value_type(data_type);
    let bytes = match (data_type, value) {
        (Struct(fields), Value::Struct(all)) => {
            let pairs = fields.iter().zip(all);
            return pairs.fold(seed, |hash, (field, value)| spark(field.data_type(), value, hash));
        }
        (list, Value::List(items)) => {
            return items
                .iter()
                .fold(seed, |hash, item| spark(item_of(list).expect("a list"), item, hash));
        }
        (_, Value::Bytes(bytes)) => normalized(data_type, bytes),
        _ => return seed,
    };
    let fill = if bytes.last().is_some_and(|&top| top >= 0x80) { 0xFF } else { 0 };
    let number = i128::from_le_bytes(std::array::from_fn(|at| *bytes.get(at).unwrap_or(&fill)));
    let long = |factor: i64| (number as i64).wrapping_mul(factor).to_le_bytes().to_vec();
    let bytes = match *data_type {
        Boolean | Int8 | Int16 => (number as i32).to_le_bytes().to_vec(),
        Timestamp(TimeUnit::Second, _) => long(1_000_000),
        Timestamp(TimeUnit::Millisecond, _) => long(1000),
        Decimal32(..) | Decimal64(..) | Decimal128(..=18, _) | Decimal256(..=18, _) => long(1),
        Decimal128(..) | Decimal256(..) => {
            let fits = |len: &usize| matches!(number >> (8 * len - 1), 0 | -1);
            number.to_be_bytes()[16 - (1..=16).find(fits).expect("16 bytes do")..].to_vec()
        }
        _ => bytes,
    };
    // The standard hash of the words that Spark mixes, but finished with the true length.
    let (whole, tail) = bytes.split_at(bytes.len() / 4 * 4);
    let tail = tail.iter().flat_map(|&byte| i32::from(byte as i8).to_le_bytes());
    let words = Vec::from_iter(whole.iter().copied().chain(tail));
    let state = undo_finalizer(murmur(&words, seed)) ^ words.len() as u32;
    murmur(&[], state ^ bytes.len() as u32)
}

/// Undoes the last step of MurmurHash3.
fn undo_finalizer(mut hash: u32) -> u32 {
    hash = (hash ^ hash >> 16).wrapping_mul(0x7ed1_b41d);
    hash = (hash ^ hash >> 13 ^ hash >> 26).wrapping_mul(0xa5cb_9243);
    hash ^ hash >> 16
}

fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        Dictionary(_, values) => value_type(values),
        RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

fn item_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            Some(item.data_type())
        }
        FixedSizeList(item, _) | Map(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// A value with one form each for zero and NaN, so that equal keys are equal values.
pub fn as_key(data_type: &DataType, value: &Value) -> Value {
    match (value_type(data_type), value) {
        (leaf, Value::Bytes(bytes)) => Value::Bytes(normalized(leaf, bytes)),
        (Struct(fields), Value::Struct(all)) => Value::Struct(
            fields.iter().zip(all).map(|(field, item)| as_key(field.data_type(), item)).collect(),
        ),
        (list, Value::List(items)) => Value::List(
            items.iter().map(|item| as_key(item_of(list).expect("a list"), item)).collect(),
        ),
        _ => value.clone(),
    }
}

/// A value's bytes, with a float's -0 turned into 0, and every NaN into the same one.
fn normalized(data_type: &DataType, bytes: &[u8]) -> Vec<u8> {
    match (data_type, bytes) {
        (Float16, &[low, high]) => match u16::from_le_bytes([low, high & 0x7F]) {
            0 => vec![0; 2],
            0x7C01.. => vec![0x00, 0x7E],
            _ => bytes.into(),
        },
        (Float32, _) => match f32::from_le_bytes(bytes.try_into().expect("4 bytes")) {
            value if value.is_nan() => 0x7FC0_0000u32.to_le_bytes().into(),
            value => (value + 0.0).to_le_bytes().into(),
        },
        (Float64, _) => match f64::from_le_bytes(bytes.try_into().expect("8 bytes")) {
            value if value.is_nan() => 0x7FF8_0000_0000_0000u64.to_le_bytes().into(),
            value => (value + 0.0).to_le_bytes().into(),
        },
        _ => bytes.into(),
    }
}

fn murmur(mut bytes: &[u8], seed: u32) -> u32 {
    murmur3::murmur3_32(&mut bytes, seed).expect("reading a slice")
}

fn combine(left: u32, right: u32) -> u32 {
    let (left, right) = (u64::from(left), u64::from(right));
    (left ^ (right + 0x9e37_79b9 + (left << 6) + (left >> 2))) as u32
}
