//! `gpushuffle bench ranks`: each rank shuffles batches of its own, and the slowest is timed.

use std::path::Path;
use std::time::Instant;

use clap::Args;
use gpushuffle::memory::Size;
use gpushuffle::{Communicator, Context, Partitioning, Rank, Shuffler, Table};
use gpushuffle_cli_common::{RankFlags, Result, flag_value, print_line};
use serde_json::json;

use crate::check::{check_partitions, expected, upload_all};
use crate::measure::{on_same_stream, round};
use crate::workloads::Workload;

const RUNS: usize = 3;

#[derive(Args)]
pub struct Options {
    /// The table to shuffle
    #[arg(long, value_enum, default_value = "kv")]
    workload: Workload,
    /// The partition count
    #[arg(long = "partitions", alias = "parts", value_name = "N", default_value_t = 64)]
    parts: usize,
    /// How many batches each rank inserts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    batches: u16,
    /// Divide the size of a batch by this
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    shrink: u16,
    /// Each rank's device limit, which does not count its input
    #[arg(long, value_name = "SIZE", default_value = "auto")]
    device_limit: Size,
    /// Make the ranks threads of this process, all on the one device that --device chooses
    #[arg(long)]
    in_process: bool,
    #[command(flatten)]
    ranks: RankFlags,
}

pub fn run(options: &Options) -> Result<()> {
    let context = |device, (on_device, on_host)| {
        let builder = Context::builder(device).shared_by(on_device, on_host);
        builder.device_limit(options.device_limit).build()
    };
    if !options.in_process {
        let Some(placement) = options.ranks.place_or_launch(Path::new("bench"), None)? else {
            return Ok(());
        };
        let context = context(placement.chosen.device.clone(), placement.shared_by())?;
        return run_rank(options, &placement.join(&context)?);
    }
    let (device, size) =
        (options.ranks.device.open(0)?.device, options.ranks.ranks.map_or(2, usize::from));
    let contexts =
        (0..size).map(|_| context(device.clone(), (size, size))).collect::<Result<Vec<_>, _>>()?;
    let ranks = Communicator::in_process(&contexts)?;
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            ranks.into_iter().map(|rank| scope.spawn(move || run_rank(options, &rank))),
        );
        threads.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

fn run_rank(options: &Options, ranks: &Communicator) -> Result<()> {
    let context = ranks.context();
    let input = on_same_stream(context).build()?;
    let count = usize::from(options.batches);
    let seeds = (0..count).map(|index| ranks.rank().index() * count + index);
    let batches = seeds.map(|seed| options.workload.batch(seed, options.shrink.into()));
    let (tables, row_hashes) = upload_all(&input, batches)?;
    let insert_all = || -> Result<Shuffler> {
        let shuffler = Shuffler::across(
            ranks,
            0,
            tables[0].schema().clone(),
            &Partitioning::hash([0], options.parts),
        )?;
        tables.iter().try_for_each(|table| shuffler.insert(table))?;
        shuffler.finish_inserting()?;
        Ok(shuffler)
    };
    check_partitions(ranks, &insert_all()?, expected(&row_hashes, options.parts))?;
    let remote_bytes = ranks.traffic().iter().map(|traffic| traffic.bytes_sent).sum::<u64>() as f64;

    let seconds = median_seconds(ranks, || {
        let shuffler = insert_all()?;
        while shuffler.extract_any::<Table>()?.is_some() {}
        Ok(context.stream().synchronize()?)
    })?;
    let bytes = (tables.iter().map(Table::num_bytes).sum::<usize>() * ranks.size()) as f64;
    let line = json!({
        "op": "shuffle_across_ranks",
        "workload": flag_value(options.workload),
        "parts": options.parts,
        "ranks": ranks.size(),
        "transport": ranks.transport().to_string(),
        "ms": round(seconds * 1e3),
        "gbps": round(bytes / seconds / 1e9),
        "remote_gbps_per_rank": round(remote_bytes / seconds / 1e9),
        "spilled_bytes": context.usage(gpushuffle::memory::Tier::Host).spilled_bytes / (RUNS + 1),
    });
    if ranks.rank() == Rank::ROOT { print_line(line) } else { Ok(()) }
}

fn median_seconds(ranks: &Communicator, run: impl Fn() -> Result<()>) -> Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..RUNS {
        ranks.barrier()?;
        let start = Instant::now();
        run()?;
        ranks.barrier()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[RUNS / 2])
}
