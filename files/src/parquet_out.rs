//! One Parquet output, encoded within a memory allowance and checksummed as it is written.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use gpushuffle::memory::Workers;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use xxhash_rust::xxh64::Xxh64;

use crate::PartFile;
use crate::inputs::Inputs;
use crate::parquet_types::output_schema;

const MAX_ROW_GROUP_ROWS: usize = 1 << 20;

/// How the pages of the output files are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Snappy.
    #[default]
    Snappy,
    /// Zstandard at level 1.
    Zstd,
    /// LZ4, in the raw form that every current reader knows.
    Lz4,
    /// Not at all.
    None,
}

pub(crate) struct ParquetWriter {
    schema: SchemaRef,
    file: SerializedFileWriter<Checksummed>,
    factory: ArrowRowGroupWriterFactory,
    /// The encoders of the row group under way, if there is one.
    columns: Vec<ArrowColumnWriter>,
    group_rows: usize,
    max_group_bytes: usize,
    rows: u64,
}

/// What all the output files have in common.
pub(crate) struct Format {
    schema: SchemaRef,
    options: ArrowWriterOptions,
}

impl Format {
    pub(crate) fn new(inputs: &Inputs, compression: Compression) -> Result<Self> {
        use parquet::basic::Compression as Codec;
        let codec = match compression {
            Compression::Snappy => Codec::SNAPPY,
            Compression::Zstd => Codec::ZSTD(Default::default()),
            Compression::Lz4 => Codec::LZ4_RAW,
            Compression::None => Codec::UNCOMPRESSED,
        };
        // The input's own Arrow schema is among these, if it had one.
        let key_values = Some(inputs.key_values.clone()).filter(|pairs| !pairs.is_empty());
        let properties =
            WriterProperties::builder().set_compression(codec).set_key_value_metadata(key_values);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true)
            .with_parquet_schema(output_schema(&inputs.schema, &inputs.declared)?);
        Ok(Format { schema: inputs.schema.clone(), options })
    }
}

impl ParquetWriter {
    pub(crate) fn create(
        path: &Path,
        Format { schema, options }: &Format,
        max_group_bytes: usize,
    ) -> Result<Self> {
        let sink = Checksummed { file: File::create_new(path)?, hash: Xxh64::new(0), bytes: 0 };
        let writer = ArrowWriter::try_new_with_options(sink, schema.clone(), options.clone())?;
        let (file, factory) = writer.into_serialized_writer()?;
        let schema = schema.clone();
        Ok(ParquetWriter {
            schema,
            file,
            factory,
            columns: vec![],
            group_rows: 0,
            max_group_bytes,
            rows: 0,
        })
    }

    /// Encodes the columns on this thread, or with `helpers`.
    pub(crate) fn write(&mut self, batch: &RecordBatch, helpers: Option<&Workers>) -> Result<()> {
        let mut done = 0;
        while done < batch.num_rows() {
            let rows = (batch.num_rows() - done).min(MAX_ROW_GROUP_ROWS - self.group_rows);
            self.encode(&batch.slice(done, rows), helpers)?;
            done += rows;
            self.group_rows += rows;
            let bytes: usize = self.columns.iter().map(ArrowColumnWriter::memory_size).sum();
            if self.group_rows == MAX_ROW_GROUP_ROWS || bytes >= self.max_group_bytes {
                self.end_row_group()?;
            }
        }
        Ok(())
    }

    fn encode(&mut self, batch: &RecordBatch, helpers: Option<&Workers>) -> Result<()> {
        if self.group_rows == 0 {
            self.columns =
                self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let fields = self.schema.fields().iter().zip(batch.columns());
        let mut leaves = fields.map(|(field, column)| compute_leaves(field, column));
        let Some(helpers) = helpers else {
            let mut writers = self.columns.iter_mut();
            return leaves.try_for_each(|leaves| {
                leaves?.iter().zip(&mut writers).try_for_each(|(leaf, writer)| writer.write(leaf))
            });
        };
        let leaves = Vec::from_iter(leaves.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        let outcome = Mutex::new(Ok(()));
        helpers.for_each(self.columns.iter_mut().zip(leaves), |(writer, leaf)| {
            if let Err(error) = writer.write(&leaf) {
                *outcome.lock() = Err(error);
            }
        });
        outcome.into_inner()
    }

    fn end_row_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            column.close()?.append_to_row_group(&mut group)?;
        }
        group.close()?;
        self.rows += std::mem::take(&mut self.group_rows) as u64;
        Ok(())
    }

    pub(crate) fn finish(mut self, name: String, sync: bool) -> Result<PartFile> {
        if self.group_rows > 0 {
            self.end_row_group()?;
        }
        let Checksummed { file, hash, bytes } = self.file.into_inner()?;
        if sync {
            file.sync_all()?;
        }
        Ok(PartFile {
            name,
            rows: self.rows,
            bytes,
            checksum: format!("xxh64:{:016x}", hash.digest()),
        })
    }
}

struct Checksummed {
    file: File,
    hash: Xxh64,
    bytes: u64,
}

impl Write for Checksummed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
