//! A fast path for lines of many short values.
//!
//! `arrow-json` first copies every key and value to a tape, which takes most of its time on such
//! lines. This appends each value straight to its column. It returns `None` for anything unusual,
//! errors included, and the same lines then go to `arrow-json`.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, RecordBatch,
    RecordBatchOptions, StringArray, StructArray,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, FieldRef, Fields, SchemaRef};
use gpushuffle_parquet::internal::least_row_bytes;

use rustc_hash::FxHashMap;

use super::tokens::{KeyText, number_end, skip_space, string_end, unescape, unquote};
use super::values::{ValueParser, in_range, parser};
use crate::dataset::Projection;

/// An `i64` holds every integer of this many digits.
const SAFE_DIGITS: usize = 18;

/// An array that is being built. The nulls before a value are added when that value comes.
struct Column<'a> {
    data_type: &'a DataType,
    values: Values<'a>,
    nulls: NullBufferBuilder,
    len: usize,
}

enum Values<'a> {
    Null,
    Booleans(Vec<bool>),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    /// Other numbers, and times.
    Texts(Vec<Option<&'a str>>, Box<dyn ValueParser>),
    Strings(Vec<i32>, Vec<u8>),
    Lists(Vec<i32>, &'a FieldRef, Box<Column<'a>>),
    Objects(Objects<'a>),
}

struct Objects<'a> {
    fields: &'a Fields,
    columns: Vec<Column<'a>>,
    indices: FxHashMap<&'a str, usize>,
    /// The keys so far as they were written, and their columns if they are read.
    seen: FxHashMap<&'a [u8], Option<usize>>,
    /// Those of the last object, in order.
    last_keys: Vec<(KeyText<'a>, Option<usize>)>,
    row_bytes: usize,
}

struct Parser<'a> {
    text: &'a [u8],
    /// The same text.
    chars: &'a str,
    padding_left: usize,
}

/// Decodes the objects that begin at `starts`. `text` must have been scanned, and end in a newline.
pub(super) fn decode(
    text: &[u8],
    starts: impl Iterator<Item = usize>,
    rows: usize,
    (schema, projection): (&SchemaRef, &Projection),
    padding_bytes: usize,
) -> Option<RecordBatch> {
    let mut objects = Objects::new(schema.fields(), rows)?;
    let mut parser =
        Parser { text, chars: simdutf8::basic::from_utf8(text).ok()?, padding_left: padding_bytes };
    parser.charge(&objects, rows)?;
    for (row, start) in starts.enumerate() {
        parser.object(start, &mut objects, row, Some(projection))?;
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), parser.finish_all(objects, rows)?, &options)
        .ok()
}

impl<'a> Objects<'a> {
    fn new(fields: &'a Fields, capacity: usize) -> Option<Self> {
        Some(Objects {
            fields,
            columns: fields
                .iter()
                .map(|field| Column::new(field, capacity))
                .collect::<Option<_>>()?,
            indices: fields.iter().enumerate().map(|(at, field)| (&**field.name(), at)).collect(),
            seen: FxHashMap::default(),
            last_keys: Vec::new(),
            row_bytes: least_row_bytes(fields) + fields.len(),
        })
    }
}

impl<'a> Column<'a> {
    fn new(field: &'a FieldRef, capacity: usize) -> Option<Self> {
        let offsets = || {
            let mut offsets = Vec::with_capacity(capacity + 1);
            offsets.push(0);
            offsets
        };
        let values = match field.data_type() {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Booleans(Vec::with_capacity(capacity)),
            DataType::Int64 => Values::Integers(Vec::with_capacity(capacity)),
            DataType::Float64 => Values::Floats(Vec::with_capacity(capacity)),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                Values::Strings(offsets(), Vec::new())
            }
            DataType::List(item) | DataType::LargeList(item) => {
                Values::Lists(offsets(), item, Box::new(Column::new(item, 0)?))
            }
            DataType::Struct(fields) => Values::Objects(Objects::new(fields, capacity)?),
            other => Values::Texts(Vec::with_capacity(capacity), parser(other)?),
        };
        Some(Column {
            data_type: field.data_type(),
            values,
            nulls: NullBufferBuilder::new(capacity),
            len: 0,
        })
    }
}

