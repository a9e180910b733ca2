//! What shuffle, join, group-by and distinct share: their output flags, and running a `FileJob`.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, ValueEnum};
use gpushuffle::{Communicator, Context, Rank};
use gpushuffle_cli_common::{
    MemoryFlags, RankFlags, Result, check_report_path, interruptible, print_line, refuse_url,
    write_report,
};
use gpushuffle_files::operations::Operation;
use gpushuffle_files::{FileJob, HiveType, InputOptions, Phase, Progress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::summary::Summary;

/// A core shuffles about this much Parquet in the time that a GPU takes to start.
const SMALL_BYTES_PER_CORE: u64 = 12 << 20;
/// A small job cannot keep more cores than this busy.
const MAX_CORES_FOR_SMALL_JOBS: usize = 16;

#[derive(Args)]
pub struct JobFlags {
    /// The directory for the partitions' files and _manifest.json
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// The output's format
    #[arg(long, value_enum, default_value = "parquet")]
    format: Format,
    /// How to compress the output [default: snappy for Parquet, otherwise none]
    #[arg(long, value_enum)]
    compression: Option<Compression>,
    /// Replace an earlier result, once the new one is complete
    #[arg(long)]
    overwrite: bool,
    /// Read only these columns, in this order. The others may differ between the files
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Read files whose columns differ: fill missing ones with nulls, and widen types
    #[arg(long)]
    union_by_name: bool,
    /// Take the types of JSON Lines input from this Parquet or Arrow file [default: infer them]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Types for the columns of NAME=VALUE directories: string, bool, int8 to int64, float32, float64, date or timestamp
    #[arg(long, value_name = "NAME:TYPE[,...]", value_delimiter = ',', value_parser = hive_type)]
    hive_types: Vec<(String, HiveType)>,
    /// Write the time of each phase and the memory counters to this file
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    #[command(flatten)]
    ranks: RankFlags,
    #[command(flatten)]
    limits: MemoryFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// part.N.parquet
    Parquet,
    /// part.N.arrow, in Arrow's IPC file format, which holds every type
    Arrow,
    /// part.N.jsonl, with one JSON object on each line
    Jsonl,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compression {
    Snappy,
    Zstd,
    Lz4,
    None,
}

impl JobFlags {
    fn input_options(&self) -> InputOptions {
        let mut options = InputOptions::new()
            .union_by_name(self.union_by_name)
            .hive_types(self.hive_types.clone());
        if let Some(names) = &self.columns {
            options = options.columns(names);
        }
        if let Some(path) = &self.schema {
            options = options.schema_file(path);
        }
        options
    }
}

fn hive_type(text: &str) -> Result<(String, HiveType)> {
    let (name, type_name) = text.rsplit_once(':').ok_or("expected NAME:TYPE")?;
    Ok((name.to_owned(), type_name.parse()?))
}

pub fn run(job: FileJob<impl Operation>, options: &JobFlags) -> Result<()> {
    let start = Instant::now();
    // The rendezvous file is made beside the output before the job itself checks that path.
    refuse_url(&options.out)?;
    let cores =
        std::thread::available_parallelism().map_or(1, usize::from).min(MAX_CORES_FOR_SMALL_JOBS);
    // An error in listing the inputs is ignored here, because the job reports it.
    let is_small = || {
        !options.limits.has_sized_pool()
            && job.inputs_reach(cores as u64 * SMALL_BYTES_PER_CORE).is_ok_and(|reach| !reach)
    };
    let Some(placement) = options.ranks.place_on_cpu_if_small(&options.out, is_small)? else {
        return Ok(());
    };
    let stats = options.stats_json.as_deref();
    stats.map_or(Ok(()), |path| check_report_path(path, "statistics", b'{', Some(&options.out)))?;
    let format = match options.format {
        Format::Parquet => gpushuffle_files::Format::Parquet,
        Format::Arrow => gpushuffle_files::Format::Arrow,
        Format::Jsonl => gpushuffle_files::Format::JsonLines,
    };
    let mut job = job
        .format(format)
        .overwrite(options.overwrite)
        .input_options(options.input_options())
        .on_progress(progress_bar(placement.rank() == Rank::ROOT)?);
    if let Some(compression) = options.compression {
        job = job.compression(match compression {
            Compression::Snappy => gpushuffle_files::Compression::Snappy,
            Compression::Zstd => gpushuffle_files::Compression::Zstd,
            Compression::Lz4 => gpushuffle_files::Compression::Lz4,
            Compression::None => gpushuffle_files::Compression::None,
        });
    }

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
    let summary = Summary::gather(&placement, &ranks, &report, start.elapsed())?;
    if ranks.rank() != Rank::ROOT {
        return Ok(());
    }
    stats.map_or(Ok(()), |path| write_report(path, summary.to_json()))?;
    print_line(summary)
}

/// Draws on standard error if that is a terminal, and clears itself when dropped.
fn progress_bar(is_shown: bool) -> Result<impl Fn(Progress) + use<>> {
    let with_total =
        ProgressStyle::with_template("{msg:7} {wide_bar} {human_pos} of {human_len} rows")?;
    let without = ProgressStyle::with_template("{msg:7} {human_pos} rows")?;
    let bar = if is_shown { ProgressBar::no_length() } else { ProgressBar::hidden() };
    let bar = bar.with_finish(ProgressFinish::AndClear);
    Ok(move |progress: Progress| {
        if progress.rows == 0 {
            bar.set_style(
                if progress.total_rows.is_some() { &with_total } else { &without }.clone(),
            );
            bar.set_length(progress.total_rows.unwrap_or(0));
            bar.set_message(if progress.phase == Phase::Read { "reading" } else { "writing" });
        }
        bar.set_position(progress.rows);
    })
}
