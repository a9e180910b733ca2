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
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, SchemaRef};
use gpushuffle_parquet::internal::{
    Batch, ColumnSource, DictionarySizes, OpenFile, Surveys, convert_batch, descend, ipc_limits,
    least_row_bytes, repeat,
};

use self::index::{Entry, Index};
use self::rows::Rows;
pub(super) use self::write::IpcEncoding;
use super::{Piece, ReadRequest, Segment, SizeEstimate, Source};
use crate::Result;
use crate::dataset::Share;

/// Small batches make up a segment of this size, or that of their dictionaries, which each reads.
const SEGMENT_BYTES: usize = 32 << 20;
/// A stream from before Arrow 0.15 begins with its schema's length. Text reads as far more.
const MAX_LEGACY_SCHEMA_BYTES: u32 = 16 << 20;

/// The error becomes the reason why a file cannot be read.
type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy)]
struct BatchSize {
    rows: usize,
    /// What the rows should come to. Fewer are taken if they turn out to be far more.
    bytes: usize,
    max_row_bytes: usize,
    keeps_scattered: bool,
}

pub(crate) struct IpcFile {
    file: OpenFile,
    index: Index,
    /// The columns that are read, and their places among all.
    schema: SchemaRef,
    places: Vec<usize>,
    /// Each segment, and its batches. A file without batches has one, for its dictionaries.
    segments: Vec<(Range<usize>, Segment)>,
}

impl IpcFile {
    /// `start` is the file's first bytes.
    pub(crate) fn is_stream(file: &OpenFile, start: &[u8]) -> bool {
        let Some(&first) = start.first_chunk() else { return false };
        let len = u32::from_le_bytes(first);
        let has_schema = || {
            let header = file.read(4, len as usize).unwrap_or_default();
            let message = arrow_ipc::root_as_message_with_opts(&ipc_limits(), &header);
            message.is_ok_and(|message| message.header_as_schema().is_some())
        };
        first == message::CONTINUATION || (len <= MAX_LEGACY_SCHEMA_BYTES && has_schema())
    }

    pub(crate) fn open_file(file: OpenFile) -> Result<Self> {
        Ok(file.guarded(|| Index::of_file(&file)).map(|index| Self::new(file, index))?)
    }

    pub(crate) fn open_stream(file: OpenFile) -> Result<Self> {
        Ok(file.guarded(|| Index::of_stream(&file)).map(|index| Self::new(file, index))?)
    }

    fn new(file: OpenFile, index: Index) -> Self {
        let dictionary_bytes = |current: &index::Current| {
            let sizes = current.values().map(|&version| index.dictionaries[version].bytes);
            // Joining a dictionary's pieces holds it twice.
            sizes.fold(0, usize::saturating_add).saturating_mul(2)
        };
        let decoder_bytes = dictionary_bytes(index.last_dictionaries());
        let empty = Segment {
            rows: 0,
            estimate: SizeEstimate { decoder_bytes, ..SizeEstimate::default() },
        };
        let mut segments = vec![(0..0, empty)];
        for (at, batch) in index.batches.iter().enumerate() {
            let SizeEstimate { bytes, decoder_bytes, .. } = segments[segments.len() - 1].1.estimate;
            if bytes > 0
                && bytes.saturating_add(batch.estimate.bytes) > SEGMENT_BYTES.max(decoder_bytes)
            {
                segments.push((at..at, Segment::default()));
            }
            let (batches, Segment { rows, estimate }) = segments.last_mut().expect("there is one");
            batches.end += 1;
            *rows = rows.saturating_add(batch.rows);
            estimate.bytes = estimate.bytes.saturating_add(batch.estimate.bytes);
            estimate.row_bytes = estimate.bytes.div_ceil(1.max(*rows));
            let decoders =
                dictionary_bytes(&batch.dictionaries).saturating_add(batch.estimate.decoder_bytes);
            estimate.decoder_bytes = estimate.decoder_bytes.max(decoders);
            estimate.scattered_bytes = estimate.scattered_bytes.max(batch.estimate.scattered_bytes);
        }
        let (schema, places) =
            (index.schema.clone(), Vec::from_iter(0..index.schema.fields().len()));
        IpcFile { file, index, schema, places, segments }
    }

    /// Its estimates stay those of all the columns.
    pub(super) fn select(self, is_read: &dyn Fn(&str) -> bool) -> Arc<Self> {
        let fields = self.index.schema.fields();
        let places = Vec::from_iter((0..fields.len()).filter(|&at| is_read(fields[at].name())));
        let schema = self.index.schema.project(&places).expect("they are its places").into();
        Arc::new(IpcFile { schema, places, ..self })
    }