// A method that takes an offset in the text returns the offset after what it read.
impl<'a> Parser<'a> {
    /// Counts the memory for the fields of some more objects, present or not.
    fn charge(&mut self, objects: &Objects<'_>, count: usize) -> Option<()> {
        self.padding_left = self.padding_left.checked_sub(objects.row_bytes.checked_mul(count)?)?;
        Some(())
    }

    /// Adds nulls up to `len` elements. Fails if there are more already, as after a repeated key.
    fn pad(&mut self, column: &mut Column<'_>, len: usize) -> Option<()> {
        let count = len.checked_sub(column.len)?;
        match &mut column.values {
            Values::Null => {}
            Values::Booleans(values) => values.resize(len, false),
            Values::Integers(values) => values.resize(len, 0),
            Values::Floats(values) => values.resize(len, 0.0),
            Values::Texts(texts, _) => texts.resize(len, None),
            Values::Strings(offsets, _) | Values::Lists(offsets, ..) => {
                offsets.resize(len + 1, offsets[column.len]);
            }
            Values::Objects(objects) => self.charge(objects, count)?,
        }
        if count > 0 {
            column.nulls.append_n_nulls(count);
        }
        column.len = len;
        Some(())
    }

    #[inline(always)]
    fn value(&mut self, at: usize, column: &mut Column<'a>, index: usize) -> Option<usize> {
        let text = self.text;
        if column.len != index {
            self.pad(column, index)?;
        }
        let end = match (&mut column.values, text[at]) {
            (_, b'n') => return self.pad(column, index + 1).and(self.word(at, b"null")),
            (Values::Integers(values), _) => {
                let (value, end) = integer(text, at)?;
                values.push(value);
                end
            }
            (Values::Floats(values), _) => {
                let (end, _) = number_end(text, at)?;
                let number = self.chars.get(at..end)?;
                values.push(in_range(number, number.parse().ok()?)?);
                end
            }
            (Values::Texts(texts, _), b'"') => {
                let (end, false) = string_end(text, at).ok()? else { return None };
                texts.push(Some(self.chars.get(at + 1..end - 1)?));
                end
            }
            (Values::Texts(texts, _), _) => {
                let (end, _) = number_end(text, at)?;
                texts.push(Some(self.chars.get(at..end)?));
                end
            }
            (Values::Strings(offsets, bytes), b'"') => {
                let (end, has_escapes) = string_end(text, at).ok()?;
                match has_escapes {
                    true => unescape(&text[at + 1..end - 1], bytes)?,
                    false => bytes.extend_from_slice(&text[at + 1..end - 1]),
                }
                offsets.push(bytes.len().try_into().ok()?);
                end
            }
            (Values::Booleans(values), first) => {
                values.push(first == b't');
                self.word(at, b"true").or_else(|| self.word(at, b"false"))?
            }
            (Values::Lists(offsets, _, items), b'[') => {
                let end = self.list(at, items)?;
                offsets.push(items.len.try_into().ok()?);
                end
            }
            (Values::Objects(objects), b'{') => {
                self.charge(objects, 1)?;
                self.object(at, objects, index, None)?
            }
            _ => return None,
        };
        column.nulls.append_non_null();
        column.len += 1;
        Some(end)
    }

    #[inline(always)]
    fn word(&self, at: usize, word: &[u8]) -> Option<usize> {
        self.text[at..].starts_with(word).then_some(at + word.len())
    }

    fn list(&mut self, start: usize, items: &mut Column<'a>) -> Option<usize> {
        let (text, mut at) = (self.text, skip_space(self.text, start + 1));
        while text[at] != b']' {
            at = skip_space(text, self.value(at, items, items.len)?);
            if text[at] != b']' {
                at = skip_space(text, self.word(at, b",")?);
            }
        }
        Some(at + 1)
    }

