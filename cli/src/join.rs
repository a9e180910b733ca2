//! `gpushuffle join`: its flags, and the job that it runs.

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
    /// The right side, given in the same way
    right: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// The right side's key columns [default: those of --on]
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    right_on: Option<Vec<String>>,
    /// The kind of join
    #[arg(long, value_enum, default_value = "inner")]
    how: How,
    /// Let a null key match a null
    #[arg(long)]
    nulls_match: bool,
    /// The side to copy to every rank. The output is then not partitioned by its keys
    #[arg(long, value_enum, default_value = "auto")]
    broadcast: BroadcastSide,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum How {
    /// Every pair of rows that match
    Inner,
    /// Those pairs, and the unmatched left rows
    Left,
    /// Those pairs, and the unmatched rows of both sides
    Full,
    /// The left rows that have a match
    Semi,
    /// The left rows that have no match
    Anti,
}

#[derive(Clone, Copy, ValueEnum)]
enum BroadcastSide {
    /// A small side, if the join allows it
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
        BroadcastSide::Auto => Broadcast::Auto,
        BroadcastSide::Never => Broadcast::Never,
        BroadcastSide::Left => Broadcast::Left,
        BroadcastSide::Right => Broadcast::Right,
    };
    let mut join = FileJoin::new([left], [right], &job.out, kind, keys.partitioning())
        .nulls_match(options.nulls_match)
        .broadcast(broadcast);
    if let Some(keys) = options.right_on.clone() {
        join = join.right_on(keys);
    }
    job::run(join, job)
}
