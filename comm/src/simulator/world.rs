//! All the ranks of one run, and the loop that runs them in one thread.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::agenda::{Agenda, Event, Part};
use super::checkers::{Cause, check_nothing_is_held, check_only_slots_are_held};
use super::garbler::Garbler;
use super::hardware::Shelf;
use super::heap::Account;
use super::node::Node;
use super::scenario::Scenario;
use super::scopes::ScopeCase;
use crate::Rank;
use crate::protocol::Input;

/// No run needs nearly this long, or this many events for each rank.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const EVENTS_PER_RANK: usize = 100_000;

pub(super) struct World<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) agenda: Agenda,
    pub(super) nodes: Vec<Node>,
    pub(super) causes: Vec<(Rank, Cause)>,
    pub(super) scope_cases: BTreeSet<ScopeCase>,
    /// With this, ranks tell lies, so only the checks of memory apply.
    pub(super) garbler: Option<&'a mut Garbler>,
}

impl<'a> World<'a> {
    /// Each rank's heap is charged to its account, if there are any.
    pub(super) fn new(
        scenario: &'a Scenario,
        rng: Rng,
        shelf: &mut Shelf,
        heaps: &'static [Account],
    ) -> Self {
        let mut agenda = Agenda::new(rng, scenario.ranks.iter().map(|rank| rank.pace).collect());
        let mut nodes = Vec::new();
        for (rank, plan) in Rank::all(scenario.ranks.len()).zip(&scenario.ranks) {
            nodes.push(Node::new(scenario, rank, shelf.take(plan.budget), heaps.get(rank.index())));
            agenda.after(Part::Caller, rank, Event::Call);
            agenda.after(Part::Driver, rank, Event::Tick);
        }
        for &(time, rank, fault) in &scenario.faults {
            agenda.at(time, rank, Event::Fault(fault));
        }
        let (causes, scope_cases) = Default::default();
        World { scenario, agenda, nodes, causes, scope_cases, garbler: None }
    }

    pub(super) fn node(&mut self, rank: Rank) -> &mut Node {
        &mut self.nodes[rank.index()]
    }

    /// Runs until every exchange is over and every machine is idle.
    pub(super) fn run(&mut self) {
        assert!(self.run_for(TIME_LIMIT), "these ranks are stuck: {:?}", self.busy_ranks());
        self.check_agreement();
        self.nodes.iter().for_each(check_only_slots_are_held);
    }

    /// Says whether the run came to rest in this time.
    pub(super) fn run_for(&mut self, time: Duration) -> bool {
        for _ in 0..EVENTS_PER_RANK * self.nodes.len() {
            let Some((rank, event)) = self.agenda.advance() else { return true };
            // Before the tick, since it gives the driver something to do.
            if matches!(event, Event::Tick) && self.nodes[rank.index()].backlog.is_none() {
                self.check_losses_are_noticed(rank);
                if self.agenda.has_only_heartbeats() && self.busy_ranks().is_empty() {
                    return true;
                } else if self.agenda.now > time {
                    return false;
                }
            }
            self.happen(rank, event);
        }
        panic!("these ranks never come to rest: {:?}", self.busy_ranks());
    }

    /// Ends every rank, which must free all its memory.
    pub(super) fn end(mut self, shelf: &mut Shelf) {
        Rank::all(self.nodes.len()).for_each(|rank| self.stop(rank));
        drop(self.agenda);
        for (node, plan) in self.nodes.into_iter().zip(&self.scenario.ranks) {
            check_nothing_is_held(&node.hardware);
            shelf.put_back(plan.budget, node.hardware);
        }
    }

    pub(super) fn happen(&mut self, rank: Rank, event: Event) {
        match (self.node(rank), event) {
            (Node { machine: None, .. }, _) => {}
            (_, Event::Thaw) => self.thaw(rank),
            (Node { backlog: Some(backlog), .. }, event) => backlog.push(event),
            (_, Event::Call) => self.call(rank),
            (_, Event::Release(parcels)) => drop(parcels),
            (_, Event::Input(input)) => self.handle(rank, input),
            (_, Event::Frame(from, frame)) => self.receive_frame(from, rank, &frame),
            (_, Event::Hangup(from)) => {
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
            let is_idle = node.caller.is_done() && node.port.is_idle();
            node.machine.as_ref().is_some_and(|machine| !(is_idle && machine.is_idle()))
        };
        (0..self.nodes.len()).filter(|&index| is_busy(&self.nodes[index])).collect()
    }
}
