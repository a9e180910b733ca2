//! One Parquet input: its footer, and its rows.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use crate::parquet_types::{Int96Needs, without_intervals};
use crate::parquet_weight::{Weight, count, hides_its_size};
use crate::{Error, Result};

const MAGIC: &[u8; 4] = b"PAR1";

pub(crate) struct ParquetFile {
    path: PathBuf,
    /// Only for looking ahead: readers share no file position.
    file: Arc<File>,
    metadata: ArrowReaderMetadata,
    /// The schema in the footer.
    declared: TypePtr,
}

/// What the files show of one top-level column.
#[derive(Clone, Copy, Default)]
pub(crate) struct Survey {
    pub(crate) hides_its_size: bool,
    pub(crate) int96: Int96Needs,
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
        let load = |options| guarded(path, || ArrowReaderMetadata::load(&file, options));
        let metadata = load(ArrowReaderOptions::new())?;
        let declared = metadata.parquet_schema().root_schema_ptr();
        let plain = guarded(path, || without_intervals(&declared))?;
        let is_from_arrow =
            key_values(&metadata).iter().any(|pair| pair.key == ARROW_SCHEMA_META_KEY);
        let metadata = match is_from_arrow || plain == declared {
            true => metadata,
            false => load(
                ArrowReaderOptions::new()
                    .with_parquet_schema(Arc::new(SchemaDescriptor::new(plain))),
            )?,
        };
        Ok(ParquetFile { path: path.to_owned(), file: Arc::new(file), metadata, declared })
    }

    /// Makes the columns come out with the types that they have in `schema`.
    pub(crate) fn with_types_of(mut self, schema: &Schema) -> Result<Self> {
        let pairs = self.schema().fields().iter().zip(schema.fields());
        let fields =
            pairs.map(|(own, wanted)| Field::clone(own).with_data_type(wanted.data_type().clone()));
        let wanted =
            Schema::new_with_metadata(Vec::from_iter(fields), self.schema().metadata().clone());
        if wanted != **self.schema() {
            let options = ArrowReaderOptions::new().with_schema(Arc::new(wanted));
            let footer = self.metadata.metadata().clone();
            self.metadata = guarded(&self.path, || ArrowReaderMetadata::try_new(footer, options))?;
        }
        Ok(self)
    }

    pub(crate) fn declared_columns(&self) -> &[TypePtr] {
        self.declared.get_fields()
    }

    pub(crate) fn key_values(&self) -> &[KeyValue] {
        key_values(&self.metadata)
    }

    /// Adds what this file shows of each column. That takes reading those of INT96.
    pub(crate) fn survey(&self, columns: &mut [Survey]) -> Result<()> {
        for group in self.metadata.metadata().row_groups() {
            for (leaf, chunk) in group.columns().iter().enumerate() {
                let Some(column) = columns.get_mut(group.schema_descr().get_column_root_idx(leaf))
                else {
                    continue;
                };
                column.hides_its_size |= hides_its_size(chunk);
                if chunk.column_type() == Type::INT96 {
                    guarded(&self.path, || {
                        column.int96.add(&self.file, chunk, count(group.num_rows()))
                    })?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn footer_bytes(&self) -> usize {
        self.metadata.metadata().memory_size()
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

    pub(crate) fn weight(&self, group: usize) -> Result<Weight> {
        guarded(&self.path, || Weight::of(&self.file, self.metadata.metadata().row_group(group)))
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

fn key_values(metadata: &ArrowReaderMetadata) -> &[KeyValue] {
    metadata.metadata().file_metadata().key_value_metadata().map_or(&[], Vec::as_slice)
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
