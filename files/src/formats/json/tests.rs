//! Compares the scanner and both decoders with `serde_json`, on random and on damaged lines.

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use fastrand::Rng;
use gpushuffle::{Context, Device};
use gpushuffle_parquet::internal::{OpenFile, map_fields, map_leaves};
use serde_json::{Value, json};

use super::chunks::{Chunk, Chunks};
use super::compression::Codec;
use super::decode::LineDecoder;
use super::scan::scan;
use super::short_values;
use crate::dataset::Projection;

fn chunk(context: &Context, text: &[u8]) -> Chunk {
    let file = OpenFile::new(Path::new("lines"), Arc::new(text.to_vec())).unwrap();
    Chunks::new(context, &file, Codec::None, 0..file.len, 1).unwrap().next().unwrap().unwrap()
}

/// A value whose type follows from `shape`, with random nulls, gaps and orders of keys.
fn value(rng: &mut Rng, shape: u64, depth: usize) -> Value {
    let mut of_shape = Rng::with_seed(shape);
    match of_shape.usize(..if depth == 0 { 4 } else { 7 }) {
        _ if rng.usize(..6) == 0 => Value::Null,
        0 => json!(rng.bool()),
        1 => json!(rng.i64(..) >> rng.usize(..64)),
        2 => json!(f64::from(rng.i32(..)) / 8.0),
        3 => {
            let pick = |_| rng.choice(['a', 'é', '"', '\\', '\n', '\x01', '😀', '}', ',']).unwrap();
            json!(String::from_iter((0..of_shape.usize(..12)).map(pick)))
        }
        4 => (0..rng.usize(..4)).map(|_| value(rng, shape + 1, depth - 1)).collect(),
        _ => object(rng, shape, depth - 1),
    }
}

fn object(rng: &mut Rng, shape: u64, depth: usize) -> Value {
    let mut keys = [(1, "a"), (2, "é\""), (3, ""), (4, "a key of over sixteen bytes"), (5, "ab")];
    if rng.usize(..4) == 0 {
        rng.shuffle(&mut keys);
    }
    let present = keys.into_iter().take(rng.usize(3..=5));
    present.map(|(at, key)| (key, value(rng, shape * 7 + at, depth))).collect()
}

/// As Python writes JSON: with spaces, and with escapes for all but ASCII.
fn with_escapes(value: &Value) -> String {
    let spaced = serde_json::to_string_pretty(value).unwrap().replace('\n', " ");
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x80) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    spaced.encode_utf16().map(escape).collect()
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        other => other,
    }
}

fn as_json(batch: &RecordBatch) -> Value {
    let mut writer = arrow_json::ArrayWriter::new(Vec::new());
    writer.write(batch).and_then(|()| writer.finish()).unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}

#[test]
fn both_decoders_give_the_values_that_were_written() {
    let context = Context::new(Device::cpu()).unwrap();
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let rows = Vec::from_iter((0..20).map(|_| object(rng, seed, 2)));
        let write =
            |row: &Value| if rng.bool() { row.to_string() } else { with_escapes(row) } + "\n";
        let lines = Vec::from_iter(rows.iter().map(write));
        let chunk = chunk(&context, lines.concat().as_bytes());
        let shapes = scan(&chunk, 0, &|_| true).unwrap().shapes;
        let schema = Arc::new(Schema::new(shapes.columns(&[]).unwrap()));

        let all = Arc::new(Projection::ALL);
        let mut decoder = LineDecoder::new(&schema, &all, rows.len()).ok().unwrap();
        let general = decoder.decode(lines.iter().map(String::as_bytes), usize::MAX).ok().unwrap();
        assert_eq!(as_json(&general), without_nulls(rows.into()), "seed {seed}");
        let starts = lines.iter().scan(0, |at, line| Some(std::mem::replace(at, *at + line.len())));
        let fast =
            short_values::decode(&chunk.text, starts.clone(), 20, (&schema, &all), usize::MAX);
        assert_eq!(fast, Some(general.clone()), "seed {seed}");

        let widen = &mut |leaf: Field| match leaf.data_type() {
            DataType::Int64 => leaf.with_data_type(DataType::Decimal128(20, 0)),
            DataType::Utf8 => leaf.with_data_type(DataType::Utf8View),
            _ => leaf,
        };
        let given = map_fields(&schema, |field| map_leaves(field, widen));
        let fast = short_values::decode(&chunk.text, starts, 20, (&given, &all), usize::MAX);
        assert_eq!(as_json(&fast.unwrap()), as_json(&general), "seed {seed}");
    }
}

#[test]
fn the_scanner_accepts_a_damaged_line_only_if_it_is_still_json() {
    let (context, rng) = (Context::new(Device::cpu()).unwrap(), &mut Rng::with_seed(1));
    let (bytes, mut accepted) = (b"{}[]\",:\\ud80.-+e \t\0\xffntf", 0);
    for round in 0..6000 {
        let row = object(rng, round, 1);
        let mut line = if rng.bool() { row.to_string() } else { with_escapes(&row) }.into_bytes();
        let (at, byte) = (rng.usize(1..line.len()), *rng.choice(bytes).unwrap());
        match rng.usize(..4) {
            0 => line[at] = byte,
            1 => line.insert(at, byte),
            2 => _ = line.remove(at),
            _ => line.truncate(at),
        }
        let error = serde_json::from_slice::<Value>(&line).err();
        // A float that is out of range is left for the decoders to refuse.
        if error.as_ref().is_some_and(|error| error.to_string().contains("out of range")) {
            continue;
        }
        let is_json = error.is_none();
        let found = scan(&chunk(&context, &line), 0, &|_| round % 2 == 0);
        assert_eq!(found.is_ok(), is_json, "{}", String::from_utf8_lossy(&line));
        accepted += usize::from(is_json);
    }
    assert!((500..5000).contains(&accepted), "{accepted}");
}
