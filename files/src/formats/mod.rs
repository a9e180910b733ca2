//! The file formats. Each is a [`Source`] for reading, and an [`Encoding`] for writing.

mod ipc;
mod parquet;
mod source;

use gpushuffle::Table;
use gpushuffle_parquet::internal::{Columns, Engine, OpenFile, Surveys};
use serde::{Deserialize, Serialize};

pub(crate) use self::source::{Piece, ReadRequest, Segment, SizeEstimate, Source};
use crate::storage::Sink;
use crate::{Compression, Result};

/// The format of the output files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// `part.N.parquet`. It cannot hold some types.
    #[default]
    Parquet,
    /// `part.N.arrow`, in Arrow's IPC file format.
    Arrow,
}

/// What all the files of an output have in common.
pub(crate) trait Encoding: Sync {
    /// Rows that are ready to be appended.
    type Encoded;
    /// One file that is being written.
    type File;

    /// Whether a partition without rows still needs a table, for its dictionaries.
    fn needs_a_table(&self) -> bool;

    /// Makes a partition's next tables fewer, if small ones cost the format much.
    fn join(&self, tables: Vec<Table>) -> Result<Vec<Table>>;

    /// Calls `emit(table's place, rows)` in order, and holds about `max_bytes` beside the tables.
    fn encode(
        &self,
        tables: Vec<Table>,
        max_bytes: usize,
        emit: Emit<'_, Self::Encoded>,
    ) -> Outcome<()>;

    fn create(&self, sink: Sink) -> Outcome<Self::File>;

    fn append(&self, file: &mut Self::File, rows: Self::Encoded) -> Outcome<()>;

    fn finish(&self, file: Self::File) -> Outcome<Sink>;
}

pub(crate) type Emit<'a, T> = &'a mut dyn FnMut(usize, T) -> Outcome<()>;

pub(crate) type Outcome<T> = Result<T, WriteError>;

pub(crate) enum WriteError {
    /// Why the file that is being written cannot be.
    Unwritable(String),
    /// One that is not about the file.
    Other(crate::Error),
}

impl From<std::io::Error> for WriteError {
    fn from(error: std::io::Error) -> Self {
        WriteError::Unwritable(error.to_string())
    }
}

impl From<crate::Error> for WriteError {
    fn from(error: crate::Error) -> Self {
        WriteError::Other(error)
    }
}

/// Work that can be done with the encoding of any format.
pub(crate) trait WithEncoding {
    type Output;

    fn run(self, encoding: &impl Encoding) -> Self::Output;
}

pub(crate) enum AnyEncoding {
    Parquet(parquet::ParquetEncoding),
    Arrow(ipc::IpcEncoding),
}

impl AnyEncoding {
    pub(crate) fn with<T: WithEncoding>(&self, work: T) -> T::Output {
        match self {
            AnyEncoding::Parquet(encoding) => work.run(encoding),
            AnyEncoding::Arrow(encoding) => work.run(encoding),
        }
    }
}

impl Format {
    pub(crate) fn part_name(self, partition: usize) -> String {
        match self {
            Format::Parquet => format!("part.{partition}.parquet"),
            Format::Arrow => format!("part.{partition}.arrow"),
        }
    }

    /// Whether rows are encoded on the device, and in the narrow forms that Parquet stores.
    pub(crate) fn is_encoded_on_device(self) -> bool {
        self == Format::Parquet
    }

    /// Refuses what the format cannot hold.
    pub(crate) fn encoding(
        self,
        engine: &Engine,
        columns: &Columns,
        compression: Option<Compression>,
    ) -> Result<AnyEncoding> {
        Ok(match self {
            Format::Parquet => {
                AnyEncoding::Parquet(parquet::ParquetEncoding::new(engine, columns, compression)?)
            }
            Format::Arrow => AnyEncoding::Arrow(ipc::IpcEncoding::new(columns, compression)?),
        })
    }
}

/// Opens a file of whichever format its first bytes show, if any. `is_read` picks columns by name.
pub(crate) fn open(
    file: OpenFile,
    surveys: &Surveys,
    is_read: &dyn Fn(&str) -> bool,
) -> Result<Option<Box<dyn Source>>> {
    let start = file
        .read(0, 8.min(file.len as usize))
        .map_err(|error| file.unreadable(error.to_string()))?;
    Ok(Some(match &start[..] {
        [b'P', b'A', b'R', b'1' | b'E', ..] => {
            Box::new(parquet::ParquetSource::open(file, surveys, is_read)?)
        }
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] => {
            Box::new(ipc::IpcFile::open_file(file)?.select(is_read))
        }
        _ if ipc::IpcFile::is_stream(&file, &start) => {
            Box::new(ipc::IpcFile::open_stream(file)?.select(is_read))
        }
        _ => return Ok(None),
    }))
}
