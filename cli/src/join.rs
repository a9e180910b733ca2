//! `gpushuffle join`: its flags, and the job that it runs.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use gpushuffle_cli_common::Result;
use gpushuffle_files::{Broadcast, FileJoin, JoinKind};

use crate::flags::JobFlags;
use crate::job;
use crate::scheme::Hashing;

#[derive(Args)]
pub struct Options {
    /// A Parquet, Arrow IPC or JSON Lines file, a directory, or a quoted glob pattern
    left: PathBuf,
    /// The right side, given in the same way
    right: PathBuf,
    /// The key columns, or fields of structs such as meta.url
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',', required = true)]
    on: Vec<String>,
    /// The right side's key columns [default: those of --on]
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    right_on: Option<Vec<String>>,
    /// The kind
    #[arg(long, value_enum, default_value = "inner")]
    how: How,
    /// Let a null key match a null
    #[arg(long)]
    nulls_match: bool,
    /// What to add to the name of a right column that the left side has too [default: _right]
    #[arg(long, allow_hyphen_values = true)]
    suffix: Option<String>,
    /// The side to copy to every rank. The output is then not partitioned by its keys
    #[arg(long, value_enum, default_value = "auto")]
    broadcast: BroadcastSide,
    #[command(flatten)]
    hashing: Hashing,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum How {
    /// Every pair of rows that match
    Inner,
    /// Those pairs, and the unmatched left rows
    Left,
    /// Those pairs, and the unmatched right rows
    Right,
    /// Those pairs, and the unmatched rows of both sides. Also called outer
    #[value(alias = "outer")]
    Full,
    /// The left rows that have a match
    Semi,
    /// The left rows that have no match
    Anti,
}

#[derive(Clone, Copy, ValueEnum)]
enum BroadcastSide {
    /// A small side, if the join allows it and no --hash is given
    Auto,
    /// Neither
    Never,
    /// The left, in an inner or a right join
    Left,
    /// The right, in any but a right or a full join
    Right,
}

pub fn run(options: &Options) -> Result<()> {
    let Options { left, right, on, hashing, job, .. } = options;
    let kind = match options.how {
        How::Inner => JoinKind::Inner,
        How::Left => JoinKind::Left,
        How::Right => JoinKind::Right,
        How::Full => JoinKind::Full,
        How::Semi => JoinKind::Semi,
        How::Anti => JoinKind::Anti,
    };
    let broadcast = match options.broadcast {
        // Whoever names a hash wants the output partitioned by it.
        BroadcastSide::Auto if hashing.hash.is_some() => Broadcast::Never,
        BroadcastSide::Auto => Broadcast::Auto,
        BroadcastSide::Never => Broadcast::Never,
        BroadcastSide::Left => Broadcast::Left,
        BroadcastSide::Right => Broadcast::Right,
    };
    let mut join = FileJoin::new([left], [right], &job.out, kind, hashing.partitioning(on))
        .nulls_match(options.nulls_match)
        .broadcast(broadcast);
    if let Some(keys) = options.right_on.clone() {
        join = join.right_on(keys);
    }
    job::run(options.suffix.iter().fold(join, FileJoin::suffix), job)
}
