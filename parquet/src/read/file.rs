//! An open Parquet file: its footer, and the Arrow types of its columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask, parquet_to_arrow_schema_by_columns};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::checked_file::CheckedFile;
use super::estimate::{
    DictionarySizes, RowGroupSize, clamp_count, lacks_decoded_size, size_of_chunks,
};
use super::footer;
use super::headers::ChunkPages;
use super::int96::Int96Needs;
use super::lazy_list::LazyList;
use super::types::{self, StoredLeaf};
use crate::fields::{leaves, map_fields, map_leaves};
use crate::source::OpenFile;
use crate::{Error, Result};

/// Facts about each top-level column, by name, gathered from all the files of a table. They decide
/// the type that each column is read as.
pub type Surveys = HashMap<String, Survey>;

/// Facts about one column, gathered from all the files of a table.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    /// Whether a footer lacks the decoded size of its strings, which may be far larger than the
    /// files.
    pub hides_its_size: bool,
    /// Whether it is read in the narrower type that Parquet stores it in.
    pub is_compact: bool,
    /// Whether a dictionary array is read as string views of its values.
    pub is_expanded: bool,
    /// How large its dictionaries are, if it is a dictionary array.
    pub dictionaries: DictionarySizes,
    /// The range and precision that its INT96 timestamps need, if it has any.
    pub int96: Int96Needs,
}

/// Whether some column's INT96 timestamps are outside the range of nanoseconds. Its files must then
/// be opened again, to read it as microseconds.
pub fn has_distant_int96(surveys: &Surveys) -> Result<bool> {
    let mut distant = surveys.iter().filter(|(_, survey)| survey.int96.range);
    match distant.clone().filter(|(_, survey)| survey.int96.nanoseconds).map(|(name, _)| name).min()
    {
        Some(column) => Err(Error::TimestampsDoNotFit { column: column.clone() }),
        None => Ok(distant.next().is_some()),
    }
}

/// An open Parquet file, and which of its columns are read.
pub struct ParquetFile {
    pub(super) file: OpenFile,
    pub(super) pages: Arc<CheckedFile>,
    /// The footer, with the Arrow types that the `parquet` crate is asked to decode to.
    pub(super) metadata: ArrowReaderMetadata,
    schema: SchemaRef,
    /// For each column of `schema`, the indices of its leaves in the file.
    pub(super) leaves: Vec<Range<usize>>,
    /// The Parquet schema in the footer.
    declared: SchemaDescriptor,
    /// Whether the footer has an Arrow schema that does not match the file's columns.
    is_stale: bool,
    /// A cache of page headers for row groups that are read in several ranges, by row group and
    /// then by leaf.
    pub(super) split_groups: Mutex<HashMap<usize, Arc<LazyList<Arc<ChunkPages>>>>>,
}

impl ParquetFile {
    /// Reads the footer. `is_read` picks columns by name.
    pub fn open(file: OpenFile, surveys: &Surveys, is_read: &dyn Fn(&str) -> bool) -> Result<Self> {
        let range = footer::locate(&file)?;
        file.guarded(|| Self::load(&file, &range, surveys, is_read))
    }

    fn load(
        file: &OpenFile,
        range: &Range<u64>,
        surveys: &Surveys,
        is_read: &dyn Fn(&str) -> bool,
    ) -> Result<Self, ParquetError> {
        let mut footer = footer::read(file, range, None)?;
        let written = footer.file_metadata().schema_descr().root_schema_ptr();
        let mut key_values =
            footer.file_metadata().key_value_metadata().cloned().unwrap_or_default();
        let stored = types::stored_schema(&key_values)?;
        let mut stored = Vec::from_iter(stored.iter().flat_map(Schema::fields).flat_map(leaves));

        // Unless Arrow wrote the file, the `parquet` crate would drop the months of intervals, so
        // they are read as bytes.
        let declared = types::unannotated(&written, types::is_unknown)?;
        let readable = match stored.iter().any(|f| matches!(f.data_type(), DataType::Interval(_))) {
            true => declared.clone(),
            false => types::unannotated(&declared, types::is_interval)?,
        };
        if readable != written {
            footer = footer::read(file, range, Some(readable))?;
        }
        let to_arrow = |key_values: &Vec<KeyValue>| {
            let columns = footer.file_metadata().schema_descr();
            parquet_to_arrow_schema_by_columns(columns, ProjectionMask::all(), Some(key_values))
        };
        let decoded = to_arrow(&key_values);
        // A tool that changes columns may copy the old Arrow schema along with the other metadata.
        let is_stale = decoded.is_err();
        let decoded = decoded.or_else(|_| {
            stored.clear();
            key_values.retain(|pair| pair.key != ARROW_SCHEMA_META_KEY);
            to_arrow(&key_values)
        })?;

        let columns = SchemaDescriptor::new(declared.clone());
        let each_leaf = |schema: &Schema, change: fn(&StoredLeaf, Field) -> Field| {
            let mut indices = 0..;
            map_fields(schema, |column| {
                let survey = surveys.get(column.name()).copied().unwrap_or_default();
                map_leaves(column, &mut |field| {
                    let index = indices.next().expect("the range is endless");
                    let stored = stored.get(index).map(|field| field.data_type());
                    let declared = &columns.column(index);
                    change(&StoredLeaf { declared, stored, survey, key_values: &key_values }, field)
                })
            })
        };
        let schema = each_leaf(&decoded, |leaf, field| leaf.table_field(field));
        let wanted = each_leaf(&schema, |leaf, field| leaf.decoder_field(field));
        let pages = Arc::new(CheckedFile::new(file, &footer));
        let options = ArrowReaderOptions::new().with_schema(wanted);
        let metadata = ArrowReaderMetadata::try_new(Arc::new(footer), options)?;
        let (mut indices, mut leaf_ranges, mut end) = (Vec::new(), Vec::new(), 0);
        for (index, field) in schema.fields().iter().enumerate() {
            let start = end;
            end += leaves(field).count();
            if is_read(field.name()) {
                indices.push(index);
                leaf_ranges.push(start..end);
            }
        }
        Ok(ParquetFile {
            file: file.clone(),
            pages,
            metadata,
            schema: schema.project(&indices)?.into(),
            leaves: leaf_ranges,
            declared: columns,
            is_stale,
            split_groups: Mutex::default(),
        })
    }

