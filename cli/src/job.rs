//! Runs the `FileJob` of a command, with its progress and its summary.

use std::io::Write;
use std::time::Instant;

use gpushuffle::{Communicator, Context, Rank};
use gpushuffle_cli_common::{Result, check_report_path, interruptible, print_line, write_report};
use gpushuffle_files::internal::unless_reported_later;
use gpushuffle_files::operations::Operation;
use gpushuffle_files::{FileJob, Phase, Progress, partitions_for};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

use crate::flags::JobFlags;
use crate::summary::Summary;

/// A core shuffles about this much Parquet in the time that a GPU takes to start.
const SMALL_BYTES_PER_CORE: u64 = 12 << 20;
/// A small job cannot keep more cores than this busy.
const MAX_CORES_FOR_SMALL_JOBS: usize = 16;

pub fn run(job: FileJob<impl Operation>, options: &JobFlags) -> Result<()> {
    run_sized(job, options, None)
}

/// `make` gives the job for a count of partitions. Without `partitions`, that suits the size of the inputs.
pub fn run_in_partitions<T: Operation>(
    make: impl Fn(usize) -> FileJob<T>,
    partitions: Option<usize>,
    options: &JobFlags,
) -> Result<()> {
    if let Some(partitions) = partitions {
        return run(make(partitions), options);
    }
    let bytes = unless_reported_later(make(1).input_bytes())?;
    run_sized(make(partitions_for(bytes.unwrap_or(0))), options, bytes)
}

/// `chosen_for` is the size of the inputs, if the count of partitions was chosen for it.
fn run_sized(
    job: FileJob<impl Operation>,
    options: &JobFlags,
    chosen_for: Option<u64>,
) -> Result<()> {
    let start = Instant::now();
    let cores =
        std::thread::available_parallelism().map_or(1, usize::from).min(MAX_CORES_FOR_SMALL_JOBS);
    let mut listed = Ok(None);
    let is_small = || {
        if !options.limits.has_sized_pool() {
            let enough = cores as u64 * SMALL_BYTES_PER_CORE;
            listed = match chosen_for {
                Some(bytes) => Ok(Some(bytes >= enough)),
                None => unless_reported_later(job.inputs_reach(enough)),
            };
        }
        matches!(listed, Ok(Some(false)) | Err(_))
    };
    let Some(placement) = options.ranks.place_on_cpu_if_small(&options.out, is_small)? else {
        return Ok(());
    };
    listed?;
    let stats = options.stats_json.as_deref();
    stats.map_or(Ok(()), |path| check_report_path(path, "statistics", b'{', Some(&options.out)))?;
    let shows_progress = placement.rank() == Rank::ROOT && !options.quiet;
    let job = options.apply(job).on_progress(progress_bar(shows_progress)?);

    let work = || {
        let ranks = placement.join(&options.limits.context(&placement)?)?;
        Ok((interruptible(&ranks, || job.run_across(&ranks))?, ranks))
    };
    let (report, ranks) = work().map_err(|error| {
        options.limits.with_advice(error, |limits| {
            let context = limits.context(&placement)?;
            // A rank reserves the same memory for transfers with one peer as with many.
            let others = (placement.size() > 1)
                .then(|| Context::new(context.device().clone()))
                .transpose()?;
            let contexts = Vec::from_iter([context].into_iter().chain(others));
            let _ranks = Communicator::in_process(&contexts)?;
            Ok(job.check(&contexts[0])?)
        })
    })?;
    drop(job);
    ranks.context().flush_logs()?;
    // The process ends next, which frees a GPU's memory faster than dropping the context does.
    std::mem::forget(ranks.context().clone());
    let summary = Summary::gather(&placement, &ranks, &report, start.elapsed())?;
    if ranks.rank() != Rank::ROOT {
        return Ok(());
    }
    stats.map_or(Ok(()), |path| write_report(path, summary.to_json()))?;
    if !options.quiet {
        return print_line(summary.to_text(&options.out, chosen_for));
    }
    summary.warnings().iter().for_each(|warning| _ = writeln!(std::io::stderr(), "{warning}"));
    Ok(())
}

/// Draws on standard error if that is a terminal, and clears itself when dropped.
fn progress_bar(is_shown: bool) -> Result<impl Fn(Progress) + use<>> {
    let rate = |state: &ProgressState, text: &mut dyn std::fmt::Write| {
        _ = write!(text, "{}", HumanCount(state.per_sec() as u64));
    };
    let style = |text| ProgressStyle::with_template(text).map(|style| style.with_key("rate", rate));
    let with_total =
        style("{msg:7} {wide_bar} {human_pos} of {human_len} rows, {rate} a second, {eta} left")?;
    let without = style("{msg:7} {human_pos} rows, {rate} a second")?;
    let bar = if is_shown { ProgressBar::no_length() } else { ProgressBar::hidden() };
    let bar = bar.with_finish(ProgressFinish::AndClear);
    Ok(move |progress: Progress| {
        if progress.rows == 0 {
            bar.set_style(
                if progress.total_rows.is_some() { &with_total } else { &without }.clone(),
            );
            bar.reset();
            bar.set_length(progress.total_rows.unwrap_or(0));
            bar.set_message(if progress.phase == Phase::Read { "reading" } else { "writing" });
        }
        bar.set_position(progress.rows);
    })
}
