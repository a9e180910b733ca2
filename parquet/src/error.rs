//! The errors of reading and writing Parquet.

use std::io;
use std::path::PathBuf;

use gpushuffle_memory::ErrorKind;

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or write. The context stays usable after any of them.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Memory, the device or a table failed.
    #[error(transparent)]
    Table(#[from] gpushuffle_partition::Error),
    /// A file is cut short or damaged.
    #[error("cannot read {}: {reason}", name.display())]
    Unreadable {
        /// The name that the file was opened under.
        name: PathBuf,
        /// What is wrong with it, and in which column.
        reason: String,
    },
    /// No 64-bit timestamp holds all of a column's INT96 values.
    #[error(
        "column {column:?} has INT96 timestamps with nanoseconds, and some outside the years 1677 to 2262"
    )]
    TimestampsDoNotFit {
        /// The column's name.
        column: String,
    },
    /// A column has a type or a value that would not be read back from Parquet unchanged.
    #[error("Parquet cannot hold {what}, which column {column:?} has")]
    NotForParquet {
        /// The column's name.
        column: String,
        /// The type, or the part of it that is at fault.
        what: String,
    },
    /// Parquet would lose the count of rows that have no columns.
    #[error("Parquet cannot hold a table without columns")]
    NoColumns,
    /// Writing to the output failed.
    #[error(transparent)]
    Output(#[from] io::Error),
}

impl Error {
    /// The category of the error, which tells a caller what it can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::Table(error) => error.kind(),
            Error::Unreadable { .. } | Error::Output(_) => ErrorKind::Io,
            _ => ErrorKind::InvalidArgument,
        }
    }
}

impl From<gpushuffle_memory::Error> for Error {
    fn from(error: gpushuffle_memory::Error) -> Self {
        Error::Table(error.into())
    }
}
