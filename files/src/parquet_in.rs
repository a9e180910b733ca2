//! One Parquet input: its row groups, the memory that reading them takes, and their rows.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::{Error, Result};

const MAGIC: &[u8; 4] = b"PAR1";
/// Writers keep pages and dictionaries near 1 MiB, and a reader holds one of each and the input.
const DECODER_BYTES_PER_COLUMN: usize = 3 << 20;
/// A string's view, which is more than its offset.
const BYTES_PER_STRING: usize = 16;

pub(crate) struct ParquetFile {
    path: PathBuf,
    metadata: ArrowReaderMetadata,
}

/// Estimates of the memory that a row group takes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weight {
    /// Pages and dictionaries, while it is being read.
    pub(crate) decoder_bytes: usize,
    /// All its rows, as Arrow.
    pub(crate) bytes: usize,
    pub(crate) row_bytes: usize,
}

impl Weight {
    pub(crate) fn max(self, other: Weight) -> Weight {
        Weight {
            decoder_bytes: self.decoder_bytes.max(other.decoder_bytes),
            bytes: self.bytes.max(other.bytes),
            row_bytes: self.row_bytes.max(other.row_bytes),
        }
    }
}

impl ParquetFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for its writer, and Parquet cannot be read from one.
        let facts = path.metadata().map_err(Error::io("read", path))?;
        if !facts.is_file() {
            return Err(Error::UnknownFormat { path: path.to_owned() });
        }
        let file = File::open(path).map_err(Error::io("read", path))?;
        let has_magic = |at: u64| {
            let mut bytes = [0; 4];
            file.read_exact_at(&mut bytes, at).is_ok() && &bytes == MAGIC
        };
        match (has_magic(0), facts.len() >= 12 && has_magic(facts.len() - 4)) {
            (false, _) => return Err(Error::UnknownFormat { path: path.to_owned() }),
            (true, false) => {
                return Err(unreadable(path, "it is cut short: its footer is missing"));
            }
            (true, true) => {}
        }
        let metadata = guarded(path, || ArrowReaderMetadata::load(&file, Default::default()))?;
        Ok(ParquetFile { path: path.to_owned(), metadata })
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub(crate) fn row_groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    pub(crate) fn rows(&self, group: usize) -> usize {
        count(self.metadata.metadata().row_group(group).num_rows())
    }

    pub(crate) fn weight(&self, group: usize) -> Weight {
        let columns = self.metadata.metadata().row_group(group).columns();
        let decoder = |column: &ColumnChunkMetaData| {
            (count(column.compressed_size()) + count(column.uncompressed_size()))
                .min(DECODER_BYTES_PER_COLUMN)
        };
        let bytes = columns.iter().map(decoded_bytes).fold(0, usize::saturating_add);
        let row_bytes = bytes.div_ceil(self.rows(group).max(1));
        Weight { decoder_bytes: columns.iter().map(decoder).sum(), bytes, row_bytes }
    }

    /// Some rows of a row group, in batches.
    pub(crate) fn read(
        &self,
        group: usize,
        rows: Range<usize>,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let path = &self.path;
        let file = File::open(path).map_err(Error::io("read", path))?;
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone())
                .with_row_groups(vec![group])
                .with_batch_size(batch_rows);
        if rows.len() < self.rows(group) {
            builder = builder.with_offset(rows.start).with_limit(rows.len());
        }
        let (mut reader, mut rows_read) = (guarded(path, || builder.build())?, 0);
        let mut next = move || {
            let batch = guarded(path, || reader.next().transpose())?;
            rows_read += batch.as_ref().map_or(0, RecordBatch::num_rows);
            if batch.is_none() && rows_read != rows.len() {
                let reason =
                    format!("row group {group} holds {rows_read} rows, not {}", rows.len());
                return Err(unreadable(path, reason));
            }
            Ok(batch)
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

fn decoded_bytes(column: &ColumnChunkMetaData) -> usize {
    let values = count(column.num_values());
    let width = match column.column_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE | Type::INT96 => 8,
        Type::FIXED_LEN_BYTE_ARRAY => count(column.column_descr().type_length().into()),
        Type::BYTE_ARRAY => {
            // A dictionary hides how long the strings are, so the extremes stand in for them.
            let extremes = column.statistics().map(|s| [s.min_bytes_opt(), s.max_bytes_opt()]);
            let typical =
                extremes.into_iter().flatten().flatten().map(<[u8]>::len).sum::<usize>() / 2;
            let guess = count(column.uncompressed_size()).max(values.saturating_mul(typical));
            let text = column.unencoded_byte_array_data_bytes().map_or(guess, count);
            return text.saturating_add(values.saturating_mul(BYTES_PER_STRING));
        }
    };
    let is_decimal = column.column_descr().type_precision() > 0;
    values.saturating_mul(if is_decimal { width.max(16) } else { width })
}

/// A damaged footer can hold any number.
fn count(number: i64) -> usize {
    number.clamp(0, 1 << 48) as usize
}

/// Runs the decoder, which meets some damage with a panic.
fn guarded<T, E: ToString>(path: &Path, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| unreadable(path, error.to_string())),
        Err(_) => Err(unreadable(path, "its data is damaged")),
    }
}

fn unreadable(path: &Path, reason: impl Into<String>) -> Error {
    Error::Unreadable { path: path.to_owned(), reason: reason.into() }
}
