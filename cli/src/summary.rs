//! What a finished job reports, to people and as JSON.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::time::Duration;

use gpushuffle::Communicator;
use gpushuffle::memory::Tier;
use gpushuffle::memory::internal::HumanBytes;
use gpushuffle_files::{Manifest, Report};
use gpushuffle_parquet::CodecUse;
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::Result;
use crate::ranks::Seat;

pub struct Summary<'a> {
    seat: &'a Seat,
    ranks: &'a Communicator,
    report: &'a Report,
    time: Duration,
    /// Each rank's statistics.
    statistics: Vec<Value>,
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { seat, ranks, report, time, statistics } = self;
        let chosen = &seat.chosen;
        write!(f, "back end:  {}", chosen.back_end())?;
        if let Some(gpu) = chosen.device.gpu_info() {
            write!(f, " ({})", gpu.name)?;
        }
        if ranks.size() > 1 {
            write!(f, ", {} ranks over {}", ranks.size(), ranks.transport())?;
        }
        if let Some(reason) = &chosen.reason {
            write!(f, ", because {reason}")?;
        }
        if let Some(why) = ranks.why_not_nccl().filter(|_| !chosen.device.is_cpu()) {
            write!(f, "\nwarning:   {why}")?;
        }
        if let Some(why) = seat.why_sockets(ranks) {
            write!(
                f,
                "\nwarning:   rows move between GPUs through sockets, which is slow, because {why}"
            )?;
        }
        let (rows, files) = (report.manifest.rows(), &report.manifest.files);
        writeln!(
            f,
            "\nrows:      {} into {} partitions",
            HumanCount(rows),
            HumanCount(files.len() as u64)
        )?;
        let [all, read, write] =
            [*time, report.read_time, report.write_time].map(|t| t.as_secs_f64());
        writeln!(f, "time:      {all:.2} s (reading {read:.2} s, writing {write:.2} s)")?;

        let most = |tier: Tier| {
            let peaks = statistics
                .iter()
                .filter_map(|rank| rank["tiers"][tier.to_string()]["peak_held_bytes"].as_u64());
            peaks.max().unwrap_or(0) as usize
        };
        let each = if ranks.size() > 1 { " a rank" } else { "" };
        // The CPU's device memory is part of the host's.
        let is_used = |&tier: &Tier| match tier {
            Tier::Device => !chosen.device.is_cpu(),
            tier => most(tier) > 0,
        };
        let peak = |tier| format!("{} {tier}", HumanBytes(most(tier)));
        let peaks = Vec::from_iter(
            [Tier::Device, Tier::Host, Tier::Disk].into_iter().filter(is_used).map(peak),
        );
        writeln!(
            f,
            "memory:    peak {}{each}, with what readers and writers reserve",
            peaks.join(", ")
        )?;

        let largest =
            files.iter().rev().max_by_key(|file| file.rows).expect("there is a partition");
        let skew =
            if rows == 0 { 1.0 } else { largest.rows as f64 * files.len() as f64 / rows as f64 };
        write!(
            f,
            "largest:   {} with {} rows, {skew:.2} times the mean",
            largest.name,
            HumanCount(largest.rows)
        )
    }
}

impl<'a> Summary<'a> {
    /// Every rank must call this.
    pub fn gather(
        seat: &'a Seat,
        ranks: &'a Communicator,
        report: &'a Report,
        time: Duration,
    ) -> Result<Self> {
        let own = Summary { seat, ranks, report, time, statistics: Vec::new() };
        let all = ranks.all_gather(own.own_statistics().to_string().as_bytes())?;
        let statistics =
            all.iter().map(|text| serde_json::from_slice(text)).collect::<Result<_, _>>()?;
        Ok(Summary { statistics, ..own })
    }

    fn own_statistics(&self) -> Value {
        let peer = |traffic: gpushuffle::comm::Traffic| {
            json!({
                "rank": traffic.peer.0,
                "bytes_sent": traffic.bytes_sent,
                "bytes_received": traffic.bytes_received,
                "send_gbps": traffic.send_bandwidth() / 1e9,
                "receive_gbps": traffic.receive_bandwidth() / 1e9,
            })
        };
        let tier = |tier| {
            let usage = self.ranks.context().usage(tier);
            let counters = usage.counters;
            json!({
                "limit": usage.limit,
                "peak_held_bytes": usage.peak_held_bytes,
                "spilled_bytes": usage.spilled_bytes,
                "current_bytes": counters.current_bytes,
                "peak_bytes": counters.peak_bytes,
                "total_bytes": counters.total_bytes,
                "current_count": counters.current_count,
                "peak_count": counters.peak_count,
                "total_count": counters.total_count,
            })
        };
        let parquet = &self.report.parquet;
        let codecs = |all: &[CodecUse]| {
            Vec::from_iter(all.iter().map(|own| json!({"codec": own.codec, "by": own.by})))
        };
        let fallbacks =
            parquet.fallbacks.iter().map(|own| json!({"column": own.column, "reason": own.reason}));
        json!({
            "rank": self.ranks.rank().0,
            "back_end": self.seat.chosen.back_end(),
            "rows_read": self.report.rows_read,
            "peak_resident_bytes": peak_resident_bytes(),
            "seconds": {
                "prepare": self.report.prepare_time.as_secs_f64(),
                "read": self.report.read_time.as_secs_f64(),
                "write": self.report.write_time.as_secs_f64(),
                "total": self.time.as_secs_f64(),
            },
            "tiers": {"device": tier(Tier::Device), "host": tier(Tier::Host), "disk": tier(Tier::Disk)},
            "parquet": {
                "fallbacks": Vec::from_iter(fallbacks),
                "decompressed": codecs(&parquet.decompressed),
                "compressed": codecs(&parquet.compressed),
            },
            "peers": Vec::from_iter(self.ranks.traffic().into_iter().map(peer)),
        })
    }
}

/// What the system says this process has held, counted or not.
fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
}

/// Refuses a path before the work and not after it. A file that is there must begin with `first`,
/// as an earlier report does. The path may lie in `out`, which is made later.
pub fn check_report_path(path: &Path, what: &str, first: u8, out: Option<&Path>) -> Result<()> {
    crate::refuse_url(path)?;
    let (absolute, out) = (std::path::absolute(path)?, out.map(std::path::absolute).transpose()?);
    let is_data = |file: File| {
        BufReader::new(file).bytes().next().is_some_and(|byte| byte.is_ok_and(|byte| byte != first))
    };
    let is_place = |up: &Path| up.is_dir() || Some(up) == out.as_deref();
    let reason = if path.is_dir() || !absolute.parent().is_some_and(is_place) {
        "it is not a file in a directory that exists"
    } else if out.is_some_and(|out| absolute == out.join(Manifest::FILE_NAME))
        || (path.is_file() && File::open(path).is_ok_and(is_data))
    {
        "it holds something else"
    } else {
        return Ok(());
    };
    Err(format!("cannot write {what} to {}: {reason}", path.display()).into())
}

pub struct StatsFile<'a>(&'a Path);

impl<'a> StatsFile<'a> {
    pub fn check(path: &'a Path, out: &Path) -> Result<Self> {
        check_report_path(path, "statistics", b'{', Some(out)).map(|()| StatsFile(path))
    }

    pub fn write(&self, summary: &Summary<'_>) -> Result<()> {
        std::fs::write(self.0, format!("{:#}\n", json!({"ranks": summary.statistics})))
            .map_err(|error| format!("cannot write {}: {error}", self.0.display()).into())
    }
}
