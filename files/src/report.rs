//! What a job tells its caller, on the way and at the end.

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
    /// The rows that it has dealt with.
    pub rows: u64,
    /// This rank's share of them. Only a shuffle knows that of its output.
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
    /// Checking the inputs and the output directory, and loading the kernels.
    pub prepare_time: Duration,
    /// [`Phase::Read`].
    pub read_time: Duration,
    /// [`Phase::Write`], and moving the files into place.
    pub write_time: Duration,
    /// What decoded and compressed this rank's Parquet pages.
    pub parquet: gpushuffle_parquet::Statistics,
}
