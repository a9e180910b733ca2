//! One Arrow IPC input, in the file or the stream format.
//!
//! Arrow's own readers hold a whole batch, trust the sizes in a file, and take only the host's byte
//! order. So the batches are decoded here, a range of rows at a time.

mod buffer;
mod decode;
mod index;
mod indirect;
mod message;
mod node;
mod rows;
mod schema;
#[cfg(test)]
mod tests;

use std::ops::Range;

use arrow_schema::{Field, SchemaRef};

use self::index::{Entry, Index};
use self::rows::Rows;
pub(super) use self::schema::parse_schema;
use super::Selection;
use super::source::{BatchSize, Batches, Handle, Source, Stretch, Weight};
use crate::Result;

/// Small batches make up a stretch of this size, or that of their dictionaries, which each reads.
const STRETCH_BYTES: usize = 32 << 20;
/// A stream from before Arrow 0.15 begins with its schema's length. Text reads as far more.
const MAX_LEGACY_SCHEMA_BYTES: u32 = 16 << 20;

/// The error becomes the reason why a file cannot be read.
type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) struct IpcFile {
    file: Handle,
    index: Index,
    /// The columns that are read, and their places among all.
    schema: SchemaRef,
    places: Vec<usize>,
    /// Each stretch, and its batches. A file without batches has one, for its dictionaries.
    stretches: Vec<(Range<usize>, Stretch)>,
}

impl IpcFile {
    /// `start` is the file's first bytes.
    pub(crate) fn is_stream(file: &Handle, start: &[u8]) -> bool {
        let Some(&first) = start.first_chunk() else { return false };
        let len = u32::from_le_bytes(first);
        let has_schema = || {
            let header = file.read(4, len as usize).unwrap_or_default();
            let message = arrow_ipc::root_as_message_with_opts(&message::limits(), &header);
            message.is_ok_and(|message| message.header_as_schema().is_some())
        };
        first == message::CONTINUATION || (len <= MAX_LEGACY_SCHEMA_BYTES && has_schema())
    }

    pub(crate) fn open_file(file: Handle) -> Result<Self> {
        file.guarded(|| Index::of_file(&file)).map(|index| Self::new(file, index))
    }

    pub(crate) fn open_stream(file: Handle) -> Result<Self> {
        file.guarded(|| Index::of_stream(&file)).map(|index| Self::new(file, index))
    }

    fn new(file: Handle, index: Index) -> Self {
        let dictionary_bytes = |current: &index::Current| {
            let sizes = current.values().map(|&version| index.dictionaries[version].bytes);
            // Joining a dictionary's pieces holds it twice.
            sizes.fold(0, usize::saturating_add).saturating_mul(2)
        };
        let decoder_bytes = dictionary_bytes(index.last_dictionaries());
        let empty = Stretch { rows: 0, weight: Weight { decoder_bytes, ..Weight::default() } };
        let mut stretches = vec![(0..0, empty)];
        for (at, batch) in index.batches.iter().enumerate() {
            let Weight { bytes, decoder_bytes, .. } = stretches[stretches.len() - 1].1.weight;
            if bytes > 0
                && bytes.saturating_add(batch.weight.bytes) > STRETCH_BYTES.max(decoder_bytes)
            {
                stretches.push((at..at, Stretch::default()));
            }
            let (batches, Stretch { rows, weight }) = stretches.last_mut().expect("there is one");
            batches.end += 1;
            *rows = rows.saturating_add(batch.rows);
            weight.bytes = weight.bytes.saturating_add(batch.weight.bytes);
            weight.row_bytes = weight.bytes.div_ceil(1.max(*rows));
            let decoders =
                dictionary_bytes(&batch.dictionaries).saturating_add(batch.weight.decoder_bytes);
            weight.decoder_bytes = weight.decoder_bytes.max(decoders);
            weight.scattered_bytes = weight.scattered_bytes.max(batch.weight.scattered_bytes);
        }
        let (schema, places) = (index.schema.clone(), Selection::All.places_in(&index.schema));
        IpcFile { file, index, schema, places, stretches }
    }

    /// Its weights stay those of all the columns.
    pub(super) fn select(self, selection: &Selection) -> Self {
        let places = selection.places_in(&self.index.schema);
        let schema = self.index.schema.project(&places).expect("they are its places").into();
        IpcFile { schema, places, ..self }
    }
}

impl Source for IpcFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn stretches(&self) -> Result<Vec<Stretch>> {
        Ok(self.stretches.iter().map(|(_, stretch)| *stretch).collect())
    }

    fn footer_bytes(&self) -> usize {
        let pieces: usize = self.index.dictionaries.iter().map(|d| d.pieces.capacity()).sum();
        (self.index.batches.capacity() + pieces) * size_of::<Entry>()
    }

    fn read(&self, stretch: usize, rows: Range<usize>, size: BatchSize) -> Result<Batches<'_>> {
        let (batches, Stretch { rows: all, .. }) = &self.stretches[stretch];
        if batches.is_empty() {
            return Ok(Box::new(std::iter::once(self.file.guarded(|| self.empty_batch()))));
        }
        let (share, mut rows_before) = (super::Share::of(rows, *all), 0);
        let wanted = self.index.batches[batches.clone()].iter().filter_map(|batch| {
            let first = rows_before;
            rows_before += batch.rows as u64;
            Some((batch, share.part_of(first, batch.rows as u64)?))
        });
        let mut rows = Rows::new(self, wanted.collect(), size);
        Ok(Box::new(std::iter::from_fn(move || {
            self.file.guarded(|| rows.next_batch()).transpose()
        })))
    }
}

fn damaged(what: &str) -> String {
    format!("it is damaged in {what}")
}

#[expect(deprecated, reason = "nothing else says which dictionary a field read from IPC has")]
fn dictionary_id(field: &Field) -> Option<i64> {
    field.dict_id()
}
