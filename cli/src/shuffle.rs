//! `gpushuffle shuffle`: its flags, and the job that it runs.

use std::path::PathBuf;

use clap::Args;
use gpushuffle_cli_common::Result;
use gpushuffle_files::internal::unless_reported_later;
use gpushuffle_files::{FileShuffle, partitions_for};

use crate::flags::JobFlags;
use crate::job;
use crate::scheme::Scheme;

#[derive(Args)]
pub struct Options {
    /// Parquet, Arrow IPC or JSON Lines files, directories, or quoted glob patterns
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    scheme: Scheme,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(Options { input, scheme, job }: &Options) -> Result<()> {
    let shuffle = |partitions| {
        FileShuffle::new(input, &job.out, scheme.partitioning(partitions, &job.output.partition_by))
    };
    if let Some(partitions) = scheme.partitions {
        return job::run(shuffle(partitions), job);
    }
    let bytes = unless_reported_later(shuffle(1).input_bytes())?;
    job::run_sized(shuffle(partitions_for(bytes.unwrap_or(0))), job, bytes)
}
