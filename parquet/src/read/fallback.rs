//! Decodes the columns that the kernels cannot, with the `parquet` crate on the host.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use gpushuffle_memory::{Context, Reservation};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::checked_file::CheckedFile;
use super::file::in_column;
use super::headers::wrong_row_count;
use super::plan::{ColumnSource, RowRange};
use super::row_sizes::fitting_rows;
use crate::fields::least_row_bytes;
use crate::{Error, Result, convert};

/// Reads some of a table's columns for one row range, in batches.
pub(super) struct Fallback {
    range: RowRange,
    /// Those columns, in the table's types.
    schema: SchemaRef,
    /// Their indices in the file's schema.
    columns: Vec<usize>,
    batch_rows: usize,
    reader: Option<ParquetRecordBatchReader>,
    rows_read: usize,
    _memory: Option<Reservation>,
}

impl Fallback {
    /// `wanted` are indices of the table's columns, none of which may be a constant.
    pub(super) fn new(
        context: &Context,
        range: &RowRange,
        (table, wanted): (&Schema, &[usize]),
        batch_bytes: usize,
    ) -> Result<Self> {
        let stored = |&column: &usize| match range.columns[column] {
            ColumnSource::Stored(index) => index,
            ColumnSource::Constant(_) => unreachable!("a constant is not read"),
        };
        let (columns, rows) = (Vec::from_iter(wanted.iter().map(stored)), range.rows.len());
        let schema = Arc::new(table.project(wanted).expect("the indices are in range"));
        let size = range.file.size_of(range.row_group, &columns)?;
        let row_bytes =
            size.bytes.div_ceil(size.rows.max(1)).max(least_row_bytes(table.fields())).max(1);
        let batch_rows = rows.div_ceil(rows.saturating_mul(row_bytes).div_ceil(batch_bytes)).max(1);
        let bytes = size.decoder_bytes.saturating_add(batch_rows.saturating_mul(row_bytes));
        let _memory = Some(context.reserve_host(bytes)?);
        // An error here is ignored: the decoder will meet the same damage, and its error names the
        // column.
        let leaves = columns.iter().flat_map(|&column| range.file.leaves[column].clone());
        let fitting = || fitting_rows(range, leaves, batch_rows, batch_bytes.saturating_mul(2));
        let measured = (size.bytes > batch_bytes).then(|| range.file.file.guarded(fitting).ok());
        let batch_rows = measured.flatten().unwrap_or(batch_rows);
        let range = range.clone();
        Ok(Fallback { range, schema, columns, batch_rows, reader: None, rows_read: 0, _memory })
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.decode().map_err(|error| self.name_column(error))?;
        let Some(batch) = batch else { return Ok(None) };
        let mut in_file_order = self.columns.clone();
        in_file_order.sort();
        in_file_order.dedup();
        let position = |column| in_file_order.partition_point(|other| other < column);
        let columns = self.columns.iter().map(|column| batch.column(position(column)));
        let converted = convert::batch(columns, batch.num_rows(), &self.schema);
        converted.map(Some).map_err(|reason| self.range.file.file.unreadable(reason))
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        let RowRange { file, row_group, rows, .. } = &self.range;
        let group = &file.groups()[*row_group];
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                let leaves = self.columns.iter().flat_map(|&column| file.leaves[column].clone());
                let (pages, metadata) = (CheckedFile::clone(&file.pages), file.metadata.clone());
                let mut builder =
                    ParquetRecordBatchReaderBuilder::new_with_metadata(pages, metadata)
                        .with_row_groups(vec![*row_group])
                        .with_projection(ProjectionMask::leaves(group.schema_descr(), leaves))
                        .with_batch_size(self.batch_rows);
                if !self.range.is_whole() {
                    builder = builder.with_offset(rows.start).with_limit(rows.len());
                }
                self.reader.insert(file.decode(group, || builder.build())?)
            }
        };
        let batch = file.decode(group, || reader.next().transpose())?;
        self.rows_read += batch.as_ref().map_or(0, RecordBatch::num_rows);
        if self.rows_read > rows.len() || (batch.is_none() && self.rows_read < rows.len()) {
            return Err(file.file.unreadable(wrong_row_count(self.rows_read, rows.len())));
        }
        Ok(batch)
    }

    /// The `parquet` crate's errors name no column, so this reads each column alone to find the one
    /// that fails.
    fn name_column(&mut self, error: Error) -> Error {
        self.reader = None;
        let failure = |&column: &usize| {
            let (range, schema, columns) = (self.range.clone(), self.schema.clone(), vec![column]);
            let mut alone = Fallback {
                range,
                schema,
                columns,
                reader: None,
                rows_read: 0,
                _memory: None,
                ..*self
            };
            let error = std::iter::from_fn(|| alone.decode().transpose()).find_map(Result::err)?;
            Some(in_column(self.range.file.schema().field(column).name(), error))
        };
        self.columns.iter().find_map(failure).unwrap_or(error)
    }
}
