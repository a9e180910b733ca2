//! Times one case of `bench suite`, and prints its line of JSON.

use std::time::{Duration, Instant};

use gpushuffle::Context;
use gpushuffle::memory::{ContextBuilder, Tier};
use gpushuffle_cli_common::{ChosenDevice, Result, print_line};
use serde_json::{Value, json};

pub const GIB: usize = 1 << 30;
/// A GPU and a core that have been idle are slow at first, for longer than the shortest cases take.
const WARM_UP: Duration = Duration::from_millis(100);

pub struct Bench {
    pub chosen: ChosenDevice,
    pub shrink: usize,
}

impl Bench {
    /// Prints the median of `runs` runs after a warm-up, and the context's peak during them.
    pub fn time(
        &self,
        context: &Context,
        mut line: Value,
        bytes: usize,
        runs: usize,
        mut run: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let scope = context.scope(Tier::Device);
        let mut timed = || -> Result<Duration> {
            context.stream().synchronize()?;
            let start = Instant::now();
            run()?;
            context.stream().synchronize()?;
            Ok(start.elapsed())
        };
        let mut warmed = timed()?;
        while warmed < WARM_UP / self.shrink as u32 {
            warmed += timed()?;
        }
        let mut times = (0..runs).map(|_| timed()).collect::<Result<Vec<_>>>()?;
        times.sort();
        let median = times[runs / 2].as_secs_f64();
        line["ms"] = round(median * 1e3);
        line["gbps"] = round(bytes as f64 / median / 1e9);
        line["peak_x"] = round(scope.counters().peak_bytes as f64 / bytes as f64);
        self.print(line)
    }

    /// Prints the line with its device and any shrink factor, to tell it from a full run on a GPU.
    pub fn print(&self, mut line: Value) -> Result<()> {
        line["device"] = json!(self.chosen.back_end());
        if self.shrink > 1 {
            line["shrink"] = json!(self.shrink);
        }
        print_line(line)
    }
}

/// Rounds to three decimal places.
pub fn round(value: f64) -> Value {
    json!((value * 1e3).round() / 1e3)
}

/// Starts a second context on the same device and stream, whose memory is counted separately.
pub fn on_same_stream(context: &Context) -> ContextBuilder {
    Context::builder(context.device().clone()).stream(context.stream().clone())
}
