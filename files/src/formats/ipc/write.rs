//! Writes Arrow's IPC file format, with one record batch for each extracted piece.

use std::io::BufWriter;

use arrow_array::RecordBatch;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use arrow_schema::{ArrowError, SchemaRef};
use gpushuffle::Table;
use gpushuffle::memory::internal::retry_exclusively;
use gpushuffle::partition::internal::has_dictionary;
use gpushuffle_parquet::internal::{Columns, convert_batch};

use crate::formats::{Emit, FormatEncoder, WriteError, WriteResult};
use crate::storage::ChecksummedFile;
use crate::{Compression, Error, Result};

pub(crate) struct IpcEncoder {
    schema: SchemaRef,
    codec: Option<CompressionType>,
}

impl IpcEncoder {
    pub(crate) fn new(columns: &Columns, compression: Option<Compression>) -> Result<Self> {
        let codec = match compression {
            Some(Compression::Snappy) => return Err(Error::SnappyArrow),
            Some(Compression::Zstd) => Some(CompressionType::ZSTD),
            Some(Compression::Lz4) => Some(CompressionType::LZ4_FRAME),
            _ => None,
        };
        Ok(IpcEncoder { schema: columns.schema.clone(), codec })
    }
}

impl FormatEncoder for IpcEncoder {
    type Encoded = RecordBatch;
    type File = FileWriter<BufWriter<ChecksummedFile>>;

    fn needs_empty_table(&self) -> bool {
        self.schema.fields().iter().any(|field| has_dictionary(field.data_type()))
    }

    fn coalesce(&self, tables: Vec<Table>) -> Result<Vec<Table>> {
        Ok(tables)
    }

    fn encode(&self, tables: Vec<Table>, _: usize, emit: Emit<'_, RecordBatch>) -> WriteResult<()> {
        tables.into_iter().enumerate().try_for_each(|(index, table)| {
            let download = || table.to_batch();
            let piece =
                retry_exclusively(table.context(), download, |error| error.is_out_of_memory())
                    .map_err(Error::from)?;
            let batch = convert_batch(piece.columns(), piece.num_rows(), &self.schema);
            emit(index, batch.map_err(WriteError::Unwritable)?)
        })
    }

    fn create(&self, output: ChecksummedFile) -> WriteResult<Self::File> {
        let options = IpcWriteOptions::default().try_with_compression(self.codec)?;
        Ok(FileWriter::try_new_with_options(BufWriter::new(output), &self.schema, options)?)
    }

    fn append(&self, file: &mut Self::File, rows: RecordBatch) -> WriteResult<()> {
        Ok(file.write(&rows)?)
    }

    fn finish(&self, file: Self::File) -> WriteResult<ChecksummedFile> {
        Ok(file.into_inner()?.into_inner().map_err(|error| error.into_error())?)
    }
}

/// Unwraps an I/O error, so that a full disk is reported with the operating system's message.
impl From<ArrowError> for WriteError {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, cause) => cause.into(),
            other => WriteError::Unwritable(other.to_string()),
        }
    }
}
