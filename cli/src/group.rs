//! `gpushuffle group-by` and `gpushuffle distinct`: their flags, and the jobs that they run.

use std::path::PathBuf;

use clap::Args;
use gpushuffle_cli_common::Result;
use gpushuffle_files::{Aggregate, FileDistinct, FileGroupBy};

use crate::job::{self, JobFlags};
use crate::scheme::Keys;

#[derive(Args)]
pub struct GroupByOptions {
    /// Parquet or Arrow IPC files, directories of them, or quoted glob patterns
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    keys: Keys,
    /// An aggregate, whose column is named FUNCTION_COL: count, sum, min, max or mean. Without COL, count counts rows
    #[arg(long = "aggregate", visible_alias = "agg", value_name = "FUNCTION:COL", required = true)]
    aggregates: Vec<Aggregate>,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Args)]
pub struct DistinctOptions {
    /// Parquet or Arrow IPC files, directories of them, or quoted glob patterns
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run_group_by(options: &GroupByOptions) -> Result<()> {
    let GroupByOptions { input, keys, aggregates, job } = options;
    job::run(FileGroupBy::new(input, &job.out, keys.partitioning(), aggregates.clone()), job)
}

pub fn run_distinct(DistinctOptions { input, keys, job }: &DistinctOptions) -> Result<()> {
    job::run(FileDistinct::new(input, &job.out, keys.partitioning()), job)
}
