//! Feeds mutated frames to the decoders, and those that decode to ranks in the midst of exchanges.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::NameOnPanic;
use super::garbler::{Garbler, encode};
use super::hardware::Shelf;
use super::scenario::{Scenario, TIMEOUT};
use super::world::World;
use crate::join::wire::{Introduction, MAX_BYTES, Refusal, Request, Verdict};
use crate::net::frames;
use crate::{Rank, TransportKind};

const QUICK_SEEDS: u64 = 500;

#[test]
fn mutated_messages_cause_no_panic_and_no_stray_transfer() {
    let seconds = std::env::var("GPUSHUFFLE_FUZZ_SECONDS").ok();
    let time = seconds.map(|seconds| Duration::from_secs(seconds.parse().expect("whole seconds")));
    let (start, mut shelf) = (Instant::now(), Shelf::default());
    let (mut seed, mut frames_parsed, mut lies_sent) = (0, 0, 0);
    while time.map_or(seed < QUICK_SEEDS, |time| start.elapsed() < time) {
        let _name = NameOnPanic(format!("the fuzzer's seed {seed}"));
        let mut garbler = Garbler::new(Rng::with_seed(seed));
        fuzz_joining(&mut garbler);
        fuzz_exchanges(&mut garbler, &mut shelf);
        frames_parsed += garbler.frames_parsed;
        lies_sent += garbler.lies_sent;
        seed += 1;
    }
    println!(
        "{seed} runs in {:.0?}: {frames_parsed} mutated frames parsed, {lies_sent} sent to machines",
        start.elapsed()
    );
    assert!(lies_sent > seed, "too few mutants reach a machine");
}

fn fuzz_exchanges(garbler: &mut Garbler, shelf: &mut Shelf) {
    let mut scenario = Scenario::random(&mut garbler.rng);
    scenario.faults.clear();
    scenario.leaves_when_done = false;
    garbler.forget();
    garbler.rarity = 4 << garbler.rng.u32(..5);
    let mut world = World::new(&scenario, garbler.rng.fork(), shelf, &[]);
    world.garbler = Some(garbler);
    // A lie may leave ranks waiting for good, as a rank that never finishes would.
    world.run_for(TIMEOUT / 2);
    world.end(shelf);
}

/// The samples are tuples, which are encoded as the structs with those fields are.
fn fuzz_joining(garbler: &mut Garbler) {
    let doors: [SocketAddr; 2] = ["127.0.0.1:7000", "[::1]:7001"].map(|door| door.parse().unwrap());
    let (rank, capacity) = (Rank(1), Some(1usize << 30));
    let request = (Some(rank), Some(2usize), doors[1], capacity, Some("no library"));
    let welcome = (
        rank,
        &doors[..],
        TransportKind::Nccl,
        vec![7u8; 16],
        TIMEOUT,
        capacity,
        true,
        Some("no library"),
    );
    fuzz_decoder::<Request>(garbler, &request);
    fuzz_decoder::<Verdict>(garbler, &Ok::<_, Refusal>(welcome));
    fuzz_decoder::<Verdict>(garbler, &Verdict::Err(Refusal::Missing(vec![rank], TIMEOUT)));
    fuzz_decoder::<Verdict>(garbler, &Verdict::Err(Refusal::Mismatch("the version".into())));
    fuzz_decoder::<Introduction>(garbler, &(rank, true));
}

fn fuzz_decoder<T: Serialize + DeserializeOwned>(garbler: &mut Garbler, sample: &impl Serialize) {
    let mut frame = encode(sample);
    assert!(matches!(frames::parse::<T>(&frame, MAX_BYTES), Ok(Some(_))), "a stale sample");
    garbler.remember(&frame);
    for _ in 0..40 {
        frame = garbler.decoding_mutant::<T>(&frame).unwrap_or(frame);
    }
}