    /// With a projection, the object may have keys that are not read.
    fn object(
        &mut self,
        start: usize,
        objects: &mut Objects<'a>,
        index: usize,
        projection: Option<&Projection>,
    ) -> Option<usize> {
        let (text, mut at, mut nth) = (self.text, skip_space(self.text, start + 1), 0);
        while text[at] != b'}' {
            let (end, column) = match objects.last_keys.get(nth) {
                Some((key, column)) if key.is_at(text, at) => (at + key.len(), *column),
                _ => self.unexpected_key(at, objects, nth, projection)?,
            };
            at = skip_space(text, self.word(skip_space(text, end), b":")?);
            at = match column {
                Some(column) => self.value(at, &mut objects.columns[column], index)?,
                None => self.skip_value(at)?,
            };
            (at, nth) = (skip_space(text, at), nth + 1);
            if text[at] != b'}' {
                at = skip_space(text, self.word(at, b",")?);
            }
        }
        Some(at + 1)
    }

    fn unexpected_key(
        &self,
        at: usize,
        objects: &mut Objects<'a>,
        nth: usize,
        projection: Option<&Projection>,
    ) -> Option<(usize, Option<usize>)> {
        self.word(at, b"\"")?;
        let quoted = &self.text[at..string_end(self.text, at).ok()?.0];
        let column = match objects.seen.entry(quoted) {
            Entry::Occupied(seen) => *seen.get(),
            Entry::Vacant(new) => {
                let name = unquote(quoted)?;
                let column = objects.indices.get(&*name).copied();
                if column.is_none() && projection?.has(&name) {
                    return None;
                }
                *new.insert(column)
            }
        };
        match objects.last_keys.get_mut(nth) {
            Some(last) => *last = (KeyText::new(quoted), column),
            None => objects.last_keys.push((KeyText::new(quoted), column)),
        }
        Some((at + quoted.len(), column))
    }

    /// Stops at the comma or the brace after the value.
    fn skip_value(&self, mut at: usize) -> Option<usize> {
        let mut depth = 0_usize;
        loop {
            match self.text[at] {
                b',' | b'}' if depth == 0 => return Some(at),
                b'"' => at = string_end(self.text, at).ok()?.0 - 1,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.checked_sub(1)?,
                b'\n' => return None,
                _ => {}
            }
            at += 1;
        }
    }

    fn finish_all(&mut self, objects: Objects<'_>, len: usize) -> Option<Vec<ArrayRef>> {
        objects.columns.into_iter().map(|column| self.finish(column, len)).collect()
    }

    fn finish(&mut self, mut column: Column<'_>, len: usize) -> Option<ArrayRef> {
        self.pad(&mut column, len)?;
        let (nulls, offsets) =
            (column.nulls.finish(), |all: Vec<i32>| OffsetBuffer::new(all.into()));
        let array: ArrayRef = match column.values {
            Values::Null => Arc::new(NullArray::new(len)),
            Values::Booleans(values) => Arc::new(BooleanArray::new(values.into(), nulls)),
            Values::Integers(values) => Arc::new(Int64Array::new(values.into(), nulls)),
            Values::Floats(values) => Arc::new(Float64Array::new(values.into(), nulls)),
            Values::Texts(texts, parser) => parser.parse_all(&texts)?,
            Values::Strings(ends, bytes) => {
                Arc::new(StringArray::try_new(offsets(ends), bytes.into(), nulls).ok()?)
            }
            Values::Lists(ends, item, items) => {
                let items = self.finish(*items, ends[len] as usize)?;
                Arc::new(ListArray::try_new(item.clone(), offsets(ends), items, nulls).ok()?)
            }
            Values::Objects(objects) => {
                let (fields, columns) = (objects.fields.clone(), self.finish_all(objects, len)?);
                Arc::new(StructArray::try_new_with_length(fields, columns, nulls, len).ok()?)
            }
        };
        // Strings and lists may have another layout.
        match array.data_type() == column.data_type {
            true => Some(array),
            false => arrow_cast::cast(&array, column.data_type).ok(),
        }
    }
}

/// The integer at `start`, and its end. A fraction is left for the caller to stumble on.
#[inline(always)]
fn integer(text: &[u8], start: usize) -> Option<(i64, usize)> {
    let first = start + usize::from(text[start] == b'-');
    let (mut at, mut size) = (first, 0_i64);
    while text[at].is_ascii_digit() {
        size = size.wrapping_mul(10).wrapping_add(i64::from(text[at] - b'0'));
        at += 1;
    }
    match at - first {
        1..=SAFE_DIGITS => Some((if first > start { -size } else { size }, at)),
        _ => Some((str::from_utf8(&text[start..at]).ok()?.parse().ok()?, at)),
    }
}
