//! `gpushuffle launch`: starts any program once for each rank.

use std::ffi::OsString;

use clap::Args;
use gpushuffle::memory::cuda;
use gpushuffle_cli_common::{Result, launch, nccl_variables};

#[derive(Args)]
pub struct Options {
    /// How many ranks to start [default: one for each GPU, or one]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    ranks: Option<u16>,
    /// The program and its arguments
    #[arg(required = true, last = true)]
    program: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    let gpus = cuda::gpus().map_or(0, |gpus| gpus.len());
    let size = options.ranks.map_or(gpus.max(1), usize::from);
    // The program may be in any language, so NCCL's variables are set before it starts. Only the
    // counts of ranks and GPUs are known then.
    let variables = |rank| nccl_variables(&format!("rank-{rank}"), size > gpus, true, None);
    launch(size, &options.program, variables)
}
