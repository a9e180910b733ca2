//! What the readers of all formats do.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle::Context;
use gpushuffle_parquet::internal::{Batch, ColumnSource, RowRange, Surveys};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::TypePtr;

use crate::Result;

/// One open input file.
pub(crate) trait Source: Send + Sync {
    /// The columns that are read.
    fn schema(&self) -> &SchemaRef;

    /// Its rows, in order.
    fn segments(&self) -> Result<Vec<Segment>>;

    /// The rows of each segment, which takes no reading.
    fn row_counts(&self) -> Vec<usize>;

    /// Whether its segments are row groups. Those are cheapest to read whole, and threads can share
    /// a large one. Any other segment can be entered at any row, and is read by one thread.
    fn has_row_groups(&self) -> bool;

    /// The memory that it takes while it is open.
    fn footer_bytes(&self) -> usize;

    /// Some rows of a segment.
    fn read(&self, request: ReadRequest) -> Result<Piece>;

    /// Adds what it shows of how its columns must be read.
    fn survey(&self, _: &mut Surveys) -> Result<()> {
        Ok(())
    }

    /// The Parquet type that output should keep for a column.
    fn declared(&self, _column: usize) -> Option<TypePtr> {
        None
    }

    /// The metadata that a Parquet footer should keep.
    fn key_values(&self) -> Option<Vec<KeyValue>> {
        None
    }
}

/// A Parquet row group, or a run of IPC batches.
#[derive(Clone, Copy, Default)]
pub(crate) struct Segment {
    pub(crate) rows: usize,
    pub(crate) estimate: SizeEstimate,
}

/// The memory that reading a segment takes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SizeEstimate {
    /// Pages and dictionaries, while it is being read.
    pub(crate) decoder_bytes: usize,
    /// All its rows, as Arrow.
    pub(crate) bytes: usize,
    pub(crate) row_bytes: usize,
    /// Compressed data that rows point into at will. Unless it is kept, each batch may take a pass.
    pub(crate) scattered_bytes: usize,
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
            scattered_bytes: by(self.scattered_bytes, other.scattered_bytes),
        }
    }
}

pub(crate) struct ReadRequest {
    pub(crate) context: Context,
    pub(crate) segment: usize,
    pub(crate) rows: Range<usize>,
    /// What the rows must become, and where each of those columns comes from.
    pub(crate) schema: SchemaRef,
    pub(crate) columns: Arc<[ColumnSource]>,
    /// What a batch on the host should come to, and the most that a single row may be.
    pub(crate) batch_bytes: usize,
    pub(crate) max_row_bytes: usize,
    /// Whether there is room for [`SizeEstimate::scattered_bytes`].
    pub(crate) keeps_scattered: bool,
}

/// How a source gives rows.
pub(crate) enum Piece {
    /// For the device to decode, together with those of other files.
    Pages(RowRange),
    Batches(Box<dyn Iterator<Item = Result<Batch>>>),
}