    /// Some rows of a segment, with the file's own columns.
    fn batches(
        self: &Arc<Self>,
        segment: usize,
        rows: Range<usize>,
        size: BatchSize,
    ) -> Box<dyn Iterator<Item = Result<RecordBatch>>> {
        let (batches, Segment { rows: all, .. }) = &self.segments[segment];
        if batches.is_empty() {
            return Box::new(
                [self.file.guarded(|| self.empty_batch()).map_err(Into::into)].into_iter(),
            );
        }
        let (share, mut rows_before) = (Share::of(rows, *all), 0);
        let wanted = batches.clone().filter_map(|batch| {
            let (first, rows) = (rows_before, self.index.batches[batch].rows as u64);
            rows_before += rows;
            Some((batch, share.part_of(first, rows)?))
        });
        let (mut rows, file) = (Rows::new(self.clone(), wanted.collect(), size), self.file.clone());
        Box::new(std::iter::from_fn(move || {
            file.guarded(|| rows.next_batch()).map_err(Into::into).transpose()
        }))
    }
}

impl Source for Arc<IpcFile> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn segments(&self) -> Result<Vec<Segment>> {
        Ok(self.segments.iter().map(|(_, segment)| *segment).collect())
    }

    fn footer_bytes(&self) -> usize {
        let pieces: usize = self.index.dictionaries.iter().map(|d| d.pieces.capacity()).sum();
        (self.index.batches.capacity() + pieces) * size_of::<Entry>()
    }

    fn row_counts(&self) -> Vec<usize> {
        self.segments.iter().map(|(_, segment)| segment.rows).collect()
    }

    fn survey(&self, surveys: &mut Surveys) -> Result<()> {
        let Index { batches, dictionaries, .. } = &self.index;
        for column in self.schema.fields() {
            for id in descend(column).iter().filter_map(|field| dictionary_id(field)) {
                let versions = batches.iter().filter_map(|batch| batch.dictionaries.get(&id));
                let sizes = &mut surveys.entry(column.name().clone()).or_default().dictionaries;
                for &version in BTreeSet::from_iter(versions) {
                    sizes.add(DictionarySizes::of_one(dictionaries[version].bytes));
                }
            }
        }
        Ok(())
    }

    fn has_row_groups(&self) -> bool {
        false
    }

    fn read(&self, request: ReadRequest) -> Result<Piece> {
        let ReadRequest {
            context,
            segment,
            rows,
            schema,
            columns,
            batch_bytes,
            max_row_bytes,
            keeps_scattered,
        } = request;
        let (estimate, file) = (self.segments[segment].1.estimate, self.file.clone());
        let growth =
            least_row_bytes(schema.fields()).saturating_sub(least_row_bytes(self.schema.fields()));
        let bytes =
            rows.len().saturating_mul(estimate.row_bytes.saturating_add(growth)).max(rows.len());
        let batch_rows = rows.len().div_ceil(bytes.div_ceil(batch_bytes).max(1)).max(1);
        let size =
            BatchSize { rows: batch_rows, bytes: batch_bytes, max_row_bytes, keeps_scattered };
        let held =
            estimate.decoder_bytes + if keeps_scattered { estimate.scattered_bytes } else { 0 };
        let (mut batches, mut memory) = (self.batches(segment, rows, size), None);
        let mut next = move || {
            if memory.is_none() {
                memory = Some(context.reserve_host(held + bytes.min(batch_bytes))?);
            }
            let Some(own) = batches.next().transpose()? else { return Ok(None) };
            let column = |source: &ColumnSource| match source {
                &ColumnSource::Stored(place) => own.column(place).clone(),
                ColumnSource::Constant(value) => repeat(value, own.num_rows()),
            };
            let batch =
                convert_batch(&Vec::from_iter(columns.iter().map(column)), own.num_rows(), &schema);
            Ok(Some(Batch::Host(batch.map_err(|reason| file.unreadable(reason))?)))
        };
        Ok(Piece::Batches(Box::new(std::iter::from_fn(move || next().transpose()))))
    }
}

fn damaged(what: &str) -> String {
    format!("it is damaged in {what}")
}

#[expect(deprecated, reason = "nothing else says which dictionary a field read from IPC has")]
fn dictionary_id(field: &Field) -> Option<i64> {
    field.dict_id()
}
