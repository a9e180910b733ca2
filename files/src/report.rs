//! A job's progress while it runs, and its report at the end.

use std::path::PathBuf;
use std::time::Duration;

use crate::Manifest;

/// One of the two long phases of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Reading and partitioning.
    Read,
    /// Extracting and writing.
    Write,
}

/// How far a phase has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The phase under way.
    pub phase: Phase,
    /// The rows that this rank has read or written in it so far.
    pub rows: u64,
    /// The rows that this rank expects in all. In the write phase, only a shuffle knows that.
    pub total_rows: Option<u64>,
}

/// What a job wrote, and how long it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The manifest that is in the output directory.
    pub manifest: Manifest,
    /// The rows that this rank read.
    pub rows_read: u64,
    /// The files among the inputs that were skipped because they are not data, such as a README.
    pub skipped: Vec<PathBuf>,
    /// The time spent checking the inputs and the output directory, and loading the kernels.
    pub prepare_time: Duration,
    /// The time spent in [`Phase::Read`].
    pub read_time: Duration,
    /// The time spent in [`Phase::Write`], and moving the files into place.
    pub write_time: Duration,
    /// Which decoders and codecs handled this rank's Parquet pages.
    pub parquet: gpushuffle_parquet::Statistics,
}
