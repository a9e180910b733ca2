//! Samples the communicator's counters, to find the quartiles of the bandwidth to each peer.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use gpushuffle::Communicator;

use super::report::PeerTraffic;

/// The counters change when a round ends, so a sample is one round or a few short ones.
const INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
struct Sample {
    bytes: u64,
    bytes_per_second: f64,
}

pub fn while_sampling<T>(ranks: &Communicator, work: impl FnOnce() -> T) -> (T, Vec<PeerTraffic>) {
    let ((stop, stopped), mut last) = (channel::<()>(), ranks.traffic());
    let sample = move || {
        let (mut samples, mut is_running) = (vec![Vec::new(); last.len()], !last.is_empty());
        while is_running {
            is_running = stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
            for ((last, now), samples) in last.iter_mut().zip(ranks.traffic()).zip(&mut samples) {
                let bytes = now.bytes_sent - last.bytes_sent;
                let time = (now.time_sending - last.time_sending).max(Duration::from_nanos(1));
                let bytes_per_second = bytes as f64 / time.as_secs_f64();
                samples.extend((bytes > 0).then_some(Sample { bytes, bytes_per_second }));
                *last = now;
            }
        }
        last.iter().zip(samples).map(|(last, samples)| summarize(last.peer.0, samples)).collect()
    };
    std::thread::scope(|scope| {
        let (sampler, stop) = (scope.spawn(sample), stop);
        let result = work();
        drop(stop);
        (result, sampler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Samples are weighted by their bytes, so that tiny rounds do not decide the quartiles.
fn summarize(to: u32, mut samples: Vec<Sample>) -> PeerTraffic {
    samples.sort_by(|a, b| a.bytes_per_second.total_cmp(&b.bytes_per_second));
    let bytes = samples.iter().map(|sample| sample.bytes).sum();
    let quartile = |quarters: u64| {
        let mut so_far = 0;
        let reached = samples.iter().find(|sample| {
            so_far += sample.bytes;
            4 * so_far >= quarters * bytes
        });
        reached.expect("the last reaches all the bytes").bytes_per_second
    };
    PeerTraffic { to, bytes, bytes_per_second: (bytes > 0).then(|| [1, 2, 3].map(quartile)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_are_weighted_by_bytes() {
        let samples = [(40, 9.0), (1, 0.1), (1, 0.2), (28, 5.0), (30, 7.0)];
        let samples = samples.map(|(bytes, bytes_per_second)| Sample { bytes, bytes_per_second });
        let sent = summarize(1, samples.to_vec());
        assert_eq!((sent.bytes, sent.bytes_per_second), (100, Some([5.0, 7.0, 9.0])));
        assert_eq!(summarize(1, Vec::new()).bytes_per_second, None);
    }
}
