//! One Parquet file's footer, and the Arrow types of its columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask, parquet_to_arrow_schema_by_columns};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::checked_pages::CheckedPages;
use super::estimate::{DictionarySizes, RowGroupSize, count, hides_its_size, size_of_chunks};
use super::footer;
use super::headers::ChunkPages;
use super::int96::Int96Needs;
use super::shared::SharedList;
use super::types::{self, StoredLeaf};
use crate::fields::{leaves, map_fields, map_leaves};
use crate::source::OpenFile;
use crate::{Error, Result};

/// What all the files of a table show of its top-level columns, by name. It decides how each is read.
pub type Surveys = HashMap<String, Survey>;

/// What the files show of one column.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    /// Whether its strings may be far larger than the files.
    pub hides_its_size: bool,
    /// Whether it is read in the form that Parquet stores, which is smaller than its own.
    pub is_compact: bool,
    /// Whether a dictionary array is read as the views of its values.
    pub is_expanded: bool,
    /// How large its dictionaries are, if it is a dictionary array.
    pub dictionaries: DictionarySizes,
    /// What its INT96 timestamps need, if it has any.
    pub int96: Int96Needs,
}

/// Whether some column's INT96 timestamps need microseconds, and so its files opened again.
pub fn has_distant_int96(surveys: &Surveys) -> Result<bool> {
    let mut distant = surveys.iter().filter(|(_, survey)| survey.int96.range);
    match distant.clone().filter(|(_, own)| own.int96.nanoseconds).map(|(name, _)| name).min() {
        Some(column) => Err(Error::TimestampsDoNotFit { column: column.clone() }),
        None => Ok(distant.next().is_some()),
    }
}

/// An open file, and the columns that are read of it.
pub struct ParquetFile {
    pub(super) file: OpenFile,
    pub(super) pages: Arc<CheckedPages>,
    /// With the types that the Parquet crate is asked for.
    pub(super) metadata: ArrowReaderMetadata,
    schema: SchemaRef,
    /// Those of each of the schema's columns.
    pub(super) leaves: Vec<std::ops::Range<usize>>,
    /// The schema in the footer.
    declared: SchemaDescriptor,
    /// Whether the footer has an Arrow schema that does not fit its columns.
    is_stale: bool,
    /// The page headers of row groups that are read in several parts, by row group and then leaf.
    pub(super) split_groups: Mutex<HashMap<usize, Arc<SharedList<Arc<ChunkPages>>>>>,
}

impl ParquetFile {
    /// Reads the footer. `is_read` picks columns by name.
    pub fn open(file: OpenFile, surveys: &Surveys, is_read: &dyn Fn(&str) -> bool) -> Result<Self> {
        footer::check_end(&file)?;
        file.guarded(|| Self::load(&file, surveys, is_read))
    }

    fn load(
        file: &OpenFile,
        surveys: &Surveys,
        is_read: &dyn Fn(&str) -> bool,
    ) -> Result<Self, ParquetError> {
        let mut footer = footer::read(file, None)?;
        let written = footer.file_metadata().schema_descr().root_schema_ptr();
        let mut key_values =
            footer.file_metadata().key_value_metadata().cloned().unwrap_or_default();
        let stored = types::stored_schema(&key_values)?;
        let mut stored = Vec::from_iter(stored.iter().flat_map(Schema::fields).flat_map(leaves));

        // Unless Arrow wrote them, the decoder would drop the months of intervals.
        let declared = types::without(&written, types::is_unknown)?;
        let readable = match stored.iter().any(|f| matches!(f.data_type(), DataType::Interval(_))) {
            true => declared.clone(),
            false => types::without(&declared, types::is_interval)?,
        };
        if readable != written {
            footer = footer::read(file, Some(readable))?;
        }
        let to_arrow = |key_values: &Vec<KeyValue>| {
            let columns = footer.file_metadata().schema_descr();
            parquet_to_arrow_schema_by_columns(columns, ProjectionMask::all(), Some(key_values))
        };
        let decoded = to_arrow(&key_values);
        // A tool that changes columns may copy the metadata without knowing what is in it.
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
                    let index = indices.next().expect("it has no end");
                    let stored = stored.get(index).map(|field| field.data_type());
                    let declared = &columns.column(index);
                    change(&StoredLeaf { declared, stored, survey, key_values: &key_values }, field)
                })
            })
        };
        let schema = each_leaf(&decoded, |leaf, field| leaf.meaning(field));
        let wanted = each_leaf(&schema, |leaf, field| leaf.decoded_as(field));
        let pages = Arc::new(CheckedPages::new(file, &footer));
        let options = ArrowReaderOptions::new().with_schema(wanted);
        let metadata = ArrowReaderMetadata::try_new(Arc::new(footer), options)?;
        let (mut places, mut own_leaves, mut end) = (Vec::new(), Vec::new(), 0);
        for (place, field) in schema.fields().iter().enumerate() {
            let start = end;
            end += leaves(field).count();
            if is_read(field.name()) {
                places.push(place);
                own_leaves.push(start..end);
            }
        }
        Ok(ParquetFile {
            file: file.clone(),
            pages,
            metadata,
            schema: schema.project(&places)?.into(),
            leaves: own_leaves,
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

    /// The footer's metadata, if it is true of the file.
    pub fn key_values(&self) -> Option<Vec<KeyValue>> {
        let all = self.metadata.metadata().file_metadata().key_value_metadata();
        (!self.is_stale).then(|| all.cloned().unwrap_or_default())
    }

    /// The memory that it takes while it is open.
    pub fn footer_bytes(&self) -> usize {
        self.metadata.metadata().memory_size()
    }

    /// The rows of each row group.
    pub fn row_counts(&self) -> impl Iterator<Item = usize> {
        self.groups().iter().map(|group| count(group.num_rows()))
    }

    /// An estimate for each row group. It reads a page header of each large column chunk.
    pub fn sizes(&self) -> Result<Vec<RowGroupSize>> {
        let all = Vec::from_iter(0..self.leaves.len());
        (0..self.groups().len()).map(|group| self.size_of(group, &all)).collect()
    }

    pub(super) fn size_of(&self, group: usize, columns: &[usize]) -> Result<RowGroupSize> {
        let group = &self.groups()[group];
        let of_column = |&column: &usize| &group.columns()[self.leaves[column].clone()];
        let chunks = columns.iter().flat_map(of_column);
        self.decode(group, || size_of_chunks(&self.pages, chunks, count(group.num_rows())))
    }

    /// Adds what this file shows of each column. That takes reading those of INT96.
    pub fn survey(&self, surveys: &mut Surveys) -> Result<()> {
        for (field, leaves) in self.schema.fields().iter().zip(&self.leaves) {
            let survey = surveys.entry(field.name().clone()).or_default();
            for group in self.groups() {
                for chunk in &group.columns()[leaves.clone()] {
                    survey.hides_its_size |= hides_its_size(chunk);
                    survey.dictionaries.add(DictionarySizes::of(chunk));
                    if chunk.column_type() == Type::INT96 {
                        let rows = count(group.num_rows());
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

    /// Runs a decoder on a row group's pages.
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
