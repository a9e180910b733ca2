//! All the ranks of one run, and the loop that runs them in one thread.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::checkers::{Incident, check_nothing_is_held, check_only_slots_are_held};
use super::events::{Component, Event, EventQueue};
use super::hardware::HardwarePool;
use super::heap::HeapUsage;
use super::mutator::Mutator;
use super::node::Node;
use super::scenario::Scenario;
use super::scopes::ScopeCase;
use crate::Rank;
use crate::protocol::Input;

/// No run needs nearly this long, or this many events for each rank.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const EVENTS_PER_RANK: usize = 100_000;

pub(super) struct Simulation<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) events: EventQueue,
    pub(super) nodes: Vec<Node>,
    pub(super) incidents: Vec<(Rank, Incident)>,
    pub(super) scope_cases: BTreeSet<ScopeCase>,
    /// With this, messages are corrupted, so only the checks of memory apply.
    pub(super) mutator: Option<&'a mut Mutator>,
}

impl<'a> Simulation<'a> {
    /// Each rank's heap is counted in its entry of `heaps`, if it has one.
    pub(super) fn new(
        scenario: &'a Scenario,
        rng: Rng,
        pool: &mut HardwarePool,
        heaps: &'static [HeapUsage],
    ) -> Self {
        let mut events =
            EventQueue::new(rng, scenario.ranks.iter().map(|rank| rank.max_delays).collect());
        let mut nodes = Vec::new();
        for (rank, plan) in Rank::all(scenario.ranks.len()).zip(&scenario.ranks) {
            nodes.push(Node::new(scenario, rank, pool.take(plan.limits), heaps.get(rank.index())));
            events.after(Component::Caller, rank, Event::Call);
            events.after(Component::Driver, rank, Event::Tick);
        }
        for &(time, rank, fault) in &scenario.faults {
            events.at(time, rank, Event::Fault(fault));
        }
        let (incidents, scope_cases) = Default::default();
        Simulation { scenario, events, nodes, incidents, scope_cases, mutator: None }
    }

    pub(super) fn node(&mut self, rank: Rank) -> &mut Node {
        &mut self.nodes[rank.index()]
    }

    /// Runs until every exchange is over and every rank's protocol is idle.
    pub(super) fn run(&mut self) {
        assert!(self.run_for(TIME_LIMIT), "these ranks are stuck: {:?}", self.busy_ranks());
        self.check_agreement();
        self.nodes.iter().for_each(check_only_slots_are_held);
    }

    /// Says whether the run came to rest in this time.
    pub(super) fn run_for(&mut self, time: Duration) -> bool {
        for _ in 0..EVENTS_PER_RANK * self.nodes.len() {
            let Some((rank, event)) = self.events.advance() else { return true };
            // Before the tick, since it gives the driver something to do.
            if matches!(event, Event::Tick) && self.nodes[rank.index()].paused_events.is_none() {
                self.check_losses_are_noticed(rank);
                if self.events.has_only_heartbeats() && self.busy_ranks().is_empty() {
                    return true;
                } else if self.events.now > time {
                    return false;
                }
            }
            self.dispatch(rank, event);
        }
        panic!("these ranks never come to rest: {:?}", self.busy_ranks());
    }

    /// Ends every rank, which must free all its memory.
    pub(super) fn end(mut self, pool: &mut HardwarePool) {
        Rank::all(self.nodes.len()).for_each(|rank| self.stop(rank));
        drop(self.events);
        for (node, plan) in self.nodes.into_iter().zip(&self.scenario.ranks) {
            check_nothing_is_held(&node.hardware);
            pool.put_back(plan.limits, node.hardware);
        }
    }

    pub(super) fn dispatch(&mut self, rank: Rank, event: Event) {
        match (self.node(rank), event) {
            (Node { protocol: None, .. }, _) => {}
            (_, Event::Resume) => self.resume(rank),
            (Node { paused_events: Some(paused_events), .. }, event) => paused_events.push(event),
            (_, Event::Call) => self.call(rank),
            (_, Event::Release(parcels)) => drop(parcels),
            (_, Event::Input(input)) => self.handle(rank, input),
            (_, Event::Frame(from, frame)) => self.receive_frame(from, rank, &frame),
            (_, Event::Disconnect(from)) => {
                self.handle(rank, Input::Disconnected(from, "its connection has closed".into()));
            }
            (_, Event::Tick) => self.tick(rank),
            (_, Event::Poll) => self.poll(rank),
            (_, Event::Stage) => self.stage(rank),
            (_, Event::Move) => self.move_bytes(rank),
            (_, Event::Complete) => self.complete_group(rank),
            (_, Event::Fault(fault)) => self.inject(rank, fault),
        }
        self.check_limits(rank);
    }

    fn busy_ranks(&self) -> Vec<usize> {
        let is_busy = |node: &Node| {
            let is_idle = node.caller.is_done() && node.endpoint.is_idle();
            node.protocol.as_ref().is_some_and(|protocol| !(is_idle && protocol.is_idle()))
        };
        (0..self.nodes.len()).filter(|&index| is_busy(&self.nodes[index])).collect()
    }
}