    /// The columns that are read.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The Parquet type of a column of the schema.
    pub fn declared(&self, column: usize) -> Option<TypePtr> {
        Some(self.declared.get_column_root_ptr(self.leaves.get(column)?.start))
    }

    /// The footer's key-value metadata, or `None` if its Arrow schema does not match the file.
    pub fn key_values(&self) -> Option<Vec<KeyValue>> {
        let all = self.metadata.metadata().file_metadata().key_value_metadata();
        (!self.is_stale).then(|| all.cloned().unwrap_or_default())
    }

    /// The memory that the decoded footer takes.
    pub fn footer_bytes(&self) -> usize {
        self.metadata.metadata().memory_size()
    }

    /// The rows of each row group.
    pub fn row_counts(&self) -> impl Iterator<Item = usize> {
        self.groups().iter().map(|group| clamp_count(group.num_rows()))
    }

    /// An estimate for each row group. It reads a page header of each large column chunk.
    pub fn sizes(&self) -> Result<Vec<RowGroupSize>> {
        let all = Vec::from_iter(0..self.leaves.len());
        let chunks = (0..self.groups().len()).flat_map(|group| self.chunks_read(group));
        let mut headers =
            self.file.prefetch(&Vec::from_iter(chunks.flat_map(super::estimate::probed_ranges)));
        headers.as_mut().map(|headers| headers.start());
        (0..self.groups().len()).map(|group| self.size_of(group, &all)).collect()
    }

    /// Where a row group's pages are, for the columns that are read.
    pub fn stored_ranges(&self, group: usize) -> Vec<Range<u64>> {
        let range = |chunk: &ColumnChunkMetaData| {
            let start = clamp_count(footer::start_of(chunk)) as u64;
            start..start + clamp_count(chunk.compressed_size()) as u64
        };
        self.chunks_read(group).map(range).collect()
    }

    fn chunks_read(&self, group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.leaves.iter().flat_map(move |leaves| &self.groups()[group].columns()[leaves.clone()])
    }

    pub(super) fn size_of(&self, group: usize, columns: &[usize]) -> Result<RowGroupSize> {
        let group = &self.groups()[group];
        let of_column = |&column: &usize| &group.columns()[self.leaves[column].clone()];
        let chunks = columns.iter().flat_map(of_column);
        self.decode(group, || size_of_chunks(&self.pages, chunks, clamp_count(group.num_rows())))
    }

    /// Adds this file's facts about each column to `surveys`. INT96 columns must be decoded for
    /// that.
    pub fn survey(&self, surveys: &mut Surveys) -> Result<()> {
        for (field, leaves) in self.schema.fields().iter().zip(&self.leaves) {
            let survey = surveys.entry(field.name().clone()).or_default();
            for group in self.groups() {
                for chunk in &group.columns()[leaves.clone()] {
                    survey.hides_its_size |= lacks_decoded_size(chunk);
                    survey.dictionaries.add(DictionarySizes::of(chunk));
                    if chunk.column_type() == Type::INT96 {
                        let rows = clamp_count(group.num_rows());
                        self.decode(group, || survey.int96.add(&self.pages, chunk, rows))
                            .map_err(|error| in_column(field.name(), error))?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub(super) fn chunk(&self, group: usize, leaf: usize) -> &ColumnChunkMetaData {
        self.groups()[group].column(leaf)
    }

    /// Runs a decoder on a row group's pages. If it fails and the pages look encrypted, the error
    /// says that.
    pub(super) fn decode<T, E: ToString>(
        &self,
        group: &RowGroupMetaData,
        run: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        self.file.guarded(run).map_err(|error| {
            match group.columns().iter().any(|chunk| footer::is_encrypted(&self.file, chunk)) {
                true => self.file.unreadable(footer::ENCRYPTED),
                false => error,
            }
        })
    }

    /// The error for damage in one of the file's leaves.
    pub(super) fn damaged(&self, leaf: usize, reason: &str) -> Error {
        in_column(self.declared.get_column_root(leaf).name(), self.file.unreadable(reason))
    }
}

/// Adds the column's name to an error that names only the file.
pub(super) fn in_column(column: &str, error: Error) -> Error {
    match error {
        Error::Unreadable { name, reason } if reason != footer::ENCRYPTED => {
            Error::Unreadable { name, reason: format!("in column {column:?}: {reason}") }
        }
        other => other,
    }
}
