//! Decodes lines with `arrow-json`, but with a decoder of our own for objects. Its decoder keeps the
//! last of two equal keys without a word, and has no bound on the memory for missing fields.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, MapArray, RecordBatch, StructArray};
use arrow_buffer::NullBufferBuilder;
use arrow_data::ArrayData;
use arrow_json::reader::Decoder;
use arrow_json::{ArrayDecoder, DecoderContext, DecoderFactory, ReaderBuilder, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, Schema, SchemaRef};
use gpushuffle_parquet::internal::least_row_bytes;

use super::{tokens, values};
use crate::dataset::Projection;

const MIN_PADDING_BYTES: usize = 1 << 20;
/// With less, a wide table's arrays would have only a few rows each.
const PADDING_BYTES_PER_FIELD: usize = 8 << 10;
/// What `arrow-json` allocates in advance for each field of each row.
const TAPE_BYTES_PER_FIELD: usize = 32;
/// A message may quote a value of any length.
const MAX_REASON_CHARS: usize = 300;

/// The memory for the fields of the objects that are decoded at once. A missing field takes as much
/// as any other, so this can be far more than their text.
pub(super) fn padding_bytes(schema: &Schema) -> usize {
    MIN_PADDING_BYTES.max(PADDING_BYTES_PER_FIELD * schema.flattened_fields().len())
}

pub(super) enum Failure {
    /// The objects' fields need more memory than was allowed.
    TooSparse,
    Invalid(String),
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        let reason = match error {
            ArrowError::MemoryError(_) => return Failure::TooSparse,
            other => reason_of(other),
        };
        let mut chars = reason.chars().map(|c| if c.is_control() { ' ' } else { c });
        let start = String::from_iter(chars.by_ref().take(MAX_REASON_CHARS));
        Failure::Invalid(if chars.next().is_some() { start + "..." } else { start })
    }
}

pub(super) fn reason_of(error: ArrowError) -> String {
    match error {
        ArrowError::JsonError(reason) | ArrowError::InvalidArgumentError(reason) => reason,
        other => other.to_string(),
    }
}

/// It cannot be used again after a failure.
pub(super) struct LineDecoder {
    decoder: Decoder,
    padding_left: Arc<AtomicUsize>,
}

impl LineDecoder {
    /// The most rows that are worth decoding at once.
    pub(super) fn max_rows(schema: &Schema) -> usize {
        padding_bytes(schema) / TAPE_BYTES_PER_FIELD / (1 + schema.flattened_fields().len())
    }

    pub(super) fn new(
        schema: &SchemaRef,
        projection: &Arc<Projection>,
        max_rows: usize,
    ) -> Result<Self, Failure> {
        let (columns, padding_left) = (schema.fields().clone(), Arc::<AtomicUsize>::default());
        let factory =
            Factory { columns, projection: projection.clone(), padding_left: padding_left.clone() };
        let decoder = ReaderBuilder::new(schema.clone())
            .with_batch_size(max_rows)
            .with_allow_non_finite_floats(true)
            // A string column takes a number or a boolean as it is written.
            .with_coerce_primitive(true)
            .with_decoder_factory(Arc::new(factory))
            .build_decoder()?;
        Ok(LineDecoder { decoder, padding_left })
    }

    /// Decodes from one to `max_rows` lines.
    pub(super) fn decode<'a>(
        &mut self,
        lines: impl Iterator<Item = &'a [u8]>,
        padding_bytes: usize,
    ) -> Result<RecordBatch, Failure> {
        self.padding_left.store(padding_bytes, Relaxed);
        for mut line in lines {
            // `arrow-json` 60 takes the pairs of planes 2, 4 and so on for those of the plane below.
            while let Some((at, value)) = tokens::first_surrogate_pair(line) {
                self.decoder.decode(&line[..at])?;
                self.decoder.decode(value.encode_utf8(&mut [0; 4]).as_bytes())?;
                line = &line[at + 12..];
            }
            self.decoder.decode(line)?;
        }
        self.decoder.flush()?.ok_or_else(|| Failure::Invalid(super::CHANGED.to_owned()))
    }
}

/// Refuses a repeated key in a map, which `arrow-json` would keep twice. `column` is freshly decoded.
fn check_map_keys(column: &ArrayData) -> Result<(), ArrowError> {
    if let DataType::Map(..) = column.data_type() {
        let map = MapArray::from(column.clone());
        let keys = arrow_cast::cast(map.keys(), &DataType::Utf8View)?;
        for ends in map.value_offsets().windows(2) {
            let mut seen = HashSet::new();
            let mut own = (ends[0]..ends[1]).map(|at| keys.as_string_view().value(at as usize));
            if let Some(key) = own.find(|&key| !seen.insert(key)) {
                return Err(repeated(key));
            }
        }
    }
    // A struct's own decoder has checked its fields.
    let entries =
        column.child_data().iter().filter(|_| !matches!(column.data_type(), DataType::Struct(_)));
    let is_map = matches!(column.data_type(), DataType::Map(..));
    entries
        .map(|child| if is_map { &child.child_data()[1] } else { child })
        .try_for_each(check_map_keys)
}

