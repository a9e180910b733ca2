//! `gpushuffle join`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use gpushuffle_cli_common::Result;
use gpushuffle_files::{Broadcast, FileJoin, JoinKind};

use crate::job::{self, JobFlags};
use crate::scheme::Keys;

#[derive(Args)]
pub struct Options {
    /// A Parquet or Arrow IPC file, a directory of them, or a quoted glob pattern
    left: PathBuf,
    /// The same, for the other side
    right: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// The right side's key columns [default: those of --on]
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    right_on: Option<Vec<String>>,
    /// Which rows to give
    #[arg(long, value_enum, default_value = "inner")]
    how: How,
    /// Let a null key match a null
    #[arg(long)]
    nulls_match: bool,
    /// The side to give every rank whole. The output is then not partitioned by its keys
    #[arg(long, value_enum, default_value = "auto")]
    broadcast: WhichSide,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum How {
    /// Every pair of rows that match
    Inner,
    /// Those, and the other left rows with nulls
    Left,
    /// Those, and the other right rows too
    Full,
    /// The left rows that match any
    Semi,
    /// The left rows that match none
    Anti,
}

#[derive(Clone, Copy, ValueEnum)]
enum WhichSide {
    /// One that is small, if the join allows it
    Auto,
    /// Neither
    Never,
    /// The left, in an inner join
    Left,
    /// The right, in any but a full join
    Right,
}

pub fn run(options: &Options) -> Result<()> {
    let Options { left, right, keys, job, .. } = options;
    let kind = match options.how {
        How::Inner => JoinKind::Inner,
        How::Left => JoinKind::Left,
        How::Full => JoinKind::Full,
        How::Semi => JoinKind::Semi,
        How::Anti => JoinKind::Anti,
    };
    let broadcast = match options.broadcast {
        WhichSide::Auto => Broadcast::Auto,
        WhichSide::Never => Broadcast::Never,
        WhichSide::Left => Broadcast::Left,
        WhichSide::Right => Broadcast::Right,
    };
    let mut join = FileJoin::new([left], [right], &job.out, kind, keys.partitioning())
        .nulls_match(options.nulls_match)
        .broadcast(broadcast);
    if let Some(keys) = options.right_on.clone() {
        join = join.right_on(keys);
    }
    job::run(join, job)
}
