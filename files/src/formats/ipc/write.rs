//! Output in Arrow's IPC file format, with a batch for each piece.

use std::io::BufWriter;

use arrow_array::RecordBatch;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use arrow_schema::{ArrowError, SchemaRef};
use gpushuffle::Table;
use gpushuffle::memory::internal::retry_exclusively;
use gpushuffle::partition::internal::has_dictionary;
use gpushuffle_parquet::internal::{Columns, convert_batch};

use crate::formats::{Emit, Encoding, Outcome, WriteError};
use crate::storage::Sink;
use crate::{Compression, Error, Result};

pub(crate) struct IpcEncoding {
    schema: SchemaRef,
    codec: Option<CompressionType>,
}

impl IpcEncoding {
    pub(crate) fn new(columns: &Columns, compression: Option<Compression>) -> Result<Self> {
        let codec = match compression {
            Some(Compression::Snappy) => return Err(Error::SnappyArrow),
            Some(Compression::Zstd) => Some(CompressionType::ZSTD),
            Some(Compression::Lz4) => Some(CompressionType::LZ4_FRAME),
            _ => None,
        };
        Ok(IpcEncoding { schema: columns.schema.clone(), codec })
    }
}

impl Encoding for IpcEncoding {
    type Encoded = RecordBatch;
    type File = FileWriter<BufWriter<Sink>>;

    fn needs_a_table(&self) -> bool {
        self.schema.fields().iter().any(|field| has_dictionary(field.data_type()))
    }

    fn join(&self, tables: Vec<Table>) -> Result<Vec<Table>> {
        Ok(tables)
    }

    fn encode(&self, tables: Vec<Table>, _: usize, emit: Emit<'_, RecordBatch>) -> Outcome<()> {
        tables.into_iter().enumerate().try_for_each(|(place, table)| {
            let download = || table.to_batch();
            let piece =
                retry_exclusively(table.context(), download, |error| error.is_out_of_memory())
                    .map_err(Error::from)?;
            emit(
                place,
                convert_batch(piece.columns(), piece.num_rows(), &self.schema)
                    .map_err(WriteError::Unwritable)?,
            )
        })
    }

    fn create(&self, sink: Sink) -> Outcome<Self::File> {
        let options = IpcWriteOptions::default().try_with_compression(self.codec)?;
        Ok(FileWriter::try_new_with_options(BufWriter::new(sink), &self.schema, options)?)
    }

    fn append(&self, file: &mut Self::File, rows: RecordBatch) -> Outcome<()> {
        Ok(file.write(&rows)?)
    }

    fn finish(&self, file: Self::File) -> Outcome<Sink> {
        Ok(file.into_inner()?.into_inner().map_err(|error| error.into_error())?)
    }
}

/// The system's own words for a full disk.
impl From<ArrowError> for WriteError {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, cause) => cause.into(),
            other => WriteError::Unwritable(other.to_string()),
        }
    }
}
