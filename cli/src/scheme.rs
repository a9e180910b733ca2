//! The flags that say which partition a row goes to.

use clap::{ArgGroup, Args, ValueEnum};
use gpushuffle::Partitioning;
use gpushuffle::partition::HashFunction;

#[derive(Args)]
#[command(group(ArgGroup::new("rule").required(true).args(["on", "round_robin", "by_column"])))]
pub struct Scheme {
    /// Partition by the hash of these key columns
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    on: Vec<String>,
    /// Send row i of the whole input to partition i mod N
    #[arg(long)]
    round_robin: bool,
    /// Send each row to the partition that this integer column names
    #[arg(long, value_name = "COL")]
    by_column: Option<String>,
    /// How many partitions to make, from 1 to 1048576
    #[arg(long, value_name = "N")]
    partitions: usize,
    /// The hash function for --on, named for the system that it matches [default: cudf]
    #[arg(long, value_enum, conflicts_with_all = ["round_robin", "by_column"])]
    hash: Option<Hash>,
    /// The hash's seed [default: 0 for cudf, 42 for spark]
    #[arg(long, value_name = "S", conflicts_with_all = ["round_robin", "by_column"])]
    seed: Option<u32>,
}

/// The partitioning flags of join, group-by and distinct, which always hash their keys.
#[derive(Args)]
pub struct Keys {
    /// The key columns
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',', required = true)]
    on: Vec<String>,
    /// How many partitions to make, from 1 to 1048576
    #[arg(long, value_name = "N", default_value_t = 64)]
    partitions: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Hash {
    Cudf,
    Spark,
}

impl Keys {
    pub fn partitioning(&self) -> Partitioning {
        Partitioning::hash(self.on.clone(), self.partitions)
    }
}

impl Scheme {
    pub fn partitioning(&self) -> Partitioning {
        if self.round_robin {
            return Partitioning::round_robin(self.partitions);
        }
        if let Some(column) = &self.by_column {
            return Partitioning::by_column(column.as_str(), self.partitions);
        }
        let hashed =
            Partitioning::hash(self.on.clone(), self.partitions).with_hash(match self.hash {
                None | Some(Hash::Cudf) => HashFunction::Cudf,
                Some(Hash::Spark) => HashFunction::Spark,
            });
        self.seed.into_iter().fold(hashed, Partitioning::with_seed)
    }
}
