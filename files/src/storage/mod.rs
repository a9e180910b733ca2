//! Where files are stored: listing inputs, reading byte ranges, writing new files, and committing
//! an output. A storage knows nothing of what the files hold. The only one so far is the file
//! system.
//!
//! # Adding a storage
//!
//! 1. Implement [`Storage`], [`PendingOutput`] and [`OutputFile`] in a module beside `local`, and
//!    `gpushuffle_parquet::ReadAt` for an open file.
//! 2. Choose it by the path wherever [`local()`] is called: `FileJob::with_operation` for the
//!    output, and `Dataset::discover`, `Dataset::of_file` and `total_file_bytes` for inputs. All
//!    the paths of one dataset go to one storage.
//! 3. Let its URLs past [`refuse_url`], in `FileJob::prepare` and [`Manifest::read`]. The command
//!    checks `--out` too, in `cli/src/job.rs`, and `local` checks each input as it lists it.
//! 4. Route through it the code that uses `std::fs` directly: reading and writing a manifest in
//!    `manifest.rs`, and listing and checksumming an output in `verify/bytes.rs`. Python's
//!    `write_parquet` writes a local file itself, in `python/src/parquet.rs`.
//!
//! Describe it in `docs/files.md`.

mod checksum;
mod local;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpushuffle_parquet::internal::OpenFile;

pub(crate) use self::checksum::{ChecksummedFile, checksum_text};
use crate::output::StoredLayout;
use crate::{Error, Format, Manifest, Result, StoredScheme};

/// A place that holds files, such as a file system or an object store.
///
/// Each rank has its own instance, and calls it from many threads. Calls block. For an output, rank
/// 0 calls [`begin`](Self::begin), then every rank calls [`create`](Self::create) for its
/// partitions, and then rank 0 calls [`PendingOutput::commit`].
pub(crate) trait Storage: Send + Sync {
    /// Expands each file, directory or glob pattern in turn, and sorts the files of each. Every
    /// rank must get the same list, since its order is the order of the rows. An implementation
    /// must:
    ///
    /// - search directories recursively, and skip hidden files, markers and checksum files;
    /// - take only the files that a directory's [`Manifest`] lists, if it has one;
    /// - refuse an output whose commit is unfinished, and a Delta Lake, Iceberg or Hudi table;
    /// - fail with [`Error::NoInput`] for a directory or pattern that gives no file.
    fn list(&self, paths: &[PathBuf]) -> Result<Vec<ListedFile>>;

    /// Opens a file for reads at any offset, from any thread. Each file is opened several times in
    /// a job, and thousands may be open at once, so an open file must not tie up a descriptor or a
    /// connection. Reads should fail rather than mix two versions of a file that is replaced.
    fn open(&self, path: &Path) -> Result<OpenFile>;

    /// Checks that an output may be written, and prepares for its files. Only rank 0 calls this.
    ///
    /// It must fail with [`Error::OutputHoldsInput`], [`Error::OutputInUse`],
    /// [`Error::OutputNotEmpty`] or [`Error::ForeignFile`] where those apply, and finish or discard
    /// what a killed job left.
    fn begin(&self, output: &OutputSpec<'_>) -> Result<Box<dyn PendingOutput>>;

    /// Creates a file of the output that rank 0 has begun in `directory`, with any directories in its name.
    /// Other ranks call this
    /// too, so it cannot rely on state from `begin`. [`list`](Self::list) must not return the file
    /// before the commit, and an earlier output's file of that name must stay intact until then.
    fn create(&self, directory: &Path, name: &str) -> io::Result<Box<dyn OutputFile>>;

    /// The path of such a file before the commit, for error messages.
    fn staged_path(&self, directory: &Path, name: &str) -> PathBuf;
}

/// An input file that [`Storage::list`] found.
pub(crate) struct ListedFile {
    pub(crate) path: PathBuf,
    /// How many leading components of `path` name the directory where the search began. That
    /// decides which `name=value` directories give Hive partition columns.
    pub(crate) base_depth: usize,
}

/// The output that a job is about to write.
pub(crate) struct OutputSpec<'a> {
    pub(crate) directory: &'a Path,
    /// The job's input files, none of which may be inside `directory`.
    pub(crate) inputs: &'a [&'a Path],
    pub(crate) format: Format,
    pub(crate) scheme: &'a StoredScheme,
    pub(crate) layout: &'a StoredLayout,
    /// Whether `directory` may be non-empty. Even then, only files that its manifest lists may be
    /// replaced.
    pub(crate) overwrite: bool,
}

/// An output that has been begun. Dropping it before the commit must remove the new files, and
/// leave an earlier output as it was.
pub(crate) trait PendingOutput {
    /// Whether new files must be durable before the commit, because that deletes an earlier output.
    /// Every rank passes the answer to [`OutputFile::close`].
    fn must_sync(&self) -> bool;

    /// Publishes the files that all ranks have closed, and removes those of an earlier output. The
    /// manifest must appear last, since it marks the output as complete. If the process dies
    /// partway, readers must be able to tell, and must not take a mix of two outputs.
    fn commit(&self, manifest: &Manifest) -> Result<()>;
}

/// A new file, which is written from start to end. If it is dropped unclosed, the job has failed.
pub(crate) trait OutputFile: Write + Send {
    /// Completes the file, so that rank 0 can commit it. With `must_sync`, it must be durable too.
    fn close(self: Box<Self>, must_sync: bool) -> io::Result<()>;
}

/// The directories whose manifest could list a file: its own, and the parent of each `name=value` one.
pub(crate) fn possible_outputs(file: &Path) -> impl Iterator<Item = &Path> {
    let is_hive = |folder: &Path| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
    };
    std::iter::successors(file.parent(), move |folder| folder.parent().filter(|_| is_hive(folder)))
}

/// Fails for a path such as `s3://bucket/key`, which would otherwise be taken for a local one.
pub(crate) fn refuse_url(path: &Path) -> Result<()> {
    gpushuffle::memory::internal::refuse_url(path)
        .map_err(|error| Error::UnsupportedUrl { path: path.to_owned(), reason: error.to_string() })
}

/// The file system.
pub(crate) fn local() -> Arc<dyn Storage> {
    Arc::new(local::Local::default())
}
