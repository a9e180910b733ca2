//! What can go wrong between the input files and the output directory.

use std::io;
use std::path::{Path, PathBuf};

use crate::Fault;
use gpushuffle::{ErrorKind, Rank};

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a job. On the root it leaves no manifest, and an earlier result as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The shuffle itself failed, or refused its options.
    #[error(transparent)]
    Shuffle(#[from] gpushuffle::Error),
    /// A join, a group-by or a distinct failed, or refused its options. Never a shuffle's error.
    #[error(transparent)]
    Operation(gpushuffle_ops::Error),
    /// The system refused something.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// There is nothing to read.
    #[error("there are no input files{}", place.as_ref().map_or(String::new(), |path| format!(" in {}", path.display())))]
    NoInput {
        /// The directory or pattern that has none, unless no path was given at all.
        place: Option<PathBuf>,
    },
    /// A path is a URL.
    #[error("cannot use {}: {reason}", path.display())]
    UnsupportedUrl {
        /// The URL.
        path: PathBuf,
        /// Which scheme it has.
        reason: String,
    },
    /// An input directory belongs to a table whose log says which of its files count.
    #[error("{} belongs to a table in the {format} format, which may hold files and rows that its log has removed: export the table to plain Parquet, or pass the data files of its current snapshot if it has no deleted rows", path.display())]
    TableFormat {
        /// The directory.
        path: PathBuf,
        /// Delta Lake, Iceberg or Hudi.
        format: &'static str,
    },
    /// A type for a column of Hive directories cannot be used.
    #[error("a Hive type is not valid: {reason}")]
    InvalidHiveType {
        /// Why not.
        reason: String,
    },
    /// An input is of another format.
    #[error("{} is not a Parquet file or an Arrow IPC file or stream, which are the formats that are read", path.display())]
    UnknownFormat {
        /// The file.
        path: PathBuf,
    },
    /// An input is cut short or damaged.
    #[error("cannot read {}: {reason}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// Two inputs do not belong to one table.
    #[error("{} and {} differ in column {column:?}: {difference}", first.display(), other.display())]
    SchemasDiffer {
        /// One file.
        first: PathBuf,
        /// The other.
        other: PathBuf,
        /// The column's name.
        column: String,
        /// What each file has.
        difference: String,
    },
    /// Parquet would not give a column back as it is.
    #[error("Parquet cannot hold {what}, which column {column:?} has: pass --format arrow")]
    NotForParquet {
        /// The column's name.
        column: String,
        /// The type, or the part of it that is at fault.
        what: String,
    },
    /// Parquet would lose the count of rows that have no columns.
    #[error("Parquet cannot hold a table without columns: pass --format arrow")]
    NoColumnsForParquet,
    /// Snappy was asked of Arrow files.
    #[error("Arrow files have no snappy compression: choose zstd, lz4 or none")]
    SnappyArrow,
    /// The partitioning needs the caller at each insert, as split offsets do.
    #[error("files can be partitioned only by hash, round-robin or a column")]
    SchemeNotForFiles,
    /// No 64-bit timestamp holds all of a column's INT96 values.
    #[error(
        "column {column:?} has INT96 timestamps with nanoseconds, and some outside the years 1677 to 2262"
    )]
    TimestampsDoNotFit {
        /// The column's name.
        column: String,
    },
    /// An output file could not be encoded or stored.
    #[error("cannot write {}: {reason}", path.display())]
    Unwritable {
        /// The file.
        path: PathBuf,
        /// The writer's words.
        reason: String,
    },
    /// The output directory has entries, and overwriting was not asked for.
    #[error("the output directory {} is not empty: choose another, or pass --overwrite to replace an earlier shuffle", path.display())]
    OutputNotEmpty {
        /// The directory.
        path: PathBuf,
    },
    /// The output directory holds an input.
    #[error("the output directory {} holds the input {}", path.display(), input.display())]
    OutputHoldsInput {
        /// The directory.
        path: PathBuf,
        /// The input.
        input: PathBuf,
    },
    /// Another shuffle is writing to the output directory.
    #[error("another shuffle is writing to {}", path.display())]
    OutputInUse {
        /// The directory.
        path: PathBuf,
    },
    /// A file is in the way that no manifest lists.
    #[error("{} is not from an earlier shuffle, so it will not be overwritten", path.display())]
    ForeignFile {
        /// The file.
        path: PathBuf,
    },
    /// A manifest cannot be used.
    #[error("{} is not a manifest that this version reads: {reason}", path.display())]
    BadManifest {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// An output directory is not as its manifest says.
    #[error("{} does not match its manifest: {}", path.display(), in_brief(faults))]
    Faulty {
        /// The directory.
        path: PathBuf,
        /// All that is wrong, in the order of the partitions.
        faults: Vec<Fault>,
    },
}

fn in_brief(faults: &[Fault]) -> String {
    const SHOWN: usize = 10;
    let more = (faults.len() > SHOWN).then(|| format!("and {} more", faults.len() - SHOWN));
    Vec::from_iter(faults.iter().take(SHOWN).map(Fault::to_string).chain(more)).join("; ")
}

impl Error {
    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::Shuffle(error) => error.kind(),
            Error::Operation(error) => error.kind(),
            Error::Io { .. }
            | Error::Unreadable { .. }
            | Error::Unwritable { .. }
            | Error::OutputInUse { .. } => ErrorKind::Io,
            _ => ErrorKind::InvalidArgument,
        }
    }

    /// The rank that failed or cancelled.
    pub fn rank(&self) -> Option<Rank> {
        match self {
            Error::Shuffle(error) => error.rank(),
            _ => None,
        }
    }

    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Error::Io { action, path: path.to_owned(), cause }
    }
}

impl From<gpushuffle_ops::Error> for Error {
    fn from(error: gpushuffle_ops::Error) -> Self {
        match error {
            gpushuffle_ops::Error::Shuffle(error) => Error::Shuffle(error),
            error => Error::Operation(error),
        }
    }
}

impl From<gpushuffle_parquet::Error> for Error {
    fn from(error: gpushuffle_parquet::Error) -> Self {
        use gpushuffle_parquet::Error::*;
        match error {
            Table(error) => error.into(),
            Unreadable { name, reason } => Error::Unreadable { path: name, reason },
            TimestampsDoNotFit { column } => Error::TimestampsDoNotFit { column },
            NotForParquet { column, what } => Error::NotForParquet { column, what },
            NoColumns => Error::NoColumnsForParquet,
            // A writer adds the name of its file before it gets here.
            other => Error::Unwritable { path: "the output".into(), reason: other.to_string() },
        }
    }
}

impl From<gpushuffle::memory::Error> for Error {
    fn from(error: gpushuffle::memory::Error) -> Self {
        Error::Shuffle(error.into())
    }
}

impl From<gpushuffle::partition::Error> for Error {
    fn from(error: gpushuffle::partition::Error) -> Self {
        Error::Shuffle(error.into())
    }
}

impl From<gpushuffle::comm::Error> for Error {
    fn from(error: gpushuffle::comm::Error) -> Self {
        Error::Shuffle(error.into())
    }
}
