//! `gpushuffle bench`: times the library through its public API, and checks the results.
//!
//! This crate serves only `gpushuffle-cli`, and may change in any version.

#![doc(hidden)]

mod alloc;
mod check;
mod cluster;
mod copies;
mod join;
mod measure;
mod ranks;
mod tables;
mod workloads;

use clap::{Args, Subcommand, ValueEnum};
use gpushuffle_cli_common::{DEVICE_CHOICES, DeviceChoice, Result};

use crate::workloads::{KeyDistribution, Workload};

#[derive(Subcommand)]
pub enum Command {
    /// Time copies, partitioning, shuffles, spilling, a join and allocation on one device
    Suite(Suite),
    /// Time a shuffle across ranks
    Ranks(Box<ranks::Options>),
    /// Time a join across ranks, and report it as dask-cuda's merge benchmark does
    Merge(Box<cluster::merge::Options>),
    /// Time a shuffle across ranks, and report it in the same form as merge
    Shuffle(Box<cluster::shuffle::Options>),
}

#[derive(Args)]
pub struct Suite {
    /// Run only these operations [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    op: Vec<Op>,
    /// Use only these tables [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// The partition counts to measure
    #[arg(
        long = "partitions",
        alias = "parts",
        value_name = "N[,N]",
        value_delimiter = ',',
        default_value = "8,64,512,4096"
    )]
    parts: Vec<usize>,
    /// The distribution of the tables' keys
    #[arg(long, value_enum, default_value = "uniform")]
    keys: KeyDistribution,
    /// Cut each batch into this many smaller ones
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    cut: u16,
    /// The device to measure; auto takes a GPU if there is one, and else the CPU
    #[arg(long, value_name = DEVICE_CHOICES, default_value = "auto")]
    device: DeviceChoice,
    /// Divide every size by this, for a small machine
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    shrink: u16,
    /// Do not check the results, as under a profiler
    #[arg(long)]
    no_check: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Op {
    /// Plain copies on the device, and to and from pinned memory
    Copy,
    /// One batch to packed partitions
    PartitionAndPack,
    /// Eight batches in, and every partition out
    Shuffle,
    /// The shuffle into 64 partitions, from batches on the host and to batches on the host
    HostToHost,
    /// The shuffle of kv into 64 partitions with 2 GiB of device memory
    Spill,
    /// Two tables of 10^8 rows, of which 30% match
    InnerJoin,
    /// Freeing and allocating
    Alloc,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Suite(suite) => run_suite(suite),
        Command::Ranks(options) => ranks::run(options),
        Command::Merge(options) => cluster::merge::run(options),
        Command::Shuffle(options) => cluster::shuffle::run(options),
    }
}

fn run_suite(suite: &Suite) -> Result<()> {
    let chosen = suite.device.open(0)?;
    let reason =
        chosen.reason.as_ref().map_or(String::new(), |reason| format!(", because {reason}"));
    eprintln!("measuring {}{reason}", chosen.device);
    let bench = measure::Bench { chosen, shrink: suite.shrink.into() };
    if suite.runs(Op::Copy) {
        copies::run(&bench)?;
    }
    for &workload in Workload::value_variants() {
        if suite.workload.is_empty() || suite.workload.contains(&workload) {
            tables::run(&bench, suite, workload)?;
        }
    }
    if suite.runs(Op::InnerJoin) {
        join::run(&bench, !suite.no_check)?;
    }
    if suite.runs(Op::Alloc) {
        alloc::run(&bench)?;
    }
    Ok(())
}

impl Suite {
    fn runs(&self, op: Op) -> bool {
        self.op.is_empty() || self.op.contains(&op)
    }
}
