//! The trait that each input format implements, and the types of its requests and estimates.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use gpushuffle::Context;
use gpushuffle_parquet::internal::{Batch, ColumnSource, RowRange, Surveys, convert_batch, repeat};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::TypePtr;

use crate::Result;

/// One open input file, as a schema and a list of [`Segment`]s that can be read independently.
///
/// Every rank opens every file once or more to inspect it, closes it, and opens it again to read
/// its own rows. So opening should be cheap, and must give the same schema and segments each time.
///
/// A damaged file must give [`Error::Unreadable`](crate::Error::Unreadable), never a panic.
/// `OpenFile::unreadable` makes that error, and `OpenFile::guarded` wraps a decoder that may panic.
pub(crate) trait Source: Send + Sync {
    /// The selected columns, in the file's order and with its own types.
    fn schema(&self) -> &SchemaRef;

    /// The file's segments in order. Their row counts must be exact, since they divide the rows
    /// among ranks before any is read. This is called only during inspection, and may do I/O.
    fn segments(&self) -> Result<Vec<Segment>>;

    /// The row count of each segment, without I/O. It is called when the file is reopened, to check
    /// that it has not changed.
    fn row_counts(&self) -> Vec<usize>;

    /// Whether the segments are row groups, which [`read`](Self::read) returns as pages. Ranks then
    /// get whole segments, and several threads may read ranges of a large one. Otherwise a rank's
    /// rows may start anywhere in a segment, and one thread reads them.
    fn has_row_groups(&self) -> bool;

    /// The host memory that this source holds while it is open, such as a decoded footer or an
    /// index.
    fn footer_bytes(&self) -> usize;

    /// Starts to read a range of rows of one segment. Several threads may call this on one source,
    /// and each holds a lock on the file for the call, so leave the decoding to the result.
    fn read(&self, request: ReadRequest) -> Result<SourceRows>;

    /// The bytes that reading a segment needs, unless it reads them from start to end.
    fn stored_ranges(&self, _segment: usize) -> Vec<Range<u64>> {
        Vec::new()
    }

    /// Adds, by column name, what this file shows about how a column must be read in all the files:
    /// the sizes of its dictionaries, for example.
    fn survey(&self, _: &mut Surveys) -> Result<()> {
        Ok(())
    }

    /// A column's Parquet type, which Parquet output keeps if all the files agree on it.
    fn parquet_type(&self, _column: usize) -> Option<TypePtr> {
        None
    }

    /// The key-value metadata of a Parquet footer, which Parquet output keeps if it still applies.
    fn parquet_key_values(&self) -> Option<Vec<KeyValue>> {
        None
    }
}

/// Consecutive rows of a file that can be decoded without the others: a Parquet row group, or a run
/// of IPC batches or of JSON lines.
#[derive(Clone, Copy, Default)]
pub(crate) struct Segment {
    pub(crate) rows: usize,
    pub(crate) estimate: SizeEstimate,
}

/// An estimate of the memory that reading a segment takes. The read budget is computed from it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SizeEstimate {
    /// What the decoder holds while it reads, such as pages and dictionaries.
    pub(crate) decoder_bytes: usize,
    /// The size of all the rows, as Arrow arrays.
    pub(crate) bytes: usize,
    /// The average size of a row, as Arrow arrays.
    pub(crate) row_bytes: usize,
    /// The decompressed size of the compressed data buffers of view arrays. Views may point
    /// anywhere in those, so unless they are cached, each batch may decompress them again.
    pub(crate) view_data_bytes: usize,
}

impl SizeEstimate {
    pub(crate) fn max(self, other: Self) -> Self {
        self.combine(other, usize::max)
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.combine(other, usize::saturating_add)
    }

    fn combine(self, other: Self, by: fn(usize, usize) -> usize) -> Self {
        SizeEstimate {
            decoder_bytes: by(self.decoder_bytes, other.decoder_bytes),
            bytes: by(self.bytes, other.bytes),
            row_bytes: by(self.row_bytes, other.row_bytes),
            view_data_bytes: by(self.view_data_bytes, other.view_data_bytes),
        }
    }
}

/// The rows that [`Source::read`] must return, and their form.
pub(crate) struct ReadRequest {
    /// The source must reserve the host memory of its decoder here.
    pub(crate) context: Context,
    /// An index into [`Source::segments`].
    pub(crate) segment: usize,
    /// The rows, counted from the start of the segment. If the range is empty, a format that has
    /// dictionaries must return them in an empty batch.
    pub(crate) rows: Range<usize>,
    /// The schema that the batches must have. Its types may be wider than the file's, or have
    /// another layout. `convert_batch` converts to it.
    pub(crate) schema: SchemaRef,
    /// For each field of `schema`, a column of [`Source::schema`] or a constant: a Hive value, or
    /// the null of a column that the file lacks.
    pub(crate) columns: Arc<[ColumnSource]>,
    /// The target size of a batch on the host.
    pub(crate) batch_bytes: usize,
    /// A single row that is larger than this is an error.
    pub(crate) max_row_bytes: usize,
    /// Whether the budget has room to cache [`SizeEstimate::view_data_bytes`].
    pub(crate) caches_view_data: bool,
}

impl ReadRequest {
    /// Gives a batch of [`Source::schema`] the requested columns and types.
    pub(super) fn arrange(&self, batch: &RecordBatch) -> Result<RecordBatch, String> {
        let column = |source: &ColumnSource| match source {
            &ColumnSource::Stored(index) => batch.column(index).clone(),
            ColumnSource::Constant(value) => repeat(value, batch.num_rows()),
        };
        let arrays = Vec::from_iter(self.columns.iter().map(column));
        convert_batch(&arrays, batch.num_rows(), &self.schema)
    }
}

/// The rows that [`Source::read`] returns.
pub(crate) enum SourceRows {
    /// Parquet pages, which the device decodes together with those of other files.
    Pages(RowRange),
    /// Batches that the source decodes as they are asked for, in order and on the calling thread.
    Batches(Box<dyn Iterator<Item = Result<Batch>>>),
}
