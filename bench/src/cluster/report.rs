//! A benchmark's results, in the form that `--benchmark-json` writes.

use gpushuffle::Communicator;
use gpushuffle::memory::Tier;
use gpushuffle::memory::resource::{Counters, Scope};
use gpushuffle_cli_common::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize)]
pub struct Report {
    pub benchmark: &'static str,
    pub settings: Value,
    /// The input of all ranks, for one run.
    pub data_processed_bytes: usize,
    pub result_rows: usize,
    pub runs: Vec<Run>,
    pub ranks: Vec<RankReport>,
}

#[derive(Serialize)]
pub struct Run {
    pub seconds: f64,
    pub bytes_per_second: f64,
}

/// One rank's measurements over all the timed runs.
#[derive(Serialize, Deserialize)]
pub struct RankReport {
    pub rank: u32,
    pub device: String,
    pub input_bytes: usize,
    /// The rows that came out on this rank, for each run.
    pub result_rows: Vec<usize>,
    /// On the device, the host and the disk.
    pub memory: [Memory; 3],
    pub sent: Vec<PeerTraffic>,
}

#[derive(Serialize, Deserialize)]
pub struct Memory {
    pub tier: String,
    pub current_bytes: i64,
    pub peak_bytes: i64,
    pub total_bytes: i64,
}

/// What a rank has sent to one other.
#[derive(Serialize, Deserialize)]
pub struct PeerTraffic {
    pub to: u32,
    pub bytes: u64,
    /// The bandwidth's 25th, 50th and 75th percentiles. `None` if nothing was sent.
    pub bytes_per_second: Option<[f64; 3]>,
}

impl Report {
    /// Fails unless every run gave `result_rows`.
    pub fn new(
        benchmark: &'static str,
        settings: Value,
        seconds: &[f64],
        result_rows: usize,
        ranks: Vec<RankReport>,
    ) -> Result<Self> {
        let rows_in = |run: usize| ranks.iter().map(|rank| rank.result_rows[run]).sum::<usize>();
        if let Some(rows) = (0..seconds.len()).map(rows_in).find(|&rows| rows != result_rows) {
            return Err(format!("the {benchmark} gave {rows} rows, not {result_rows}").into());
        }
        let data_processed_bytes: usize = ranks.iter().map(|rank| rank.input_bytes).sum();
        let run = |&seconds: &f64| Run {
            seconds,
            bytes_per_second: data_processed_bytes as f64 / seconds,
        };
        let runs = seconds.iter().map(run).collect();
        Ok(Report { benchmark, settings, data_processed_bytes, result_rows, runs, ranks })
    }

    /// Each sender, with what it sent to one other rank.
    pub fn pairs(&self) -> impl Iterator<Item = (u32, &PeerTraffic)> {
        self.ranks.iter().flat_map(|rank| rank.sent.iter().map(|sent| (rank.rank, sent)))
    }
}

impl RankReport {
    pub fn new(
        ranks: &Communicator,
        input_bytes: usize,
        result_rows: Vec<usize>,
        scopes: &[(Tier, Scope); 3],
        sent: Vec<PeerTraffic>,
    ) -> Self {
        let memory = scopes.each_ref().map(|(tier, scope)| {
            let Counters { current_bytes, peak_bytes, total_bytes, .. } = scope.counters();
            Memory { tier: tier.to_string(), current_bytes, peak_bytes, total_bytes }
        });
        let (rank, device) = (ranks.rank().0, ranks.context().device().to_string());
        RankReport { rank, device, input_bytes, result_rows, memory, sent }
    }
}
