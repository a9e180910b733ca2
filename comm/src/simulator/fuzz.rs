//! Feeds mutated frames to the decoders, and those that decode to ranks in the midst of exchanges.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::PrintSeedOnPanic;
use super::hardware::HardwarePool;
use super::mutator::{Mutator, encode};
use super::scenario::{Scenario, TIMEOUT};
use super::simulation::Simulation;
use crate::join::wire::{ConnectionHeader, JoinRequest, JoinResponse, MAX_BYTES, Refusal};
use crate::net::frames;
use crate::{Rank, TransportKind};

const QUICK_SEEDS: u64 = 500;

#[test]
fn mutated_messages_cause_no_panic_and_no_stray_transfer() {
    let seconds = std::env::var("GPUSHUFFLE_FUZZ_SECONDS").ok();
    let time = seconds.map(|seconds| Duration::from_secs(seconds.parse().expect("whole seconds")));
    let (start, mut pool) = (Instant::now(), HardwarePool::default());
    let (mut seed, mut frames_parsed, mut mutants_sent) = (0, 0, 0);
    while time.map_or(seed < QUICK_SEEDS, |time| start.elapsed() < time) {
        let _name = PrintSeedOnPanic(format!("the fuzzer's seed {seed}"));
        let mut mutator = Mutator::new(Rng::with_seed(seed));
        fuzz_join_messages(&mut mutator);
        fuzz_exchanges(&mut mutator, &mut pool);
        frames_parsed += mutator.frames_parsed;
        mutants_sent += mutator.mutants_sent;
        seed += 1;
    }
    println!(
        "{seed} runs in {:.0?}: {frames_parsed} mutated frames parsed, {mutants_sent} sent to ranks",
        start.elapsed()
    );
    assert!(mutants_sent > seed, "too few mutants reach a rank");
}

fn fuzz_exchanges(mutator: &mut Mutator, pool: &mut HardwarePool) {
    let mut scenario = Scenario::random(&mut mutator.rng);
    scenario.faults.clear();
    scenario.leaves_when_done = false;
    mutator.clear_corpus();
    mutator.frames_per_mutant = 4 << mutator.rng.u32(..5);
    let mut simulation = Simulation::new(&scenario, mutator.rng.fork(), pool, &[]);
    simulation.mutator = Some(mutator);
    // A mutated message may leave ranks waiting for ever, as a rank that never finishes would.
    simulation.run_for(TIMEOUT / 2);
    simulation.end(pool);
}

/// The samples are tuples, which are encoded as the structs with those fields are.
fn fuzz_join_messages(mutator: &mut Mutator) {
    let addresses: [SocketAddr; 2] =
        ["127.0.0.1:7000", "[::1]:7001"].map(|listener| listener.parse().unwrap());
    let (rank, capacity) = (Rank(1), Some(1usize << 30));
    let request = (Some(rank), Some(2usize), addresses[1], capacity, Some("no library"));
    let config = (
        rank,
        &addresses[..],
        TransportKind::Nccl,
        vec![7u8; 16],
        TIMEOUT,
        capacity,
        true,
        Some("no library"),
    );
    fuzz_decoder::<JoinRequest>(mutator, &request);
    fuzz_decoder::<JoinResponse>(mutator, &Ok::<_, Refusal>(config));
    fuzz_decoder::<JoinResponse>(
        mutator,
        &JoinResponse::Err(Refusal::Missing(vec![rank], TIMEOUT)),
    );
    fuzz_decoder::<JoinResponse>(
        mutator,
        &JoinResponse::Err(Refusal::Mismatch("the version".into())),
    );
    fuzz_decoder::<ConnectionHeader>(mutator, &(rank, true));
}

fn fuzz_decoder<T: Serialize + DeserializeOwned>(mutator: &mut Mutator, sample: &impl Serialize) {
    let mut frame = encode(sample);
    assert!(matches!(frames::parse::<T>(&frame, MAX_BYTES), Ok(Some(_))), "a stale sample");
    mutator.add_to_corpus(&frame);
    for _ in 0..40 {
        frame = mutator.decoding_mutant::<T>(&frame).unwrap_or(frame);
    }
}
