//! `gpushuffle group-by` and `gpushuffle distinct`: their flags, and the jobs that they run.

use std::path::PathBuf;

use clap::Args;
use gpushuffle_cli_common::Result;
use gpushuffle_files::{Aggregate, FileDistinct, FileGroupBy, Keep};

use crate::flags::JobFlags;
use crate::job;
use crate::scheme::Hashing;

#[derive(Args)]
pub struct GroupByOptions {
    /// Parquet, Arrow IPC or JSON Lines files, directories, or quoted glob patterns
    #[arg(required = true)]
    input: Vec<PathBuf>,
    /// The key columns, or fields of structs such as meta.url [default: none, for one group]
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    on: Vec<String>,
    /// Such as count, sum:COL, mean:COL or max:COL. Repeat it for more
    ///
    /// The functions are count, count-distinct, sum, mean (or avg), var, stddev, min, max, any, all, first, last and list.
    /// NAME=FUNCTION:COL names its column, which is otherwise FUNCTION_COL. Without COL, count counts rows
    #[arg(long = "aggregate", visible_alias = "agg", value_name = "FUNCTION:COL", required = true)]
    aggregates: Vec<Aggregate>,
    #[command(flatten)]
    hashing: Hashing,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Args)]
pub struct DistinctOptions {
    /// Parquet, Arrow IPC or JSON Lines files, directories, or quoted glob patterns
    #[arg(required = true)]
    input: Vec<PathBuf>,
    /// The key columns, or fields of structs such as meta.url [default: the whole row]
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    on: Vec<String>,
    /// Which row of each key to keep: first, last, min:COL or max:COL
    ///
    /// Ties go to the first, and nulls lose
    #[arg(long, value_name = "ROW", default_value = "first")]
    keep: Keep,
    /// Write the rows that would be removed, and not those that are kept
    #[arg(long)]
    duplicates: bool,
    #[command(flatten)]
    hashing: Hashing,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run_group_by(options: &GroupByOptions) -> Result<()> {
    let GroupByOptions { input, on, aggregates, hashing, job } = options;
    let partitions = hashing.partitions.or(on.is_empty().then_some(1));
    let partitioning = Hashing { partitions, ..*hashing }.partitioning(on);
    job::run(FileGroupBy::new(input, &job.out, partitioning, aggregates.clone()), job)
}

pub fn run_distinct(options: &DistinctOptions) -> Result<()> {
    let DistinctOptions { input, on, keep, duplicates, hashing, job } = options;
    let distinct = FileDistinct::new(input, &job.out, hashing.partitioning(on));
    job::run(distinct.keep(keep.clone()).duplicates(*duplicates), job)
}
