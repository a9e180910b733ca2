//! Reads and writes JSON Lines: one object on each line, perhaps compressed.
//!
//! The text says neither its types nor its row count, so it is read twice. `index` first scans all
//! of a dataset's files. `rows` then decodes ranges of them with `arrow-json`, whose own handling of
//! objects and numbers is replaced by `decode` and `values`, so that no value is lost or rounded.
//! `short_values` is a fast path around it.

mod chunks;
mod compression;
mod decode;
mod index;
mod recognize;
mod rows;
mod scan;
mod shape;
mod short_values;
#[cfg(test)]
mod tests;
mod tokens;
mod types;
mod values;
mod write;
mod write_values;

use std::sync::Arc;

use arrow_schema::SchemaRef;
use gpushuffle_parquet::internal::{OpenFile, least_row_bytes};

pub(crate) use self::index::{FileIndex, Indexer, ScanRequest, ScanResult};
pub(crate) use self::recognize::advice_for_csv;
use self::rows::RowReader;
pub(crate) use self::types::{readable_schema, schema_from_text, schema_to_text};
pub(super) use self::write::JsonEncoder;
use super::{ReadRequest, Segment, SizeEstimate, Source, SourceRows};
use crate::Result;
use crate::dataset::Projection;

const MAX_LINE_BYTES: usize = 64 << 20;
/// How deep objects and arrays may nest. The line's own object counts as 1.
const MAX_DEPTH: usize = 50;
/// How many fields, at any depth, the files of one input may have between them.
const MAX_FIELDS: usize = 10_000;
const CHANGED: &str = "it has changed since the job began";

/// What the scan found out about a file. It takes the place of a footer.
pub(crate) struct JsonLayout {
    pub(crate) index: FileIndex,
    /// All its columns. The files of a dataset share this.
    pub(crate) schema: SchemaRef,
    /// A key that `schema` lacks is an error if this selects it, and is ignored otherwise.
    pub(crate) projection: Arc<Projection>,
}

#[derive(Clone)]
pub(crate) struct JsonFile {
    file: OpenFile,
    layout: Arc<JsonLayout>,
    /// The selected columns.
    schema: SchemaRef,
    padding_bytes: usize,
}

impl JsonFile {
    pub(crate) fn open(
        file: OpenFile,
        layout: &Arc<JsonLayout>,
        is_read: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        if file.len != layout.index.len {
            return Err(file.unreadable(CHANGED).into());
        }
        let fields = layout.schema.fields();
        let selected = Vec::from_iter((0..fields.len()).filter(|&at| is_read(fields[at].name())));
        let schema: SchemaRef =
            layout.schema.project(&selected).expect("the indices are valid").into();
        Ok(JsonFile {
            file,
            layout: layout.clone(),
            padding_bytes: decode::padding_bytes(&schema),
            schema,
        })
    }

    /// The memory for decoding one chunk.
    fn parser_bytes(&self) -> usize {
        self.layout.index.parser_bytes + self.padding_bytes
    }
}

impl Source for JsonFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn segments(&self) -> Result<Vec<Segment>> {
        let (index, fixed) = (&self.layout.index, least_row_bytes(self.schema.fields()));
        let decoder_bytes = index.reader_bytes + index.longest_chunk + self.parser_bytes();
        // A long line is one row, however short the others are.
        let long_row = index.longest_chunk.saturating_sub(2 * chunks::CHUNK_BYTES);
        let segment = |&index::TextSegment { rows, variable_bytes, .. }| {
            let bytes = fixed.saturating_mul(rows).saturating_add(variable_bytes);
            let (row_bytes, decoder_bytes) =
                (bytes.div_ceil(rows.max(1)), decoder_bytes + long_row);
            let estimate = SizeEstimate { decoder_bytes, bytes, row_bytes, view_data_bytes: 0 };
            Segment { rows, estimate }
        };
        Ok(index.segments.iter().map(segment).collect())
    }

    fn row_counts(&self) -> Vec<usize> {
        self.layout.index.segments.iter().map(|segment| segment.rows).collect()
    }

    fn has_row_groups(&self) -> bool {
        false
    }

    fn footer_bytes(&self) -> usize {
        size_of_val(&*self.layout.index.segments)
    }

    fn read(&self, request: ReadRequest) -> Result<SourceRows> {
        let mut reader = RowReader::new(self.clone(), request);
        Ok(SourceRows::Batches(Box::new(std::iter::from_fn(move || {
            reader.next_batch().transpose()
        }))))
    }
}