fn repeated(key: &str) -> ArrowError {
    ArrowError::JsonError(format!("the key {key:?} appears twice"))
}

struct Factory {
    columns: Fields,
    projection: Arc<Projection>,
    padding_left: Arc<AtomicUsize>,
}

impl fmt::Debug for Factory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Factory").finish_non_exhaustive()
    }
}

impl DecoderFactory for Factory {
    fn make_default_decoder(
        &self,
        context: &DecoderContext,
        field: &FieldRef,
        is_nullable: bool,
    ) -> Result<Option<Box<dyn ArrayDecoder>>, ArrowError> {
        let DataType::Struct(fields) = field.data_type() else {
            return Ok(values::decoder(field.data_type()));
        };
        let of_field = |field| context.make_decoder(field, is_nullable || field.is_nullable());
        let indices = fields.iter().enumerate().map(|(at, field)| (field.name().clone(), at));
        Ok(Some(Box::new(ObjectDecoder {
            decoders: fields.iter().map(of_field).collect::<Result<_, _>>()?,
            indices: indices.collect(),
            fields: fields.clone(),
            projection: (*fields == self.columns).then(|| self.projection.clone()),
            last_keys: Vec::new(),
            positions: Vec::new(),
            row_bytes: least_row_bytes(fields) + size_of::<u32>() * fields.len(),
            padding_left: self.padding_left.clone(),
        })))
    }
}

struct ObjectDecoder {
    fields: Fields,
    decoders: Vec<Box<dyn ArrayDecoder>>,
    indices: HashMap<String, usize>,
    /// For the lines' own objects, which may have keys that are not read.
    projection: Option<Arc<Projection>>,
    /// The keys of the last object and their fields, which saves hashing those of the next.
    last_keys: Vec<(String, Option<usize>)>,
    /// For each field and then each object, the value's position on the tape. Position 0 is a null.
    positions: Vec<u32>,
    row_bytes: usize,
    padding_left: Arc<AtomicUsize>,
}

impl ObjectDecoder {
    /// The field for an object's `nth` key, or `None` if that is not read.
    #[inline]
    fn field_of(&mut self, nth: usize, key: &str) -> Result<Option<usize>, ArrowError> {
        if let Some((_, field)) = self.last_keys.get(nth).filter(|(last, _)| last == key) {
            return Ok(*field);
        }
        let field = self.indices.get(key).copied();
        if field.is_none() && self.projection.as_ref().is_none_or(|selected| selected.has(key)) {
            return Err(ArrowError::JsonError(format!("the schema has no field {key:?}")));
        }
        match self.last_keys.get_mut(nth) {
            Some(last) => {
                key.clone_into(&mut last.0);
                last.1 = field;
            }
            None => self.last_keys.push((key.to_owned(), field)),
        }
        Ok(field)
    }
}

impl ArrayDecoder for ObjectDecoder {
    fn decode(&mut self, tape: &Tape<'_>, objects: &[u32]) -> Result<ArrayRef, ArrowError> {
        let (rows, bytes) = (objects.len(), self.row_bytes.saturating_mul(objects.len()));
        self.padding_left
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes))
            .map_err(|_| ArrowError::MemoryError(String::new()))?;
        self.positions.clear();
        self.positions.resize(rows * self.fields.len(), 0);
        let mut nulls = NullBufferBuilder::new(rows);
        for (row, &start) in objects.iter().enumerate() {
            let end = match tape.get(start) {
                TapeElement::StartObject(end) => end,
                TapeElement::Null => start,
                _ => return Err(tape.error(start, "an object")),
            };
            nulls.append(end > start);
            let (mut at, mut nth) = (start + 1, 0);
            while at < end {
                let TapeElement::String(key) = tape.get(at) else {
                    return Err(tape.error(at, "a key"));
                };
                let key = tape.get_string(key);
                if let Some(field) = self.field_of(nth, key)?
                    && std::mem::replace(&mut self.positions[field * rows + row], at + 1) != 0
                {
                    return Err(repeated(key));
                }
                (at, nth) = (tape.next(at + 1, "a value")?, nth + 1);
            }
        }
        let column = |(at, decoder): (usize, &mut Box<dyn ArrayDecoder>)| {
            let name = self.fields[at].name();
            let column = decoder.decode(tape, &self.positions[at * rows..][..rows]);
            column.and_then(|column| check_map_keys(&column.to_data()).map(|()| column)).map_err(
                |error| match error {
                    ArrowError::MemoryError(_) => error,
                    other => {
                        ArrowError::JsonError(format!("in field {name:?}: {}", reason_of(other)))
                    }
                },
            )
        };
        let columns = self.decoders.iter_mut().enumerate().map(column).collect::<Result<_, _>>()?;
        let fields = self.fields.clone();
        Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls.finish(), rows)?))
    }
}
