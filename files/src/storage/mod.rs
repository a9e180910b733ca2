//! Where files are: listing them, reading ranges, writing new ones, and committing a result.

mod local;
mod sink;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpushuffle_parquet::internal::OpenFile;

pub(crate) use self::sink::{Sink, checksum_text};
use crate::{Error, Format, Manifest, Result, StoredScheme};

pub(crate) trait Storage: Send + Sync {
    /// The files of each path, directory or pattern in turn. Those of one of them are sorted.
    fn list(&self, paths: &[PathBuf]) -> Result<Vec<Found>>;

    /// Any number of files may be open at once.
    fn open(&self, path: &Path) -> Result<OpenFile>;

    /// Makes ready for a result, which only one rank does. Dropping that abandons it.
    fn begin(&self, output: &NewResult<'_>) -> Result<Box<dyn Commit>>;

    /// A file of a result that has been begun. Readers do not see it until the commit.
    fn create(&self, directory: &Path, name: &str) -> io::Result<Box<dyn NewFile>>;

    /// What an error calls such a file.
    fn path_of_new(&self, directory: &Path, name: &str) -> PathBuf;
}

pub(crate) struct Found {
    pub(crate) path: PathBuf,
    /// How many of the path's components name the directory that the search began in.
    pub(crate) base_depth: usize,
}

pub(crate) struct NewResult<'a> {
    pub(crate) directory: &'a Path,
    /// It must not replace any of these.
    pub(crate) inputs: &'a [&'a Path],
    pub(crate) format: Format,
    pub(crate) scheme: &'a StoredScheme,
    pub(crate) partitions: usize,
    pub(crate) overwrite: bool,
}

pub(crate) trait Commit {
    /// Whether files must be durable before the commit, because it deletes what they replace.
    fn must_sync(&self) -> bool;

    /// Makes the manifest's files the directory's result.
    fn commit(&self, manifest: &Manifest) -> Result<()>;
}

pub(crate) trait NewFile: Write + Send {
    fn close(self: Box<Self>, must_sync: bool) -> io::Result<()>;
}

pub(crate) fn refuse_url(path: &Path) -> Result<()> {
    gpushuffle::memory::internal::refuse_url(path)
        .map_err(|error| Error::UnsupportedUrl { path: path.to_owned(), reason: error.to_string() })
}

pub(crate) fn local() -> Arc<dyn Storage> {
    Arc::new(local::Local::default())
}
