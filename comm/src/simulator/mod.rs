//! A seeded simulator, which runs the shipped protocol, job scope and staging code on real contexts.
//!
//! One seed picks the ranks, limits, parcels, delays and faults, and always gives the same run.
//! `GPUSHUFFLE_SIMULATOR_SEEDS=A..B` picks the seeds, and `GPUSHUFFLE_FUZZ_SECONDS` how long the
//! fuzzer runs. Add `--nocapture` to see the figures.

mod caller;
mod checkers;
mod events;
mod faults;
mod fuzz;
mod hardware;
mod heap;
mod kernels;
mod links;
mod mutator;
mod node;
mod random;
mod scenario;
mod scopes;
mod simulation;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;

use self::hardware::HardwarePool;
use self::heap::HeapUsage;
use self::links::MessageCount;
use self::node::Node;
use self::scenario::{KIB, Scenario};
use self::scopes::ScopeCase;
use self::simulation::Simulation;
use crate::{Error, Result};
use gpushuffle_memory::internal::HumanBytes;

const DEFAULT_SEEDS: Range<u64> = 0..1000;

/// Prints how to repeat a run that fails.
struct PrintSeedOnPanic(String);

impl Drop for PrintSeedOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("this happened with {}", self.0);
        }
    }
}

#[derive(Debug, PartialEq)]
struct RunSummary {
    /// How each exchange ended on each rank.
    endings: Vec<&'static str>,
    scope_cases: BTreeSet<ScopeCase>,
    messages_sent: Vec<MessageCount>,
}

fn simulate(seed: u64, pool: &mut HardwarePool) -> RunSummary {
    let _name = PrintSeedOnPanic(format!("GPUSHUFFLE_SIMULATOR_SEEDS={seed}..{}", seed + 1));
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::random(&mut rng);
    let mut simulation = Simulation::new(&scenario, rng, pool, &[]);
    simulation.run();
    let exchanges = simulation.nodes.iter().flat_map(|node| &node.caller.exchanges);
    let endings = exchanges.flat_map(|exchange| &exchange.outcome).map(ending).collect();
    let messages_sent = simulation.nodes.iter().map(|node| node.sent).collect();
    let scope_cases = simulation.scope_cases.clone();
    simulation.end(pool);
    RunSummary { endings, scope_cases, messages_sent }
}

fn ending(outcome: &Result<()>) -> &'static str {
    match outcome {
        Ok(()) => "complete",
        Err(error) if error.is_out_of_memory() => "out of memory",
        Err(Error::Memory(_)) => "disk failed",
        Err(Error::Cancelled { .. }) => "cancelled",
        Err(Error::Mismatch { .. }) => "mismatch",
        Err(Error::PeerLost { .. }) => "peer lost",
        Err(Error::Transport { .. }) => "transport failed",
        Err(_) => "peer failed",
    }
}

#[test]
fn every_seed_delivers_exactly_or_fails_for_the_right_cause() {
    let parse = |text: String| {
        let (start, end) = text.split_once("..")?;
        Some(start.parse().ok()?..end.parse().ok()?)
    };
    let seeds = std::env::var("GPUSHUFFLE_SIMULATOR_SEEDS")
        .map_or(DEFAULT_SEEDS, |text| parse(text).expect("seeds are written A..B"));
    let (mut pool, mut endings) = (HardwarePool::default(), BTreeMap::<_, usize>::new());
    let mut scope_cases = BTreeMap::<_, usize>::new();
    for seed in seeds.clone() {
        let run = simulate(seed, &mut pool);
        run.endings.into_iter().for_each(|ending| *endings.entry(ending).or_default() += 1);
        run.scope_cases.into_iter().for_each(|case| *scope_cases.entry(case).or_default() += 1);
    }
    println!("seeds {seeds:?}: {endings:?}, and runs with {scope_cases:?}");
    if seeds == DEFAULT_SEEDS {
        assert_eq!(endings.len(), 8, "some ending never happens");
        assert_eq!(scope_cases.len(), ScopeCase::COUNT, "some case of a job scope never happens");
    }
}

#[test]
fn a_seed_gives_the_same_run_whatever_ran_before() {
    let mut used = HardwarePool::default();
    for seed in 0..30 {
        assert_eq!(simulate(seed, &mut used), simulate(seed, &mut HardwarePool::default()));
    }
}

#[test]
fn control_traffic_and_memory_stay_small_at_256_ranks() {
    const SIZE: usize = 256;
    let (scenario, mut pool) = (Scenario::all_to_all(SIZE, 256), HardwarePool::default());
    let heaps = Vec::from_iter((0..SIZE).map(|_| HeapUsage::default())).leak();
    let mut simulation = Simulation::new(&scenario, Rng::with_seed(0), &mut pool, heaps);
    simulation.run();
    for (name, nodes) in
        [("the root", &simulation.nodes[..1]), ("any other", &simulation.nodes[1..])]
    {
        let most = |figure: fn(&Node) -> usize| nodes.iter().map(figure).max().unwrap();
        let (sent, received) = (most(|n| n.sent.messages), most(|n| n.received.messages));
        let heap = most(|node| node.heap.unwrap().peak_bytes());
        println!(
            "{name}: sent {sent} messages ({}), received {received} ({}), peak heap {}, slots {}",
            HumanBytes(most(|node| node.sent.bytes)),
            HumanBytes(most(|node| node.received.bytes)),
            HumanBytes(heap),
            HumanBytes(most(|node| node.slot_bytes)),
        );
        let (messages_per_peer, heap_per_peer) =
            if nodes.len() == 1 { (SIZE, 128 * KIB) } else { (6, 4 * KIB) };
        assert!(sent.max(received) <= messages_per_peer * SIZE && heap <= heap_per_peer * SIZE);
    }
    simulation.end(&mut pool);
}
