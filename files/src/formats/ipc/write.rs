//! Writes Arrow's IPC file format, with one record batch for each extracted piece.

use std::io::BufWriter;

use arrow_array::RecordBatch;
use arrow_data::ArrayData;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use arrow_schema::{ArrowError, SchemaRef};
use gpushuffle::Table;
use gpushuffle::memory::internal::retry_exclusively;
use gpushuffle::partition::internal::has_dictionary;
use gpushuffle_parquet::internal::{Columns, convert_batch};

use crate::formats::{Emit, FormatEncoder, WriteError, WriteResult};
use crate::output::OutputOptions;
use crate::storage::ChecksummedFile;
use crate::{Compression, Error, Result};

pub(crate) struct IpcEncoder {
    schema: SchemaRef,
    codec: Option<CompressionType>,
    level: Option<i32>,
}

pub(crate) struct IpcOutput {
    writer: FileWriter<BufWriter<ChecksummedFile>>,
    /// The most bytes that the footer can have. It repeats the schema, and lists every message.
    max_footer_bytes: u64,
}

impl IpcOutput {
    fn written_bytes(&self) -> u64 {
        self.writer.get_ref().get_ref().bytes() + self.writer.get_ref().buffer().len() as u64
    }
}

/// The most bytes of headers and padding for one array, one message or the footer.
const ARRAY_OVERHEAD_BYTES: usize = 512;
const FOOTER_BYTES_PER_MESSAGE: u64 = 24;

/// The most bytes that an array takes in a file, with its children and dictionaries.
fn max_stored_bytes(array: &ArrayData) -> usize {
    let buffers = array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer()));
    // Each buffer is padded, and the writer adds a bitmap where there is none.
    let own = buffers.map(|buffer| buffer.len() + 128).sum::<usize>() + array.len() / 8;
    ARRAY_OVERHEAD_BYTES + own + array.child_data().iter().map(max_stored_bytes).sum::<usize>()
}

impl IpcEncoder {
    pub(crate) fn new(columns: &Columns, options: &OutputOptions) -> Result<Self> {
        let codec = match options.compression {
            Some(Compression::Snappy) => return Err(Error::SnappyArrow),
            Some(Compression::Zstd) => Some(CompressionType::ZSTD),
            Some(Compression::Lz4) => Some(CompressionType::LZ4_FRAME),
            _ => None,
        };
        Ok(IpcEncoder { schema: columns.schema.clone(), codec, level: options.compression_level })
    }
}

impl FormatEncoder for IpcEncoder {
    type Encoded = RecordBatch;
    type File = IpcOutput;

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
        let options = options.try_with_compression_level(self.level)?;
        let writer =
            FileWriter::try_new_with_options(BufWriter::new(output), &self.schema, options)?;
        let file = IpcOutput { writer, max_footer_bytes: 0 };
        // Any field may have a dictionary, which is one message.
        let lists = FOOTER_BYTES_PER_MESSAGE * self.schema.flattened_fields().len() as u64;
        Ok(IpcOutput {
            max_footer_bytes: file.written_bytes() + lists + ARRAY_OVERHEAD_BYTES as u64,
            ..file
        })
    }

    fn rows_in(&self, rows: &RecordBatch) -> usize {
        rows.num_rows()
    }

    fn max_bytes_with(&self, file: &IpcOutput, rows: &RecordBatch) -> u64 {
        let arrays = rows.columns().iter().map(|column| max_stored_bytes(&column.to_data()));
        file.written_bytes()
            + file.max_footer_bytes
            + (ARRAY_OVERHEAD_BYTES + arrays.sum::<usize>()) as u64
    }

    fn append(&self, file: &mut Self::File, rows: RecordBatch) -> WriteResult<()> {
        file.max_footer_bytes += FOOTER_BYTES_PER_MESSAGE;
        Ok(file.writer.write(&rows)?)
    }

    fn finish(&self, file: Self::File) -> WriteResult<ChecksummedFile> {
        Ok(file.writer.into_inner()?.into_inner().map_err(|error| error.into_error())?)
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
