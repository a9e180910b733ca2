//! `gpushuffle shuffle`: its flags, and the job that it runs.

use std::path::PathBuf;

use clap::Args;
use gpushuffle_cli_common::Result;
use gpushuffle_files::FileShuffle;

use crate::job::{self, JobFlags};
use crate::scheme::Scheme;

#[derive(Args)]
pub struct Options {
    /// Parquet, Arrow IPC or JSON Lines files, directories of them, or quoted glob patterns
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    scheme: Scheme,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(Options { input, scheme, job }: &Options) -> Result<()> {
    job::run(FileShuffle::new(input, &job.out, scheme.partitioning()), job)
}
