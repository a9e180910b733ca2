//! The shuffle of files, and the command.

use std::ffi::OsString;
use std::path::PathBuf;

use gpushuffle_files::{Compression, FileShuffle, Format};
use pyo3::prelude::*;

use crate::calls::cancellable;
use crate::communicator::Communicator;
use crate::error::{Result, choose};
use crate::partitioning::Partitioning;

/// The name, rows, bytes and checksum of a file.
type PartFile = (String, u64, u64, String);

/// Ctrl-C leaves the job.
#[pyfunction]
pub fn shuffle_files(
    ranks: &Bound<'_, Communicator>,
    inputs: Vec<PathBuf>,
    out: PathBuf,
    rule: &Partitioning,
    format: &str,
    compression: Option<&str>,
    overwrite: bool,
) -> Result<Vec<PartFile>> {
    let format =
        choose("format", format, &[("parquet", Format::Parquet), ("arrow", Format::Arrow)])?;
    let mut job = FileShuffle::new(inputs, out, rule.0.clone()).format(format).overwrite(overwrite);
    if let Some(word) = compression {
        use Compression::*;
        let codecs = [("snappy", Snappy), ("zstd", Zstd), ("lz4", Lz4), ("none", None)];
        job = job.compression(choose("compression", word, &codecs)?);
    }
    let (py, ranks) = (ranks.py(), &ranks.get().0);
    let report = cancellable(py, || ranks.leave(), || Ok(job.run_across(ranks)?))?;
    let files = report.manifest.files.into_iter();
    Ok(files.map(|file| (file.name, file.rows, file.bytes, file.checksum)).collect())
}

#[pyfunction]
pub fn run_command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| gpushuffle_cli::main(&program, &arguments))
}
