//! Writes JSON Lines with `arrow-json`. Every line has every column, nulls included.

use std::io::Write;
use std::sync::Arc;

use arrow_array::StructArray;
use arrow_json::EncoderOptions;
use arrow_json::writer::make_encoder;
use arrow_schema::{DataType, Field};
use gpushuffle::Table;
use gpushuffle::memory::internal::retry_exclusively;
use gpushuffle_parquet::internal::Columns;

use super::decode::reason_of;
use super::write_values::ExactEncoders;
use super::{MAX_LINE_BYTES, readable_schema};
use crate::formats::{Emit, FormatEncoder, WriteError, WriteResult};
use crate::output::OutputOptions;
use crate::storage::ChecksummedFile;
use crate::{Compression, Error, Result};

/// Text may be far larger than its table, so it is written as soon as there is this much.
const BUFFER_BYTES: usize = 128 << 10;

pub(crate) struct JsonEncoder {
    options: EncoderOptions,
    /// It is smaller than [`BUFFER_BYTES`] if files are, since a file can end only between two writes.
    buffer_bytes: usize,
}

impl JsonEncoder {
    pub(crate) fn new(columns: &Columns, output: &OutputOptions) -> Result<Self> {
        if output.compression.is_some_and(|codec| codec != Compression::None) {
            return Err(Error::CompressedJsonLines);
        }
        readable_schema(&columns.schema)?;
        let options = EncoderOptions::default().with_explicit_nulls(true);
        let buffer_bytes =
            output.max_file_size.map_or(BUFFER_BYTES, |max| BUFFER_BYTES.min(max as usize / 4));
        Ok(JsonEncoder {
            options: options.with_encoder_factory(Arc::new(ExactEncoders)),
            buffer_bytes,
        })
    }
}

impl FormatEncoder for JsonEncoder {
    type Encoded = Vec<u8>;
    type File = ChecksummedFile;

    fn needs_empty_table(&self) -> bool {
        false
    }

    fn coalesce(&self, tables: Vec<Table>) -> Result<Vec<Table>> {
        Ok(tables)
    }

    fn encode(&self, tables: Vec<Table>, _: usize, emit: Emit<'_, Vec<u8>>) -> WriteResult<()> {
        for (index, table) in tables.into_iter().enumerate() {
            let download = || table.to_batch();
            let batch =
                retry_exclusively(table.context(), download, |error| error.is_out_of_memory());
            let rows = StructArray::from(batch.map_err(Error::from)?);
            let field = Arc::new(Field::new("", DataType::Struct(rows.fields().clone()), false));
            let mut encoder = make_encoder(&field, &rows, &self.options).map_err(|error| {
                WriteError::Unwritable(format!("{}: pass --format arrow", reason_of(error)))
            })?;
            let mut text = Vec::new();
            for row in 0..table.num_rows() {
                let start = text.len();
                encoder.encode(row, &mut text);
                if text.len() - start > MAX_LINE_BYTES {
                    let limit = MAX_LINE_BYTES >> 20;
                    let reason = format!("a row's line is longer than the limit of {limit} MiB");
                    return Err(WriteError::Unwritable(reason));
                }
                text.push(b'\n');
                if text.len() >= self.buffer_bytes {
                    emit(
                        index,
                        std::mem::replace(&mut text, Vec::with_capacity(2 * self.buffer_bytes)),
                    )?;
                }
            }
            emit(index, text)?;
        }
        Ok(())
    }

    fn create(&self, output: ChecksummedFile) -> WriteResult<ChecksummedFile> {
        Ok(output)
    }

    /// A line break inside a value is escaped, so each one ends a row.
    fn rows_in(&self, text: &Vec<u8>) -> usize {
        memchr::memchr_iter(b'\n', text).count()
    }

    fn max_bytes_with(&self, file: &ChecksummedFile, text: &Vec<u8>) -> u64 {
        file.bytes() + text.len() as u64
    }

    fn append(&self, file: &mut ChecksummedFile, text: Vec<u8>) -> WriteResult<()> {
        Ok(file.write_all(&text)?)
    }

    fn finish(&self, file: ChecksummedFile) -> WriteResult<ChecksummedFile> {
        Ok(file)
    }
}
