//! One Parquet input: its footer, and its rows.

mod footer;
mod int96;
mod pages;
mod thrift;
mod types;
mod weight;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask, parquet_to_arrow_schema_by_columns};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, TypePtr};

pub(crate) use self::int96::Int96Needs;
use self::pages::Pages;
use self::types::Leaf;
use self::weight::{count, hides_its_size};
use super::Selection;
use super::source::{BatchSize, Batches, Handle, Source, Stretch, Surveys};
use crate::Result;
use crate::columns::{leaves, map_fields, map_leaves};

pub(crate) struct ParquetFile {
    file: Handle,
    pages: Arc<Pages>,
    /// With the types that the decoder is asked for.
    metadata: ArrowReaderMetadata,
    /// The columns that are read, with their places among all and their leaves.
    schema: SchemaRef,
    places: Vec<usize>,
    mask: ProjectionMask,
    /// The schema in the footer.
    declared: TypePtr,
    /// Whether the footer has an Arrow schema that does not fit its columns.
    is_stale: bool,
}

impl ParquetFile {
    pub(crate) fn open(file: Handle, surveys: &Surveys, selection: &Selection) -> Result<Self> {
        footer::check_end(&file)?;
        file.guarded(|| Self::load(&file, surveys, selection))
    }

    fn load(file: &Handle, surveys: &Surveys, selection: &Selection) -> Result<Self, ParquetError> {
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
        let each_leaf = |schema: &Schema, change: fn(&Leaf, Field) -> Field| {
            let mut indices = 0..;
            map_fields(schema, |column| {
                let survey = surveys.get(column.name()).copied().unwrap_or_default();
                map_leaves(column, &mut |field| {
                    let index = indices.next().expect("it has no end");
                    let stored = stored.get(index).map(|field| field.data_type());
                    let declared = &columns.column(index);
                    change(&Leaf { declared, stored, survey, key_values: &key_values }, field)
                })
            })
        };
        let schema = each_leaf(&decoded, |leaf, field| leaf.meaning(field));
        let wanted = each_leaf(&schema, |leaf, field| leaf.decoded_as(field));
        let pages = Arc::new(Pages::new(file, &footer));
        let options = ArrowReaderOptions::new().with_schema(wanted);
        let metadata = ArrowReaderMetadata::try_new(Arc::new(footer), options)?;
        let places = selection.places_in(&schema);
        // A group without leaves is no column, so the roots go by name.
        let roots = declared.get_fields().iter().enumerate();
        let roots = roots.filter(|(_, root)| selection.has(root.name())).map(|(at, _)| at);
        let (mask, schema) =
            (ProjectionMask::roots(&columns, roots), schema.project(&places)?.into());
        Ok(ParquetFile {
            file: file.clone(),
            pages,
            metadata,
            schema,
            places,
            mask,
            declared,
            is_stale,
        })
    }

    /// The Parquet type of a column of the schema.
    pub(crate) fn declared(&self, column: usize) -> Option<TypePtr> {
        let name = self.schema.fields().get(column)?.name();
        self.declared
            .get_fields()
            .get(self.places[column])
            .filter(|own| own.name() == name)
            .cloned()
    }

    /// The footer's metadata, if it is true of the file.
    pub(crate) fn key_values(&self) -> Option<Vec<KeyValue>> {
        let all = self.metadata.metadata().file_metadata().key_value_metadata();
        (!self.is_stale).then(|| all.cloned().unwrap_or_default())
    }

    /// Adds what this file shows of each column. That takes reading those of INT96.
    pub(crate) fn survey(&self, surveys: &mut Surveys) -> Result<()> {
        for group in self.groups() {
            for (leaf, chunk) in self.chunks(group) {
                let name = group.schema_descr().get_column_root(leaf).name();
                let survey = surveys.entry(name.to_owned()).or_default();
                survey.hides_its_size |= hides_its_size(chunk);
                if chunk.column_type() == Type::INT96 {
                    let rows = count(group.num_rows());
                    self.decode(group, || survey.int96.add(&self.pages, chunk, rows))?;
                }
            }
        }
        Ok(())
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// Those that are read, by their leaves.
    fn chunks<'a>(
        &'a self,
        group: &'a RowGroupMetaData,
    ) -> impl Iterator<Item = (usize, &'a ColumnChunkMetaData)> {
        group.columns().iter().enumerate().filter(|(leaf, _)| self.mask.leaf_included(*leaf))
    }

    /// Runs the decoder on a row group's pages.
    fn decode<T, E: ToString>(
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
}

impl Source for ParquetFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn stretches(&self) -> Result<Vec<Stretch>> {
        let stretch = |group| {
            let rows = count(RowGroupMetaData::num_rows(group));
            let chunks = self.chunks(group).map(|(_, chunk)| chunk);
            let weight = self.decode(group, || weight::weight(&self.pages, chunks, rows))?;
            Ok(Stretch { rows, weight })
        };
        self.groups().iter().map(stretch).collect()
    }

    fn footer_bytes(&self) -> usize {
        self.metadata.metadata().memory_size()
    }

    fn read(&self, index: usize, rows: Range<usize>, size: BatchSize) -> Result<Batches<'_>> {
        if rows.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let (group, pages) = (&self.groups()[index], Pages::clone(&self.pages));
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(pages, self.metadata.clone())
                .with_row_groups(vec![index])
                .with_projection(self.mask.clone())
                .with_batch_size(size.rows);
        if rows.len() < count(group.num_rows()) {
            builder = builder.with_offset(rows.start).with_limit(rows.len());
        }
        let (mut reader, mut rows_read) = (self.decode(group, || builder.build())?, 0);
        let mut next = move || {
            let batch = self.decode(group, || reader.next().transpose())?;
            rows_read += batch.as_ref().map_or(0, RecordBatch::num_rows);
            if batch.is_none() && rows_read != rows.len() {
                let reason =
                    format!("row group {index} holds {rows_read} rows, not {}", rows.len());
                return Err(self.file.unreadable(reason));
            }
            Ok(batch)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    fn as_parquet(&self) -> Option<&ParquetFile> {
        Some(self)
    }
}
