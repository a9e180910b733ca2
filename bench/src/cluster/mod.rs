//! Runs `bench merge` and `bench shuffle` across ranks, with the flags and the output of
//! dask-cuda's and UCX-Py's benchmarks.

pub mod merge;
mod plot;
mod print;
mod report;
pub mod shuffle;
mod traffic;

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::{HumanBytes, NvtxRange, while_profiling};
use gpushuffle::{Communicator, Context, Rank};
use gpushuffle_cli_common::{
    MemoryFlags, RankFlags, RankPlacement, Result, check_report_path, print_line, write_report,
};
use serde_json::{Value, json};

use self::report::{RankReport, Report};
use crate::measure::on_same_stream;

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
    /// Write the settings and the results to this file
    #[arg(long, value_name = "FILE")]
    benchmark_json: Option<PathBuf>,
    /// Draw the throughputs and the bandwidths in this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Start the CUDA profiler before the timed runs, and stop it after them
    #[arg(long)]
    cuda_profile: bool,
    #[command(flatten)]
    ranks: RankFlags,
    #[command(flatten)]
    limits: MemoryFlags,
}

/// One rank's part of a benchmark, with its input on the device.
trait Benchmark {
    const NAME: &str;

    /// A JSON object of the benchmark's parameters, named after their flags.
    fn settings(&self) -> Value;

    fn input_bytes(&self) -> usize;

    /// Runs once, and checks every row of the result.
    fn check(&self, ranks: &Communicator) -> Result<()>;

    /// Runs once, and returns the number of result rows on this rank.
    fn run(&self, ranks: &Communicator) -> Result<usize>;

    /// The number of result rows on all ranks together.
    fn expected_rows(&self) -> usize;
}

/// `make` gets a context for the input, which then does not count as the operation's memory.
fn run<C: Benchmark>(
    flags: &Flags,
    make: impl FnOnce(&Communicator, &Context) -> Result<C>,
) -> Result<()> {
    flags.check_paths()?;
    let Some(placement) = flags.ranks.place_or_launch(Path::new("bench"), flags.chunks_per_dev)?
    else {
        return Ok(());
    };
    if flags.cuda_profile && placement.chosen.device.is_cpu() {
        return Err("--cuda-profile needs a GPU, and the device is the CPU".into());
    }
    let measured = || {
        let context = flags.limits.context(&placement)?;
        let ranks = placement.join(&context)?;
        let input = on_same_stream(&context);
        let report = measure(flags, &placement, &ranks, &make(&ranks, &input.build()?)?)?;
        context.flush_logs()?;
        Ok(report)
    };
    let report = measured().map_err(|error| flags.limits.with_advice(error, |_| Ok(())))?;
    if placement.rank() != Rank::ROOT {
        return Ok(());
    }
    print_line(print::tables(&report, flags.markdown))?;
    if let Some(path) = &flags.benchmark_json {
        write_report(path, serde_json::to_string_pretty(&report)? + "\n")?;
    }
    if let Some(path) = &flags.plot {
        write_report(path, plot::svg(&report)?)?;
    }
    Ok(())
}

fn measure<C: Benchmark>(
    flags: &Flags,
    placement: &RankPlacement,
    ranks: &Communicator,
    bench: &C,
) -> Result<Report> {
    let context = ranks.context();
    bench.check(ranks)?;
    ranks.barrier()?;

    let scopes = [Tier::Device, Tier::Host, Tier::Disk].map(|tier| (tier, context.scope(tier)));
    let timed = || (0..flags.runs).map(|_| timed_run(ranks, bench)).collect::<Result<Vec<_>>>();
    let (runs, pairs) = traffic::while_sampling(ranks, || match flags.cuda_profile {
        true => while_profiling(context.device(), timed)?,
        false => timed(),
    });
    let (seconds, rows): (Vec<_>, _) = runs?.into_iter().unzip();
    let local = RankReport::new(ranks, bench.input_bytes(), rows, &scopes, pairs);
    let all = ranks.all_gather(&serde_json::to_vec(&local)?)?;
    let all = all.iter().map(|text| serde_json::from_slice(text)).collect::<Result<_, _>>()?;

    let mut settings = bench.settings();
    settings["back_end"] = json!(placement.chosen.back_end());
    if let Some(reason) = &placement.chosen.reason {
        settings["because"] = json!(reason);
    }
    settings["ranks"] = json!(ranks.size());
    if ranks.size() > 1 {
        settings["transport"] = json!(ranks.transport().to_string());
    }
    for (name, value) in flags.limits.describe(context) {
        settings[name] = value;
    }
    Report::new(C::NAME, settings, &seconds, bench.expected_rows(), all)
}

/// Returns the seconds between two barriers around a run, and this rank's number of result rows.
fn timed_run(ranks: &Communicator, bench: &impl Benchmark) -> Result<(f64, usize)> {
    ranks.barrier()?;
    let (_range, start) = (NvtxRange::new(c"gpushuffle::bench::run"), Instant::now());
    let rows = bench.run(ranks)?;
    ranks.context().stream().synchronize()?;
    ranks.barrier()?;
    Ok((start.elapsed().as_secs_f64(), rows))
}

impl Flags {
    fn check_paths(&self) -> Result<()> {
        if self.plot.as_ref().is_some_and(|path| path.extension().is_none_or(|ext| ext != "svg")) {
            return Err("--plot writes SVG, so its file's name must end in .svg".into());
        }
        for (path, what, first) in
            [(&self.benchmark_json, "results", b'{'), (&self.plot, "a plot", b'<')]
        {
            path.iter().try_for_each(|path| check_report_path(path, what, first, None))?;
        }
        Ok(())
    }
}

/// Refuses an input that is too large. It is generated in host memory that no limit covers, so the
/// system would otherwise kill the process.
fn check_fits(input: &Context, bytes: usize) -> Result<()> {
    let host = input.limit(Tier::Host);
    match input.device_capacity().into_iter().chain(host).min().filter(|&room| room < bytes) {
        Some(room) => {
            let [bytes, room] = [bytes, room].map(HumanBytes);
            Err(format!("a rank's input of {bytes} does not fit in its limit of {room}").into())
        }
        None => Ok(()),
    }
}
