//! `bench merge` and `bench shuffle`, in the form of dask-cuda's and UCX-Py's benchmarks.

pub mod merge;
mod outcome;
mod plot;
mod print;
pub mod shuffle;
mod traffic;

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::{HumanBytes, NvtxRange, while_profiling};
use gpushuffle::{Communicator, Context, Rank};
use gpushuffle_cli_common::Result;
use gpushuffle_cli_common::limits::Limits;
use gpushuffle_cli_common::ranks::{Ranks, Seat};
use gpushuffle_cli_common::report::{check_report_path, say, write_report};
use serde_json::{Value, json};

use self::outcome::{Outcome, RankFigures};

#[derive(Args)]
pub struct Flags {
    /// How many ranks to start for each GPU, or on the CPU [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "ranks", value_parser = clap::value_parser!(u16).range(1..=4096))]
    chunks_per_dev: Option<u16>,
    /// How many runs to time, after one that is checked in full
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Print the tables as Markdown
    #[arg(long)]
    markdown: bool,
    /// Write the settings and the figures to this file
    #[arg(long, value_name = "FILE")]
    benchmark_json: Option<PathBuf>,
    /// Draw the throughputs and the bandwidths in this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Start the CUDA profiler before the timed runs, and stop it after them
    #[arg(long)]
    cuda_profile: bool,
    #[command(flatten)]
    ranks: Ranks,
    #[command(flatten)]
    limits: Limits,
}

/// One rank's part of a benchmark, with its input on the device.
trait Case {
    const NAME: &str;

    /// An object, by the names of the flags.
    fn settings(&self) -> Value;

    fn input_bytes(&self) -> usize;

    /// Runs, and looks at every row of the result.
    fn check(&self, ranks: &Communicator) -> Result<()>;

    /// Returns the rows that came out on this rank.
    fn run(&self, ranks: &Communicator) -> Result<usize>;

    /// Over all ranks.
    fn expected_rows(&self) -> usize;
}

/// `make` gets a context for the input, which then does not count as the operation's memory.
fn run<C: Case>(
    flags: &Flags,
    make: impl FnOnce(&Communicator, &Context) -> Result<C>,
) -> Result<()> {
    flags.check_paths()?;
    let Some(seat) = flags.ranks.seat_or_launch_each(Path::new("bench"), flags.chunks_per_dev)?
    else {
        return Ok(());
    };
    if flags.cuda_profile && seat.chosen.device.is_cpu() {
        return Err("--cuda-profile needs a GPU, and the device is the CPU".into());
    }
    let measured = || {
        let context = flags.limits.context(&seat)?;
        let ranks = seat.join(&context)?;
        let input = Context::builder(context.device().clone()).stream(context.stream().clone());
        let outcome = measure(flags, &seat, &ranks, &make(&ranks, &input.build()?)?)?;
        context.flush_logs()?;
        Ok(outcome)
    };
    let outcome = measured().map_err(|error| flags.limits.explain(error, |_| Ok(())))?;
    if seat.rank() != Rank::ROOT {
        return Ok(());
    }
    say(print::tables(&outcome, flags.markdown))?;
    if let Some(path) = &flags.benchmark_json {
        write_report(path, serde_json::to_string_pretty(&outcome)? + "\n")?;
    }
    if let Some(path) = &flags.plot {
        write_report(path, plot::svg(&outcome)?)?;
    }
    Ok(())
}

fn measure<C: Case>(flags: &Flags, seat: &Seat, ranks: &Communicator, case: &C) -> Result<Outcome> {
    let context = ranks.context();
    case.check(ranks)?;
    ranks.barrier()?;

    let scopes = [Tier::Device, Tier::Host, Tier::Disk].map(|tier| (tier, context.scope(tier)));
    let timed = || (0..flags.runs).map(|_| timed_run(ranks, case)).collect::<Result<Vec<_>>>();
    let (runs, pairs) = traffic::while_sampling(ranks, || match flags.cuda_profile {
        true => while_profiling(context.device(), timed)?,
        false => timed(),
    });
    let (seconds, rows): (Vec<_>, _) = runs?.into_iter().unzip();
    let own = RankFigures::new(ranks, case.input_bytes(), rows, &scopes, pairs);
    let all = ranks.all_gather(&serde_json::to_vec(&own)?)?;
    let all = all.iter().map(|text| serde_json::from_slice(text)).collect::<Result<_, _>>()?;

    let mut settings = case.settings();
    settings["back_end"] = json!(seat.chosen.back_end());
    if let Some(reason) = &seat.chosen.reason {
        settings["because"] = json!(reason);
    }
    settings["ranks"] = json!(ranks.size());
    if ranks.size() > 1 {
        settings["transport"] = json!(ranks.transport().to_string());
    }
    for (name, value) in flags.limits.describe(context) {
        settings[name] = value;
    }
    Outcome::new(C::NAME, settings, &seconds, case.expected_rows(), all)
}

/// The wall clock between two barriers, and this rank's rows.
fn timed_run(ranks: &Communicator, case: &impl Case) -> Result<(f64, usize)> {
    ranks.barrier()?;
    let (_range, start) = (NvtxRange::new(c"gpushuffle::bench::run"), Instant::now());
    let rows = case.run(ranks)?;
    ranks.context().stream().synchronize()?;
    ranks.barrier()?;
    Ok((start.elapsed().as_secs_f64(), rows))
}

impl Flags {
    fn check_paths(&self) -> Result<()> {
        if self.plot.as_ref().is_some_and(|path| path.extension().is_none_or(|own| own != "svg")) {
            return Err("--plot writes SVG, so its file's name must end in .svg".into());
        }
        for (path, what, first) in
            [(&self.benchmark_json, "figures", b'{'), (&self.plot, "a plot", b'<')]
        {
            path.iter().try_for_each(|path| check_report_path(path, what, first, None))?;
        }
        Ok(())
    }
}

/// The input is made on the host first, where the system would not refuse it politely.
fn check_fits(input: &Context, bytes: usize) -> Result<()> {
    let host = input.limit(Tier::Host);
    match input.device_capacity().into_iter().chain(host).min().filter(|&room| room < bytes) {
        Some(room) => {
            let [bytes, room] = [bytes, room].map(HumanBytes);
            Err(format!("a rank's input of {bytes} does not fit in the {room} that it may take")
                .into())
        }
        None => Ok(()),
    }
}
