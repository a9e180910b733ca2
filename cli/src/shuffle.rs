//! `gpushuffle shuffle`.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, ValueEnum};
use gpushuffle::{Communicator, Context, Rank};
use gpushuffle_files::{FileShuffle, Phase, Progress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::limits::Limits;
use crate::ranks::Ranks;
use crate::scheme::Scheme;
use crate::summary::{StatsFile, Summary};
use crate::{Result, say};

#[derive(Args)]
pub struct Options {
    /// Parquet or Arrow IPC files, directories of them, or quoted glob patterns
    #[arg(required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    scheme: Scheme,
    /// The directory for the partitions' files and _manifest.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The output's format
    #[arg(long, value_enum, default_value = "parquet")]
    format: Format,
    /// How to compress the output [default: snappy for Parquet, none for Arrow]
    #[arg(long, value_enum)]
    compression: Option<Compression>,
    /// Replace an earlier shuffle's files, once the new ones are complete
    #[arg(long)]
    overwrite: bool,
    /// Write the time of each phase and the memory counters to this file
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    #[command(flatten)]
    ranks: Ranks,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// part.N.parquet
    Parquet,
    /// part.N.arrow, in Arrow's IPC file format, which holds every type
    Arrow,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compression {
    Snappy,
    Zstd,
    Lz4,
    None,
}

pub fn run(options: &Options) -> Result<()> {
    let start = Instant::now();
    let Some(seat) = options.ranks.seat_or_launch()? else { return Ok(()) };
    let stats = options
        .stats_json
        .as_deref()
        .map(|path| StatsFile::check(path, &options.out))
        .transpose()?;
    let format = match options.format {
        Format::Parquet => gpushuffle_files::Format::Parquet,
        Format::Arrow => gpushuffle_files::Format::Arrow,
    };
    let mut job = FileShuffle::new(&options.input, &options.out, options.scheme.partitioning())
        .format(format)
        .overwrite(options.overwrite)
        .on_progress(progress_bar(seat.rank() == Rank::ROOT)?);
    if let Some(compression) = options.compression {
        job = job.compression(match compression {
            Compression::Snappy => gpushuffle_files::Compression::Snappy,
            Compression::Zstd => gpushuffle_files::Compression::Zstd,
            Compression::Lz4 => gpushuffle_files::Compression::Lz4,
            Compression::None => gpushuffle_files::Compression::None,
        });
    }

    let shuffle = || {
        let ranks = options.ranks.join(&seat, &options.limits.context(&seat)?, &options.out)?;
        Ok((job.run_across(&ranks)?, ranks))
    };
    let (report, ranks) = shuffle().map_err(|error| {
        options.limits.explain(error, |limits| {
            let context = limits.context(&seat)?;
            // A second rank makes this one hold back what it would for any number.
            let others =
                (seat.size() > 1).then(|| Context::new(context.device().clone())).transpose()?;
            let contexts = Vec::from_iter([context].into_iter().chain(others));
            let _ranks = Communicator::in_process(&contexts)?;
            Ok(job.check(&contexts[0])?)
        })
    })?;
    drop(job);
    ranks.context().flush_logs()?;
    let summary = Summary::gather(&seat.chosen, &ranks, &report, start.elapsed())?;
    if ranks.rank() != Rank::ROOT {
        return Ok(());
    }
    stats.map_or(Ok(()), |file| file.write(&summary))?;
    say(summary)
}

/// Draws on standard error if that is a terminal, and clears itself when dropped.
fn progress_bar(is_shown: bool) -> Result<impl Fn(Progress) + use<>> {
    let style = ProgressStyle::with_template("{msg:7} {wide_bar} {human_pos} of {human_len} rows")?;
    let bar = if is_shown { ProgressBar::no_length() } else { ProgressBar::hidden() };
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    Ok(move |progress: Progress| {
        if progress.rows == 0 {
            bar.set_length(progress.total_rows);
            bar.set_message(if progress.phase == Phase::Read { "reading" } else { "writing" });
        }
        bar.set_position(progress.rows);
    })
}
