//! One rank: the shipped machine and jobs, with stand-ins for the two threads that run them.

use std::collections::VecDeque;
use std::time::Duration;

use super::agenda::{Event, Part};
use super::caller::Caller;
use super::checkers::check_posted_memory_is_within_quotas;
use super::hardware::Hardware;
use super::heap::{Account, charging};
use super::kernels::kernels;
use super::links::{Count, Link};
use super::scenario::{Scenario, TIMEOUT};
use super::transport::Port;
use super::world::World;
use crate::Rank;
use crate::protocol::{Input, Machine, Output};
use crate::staging::{self, Job};
use crate::transport::nccl_groups;

pub(super) struct Node {
    /// None once the rank has died or left.
    pub(super) machine: Option<Machine>,
    pub(super) caller: Caller,
    pub(super) port: Port,
    pub(super) links: Vec<Link>,
    /// While the rank is stopped, the events that wait for it.
    pub(super) backlog: Option<Vec<Event>>,
    jobs: VecDeque<Job>,
    last_outcome: Duration,
    is_poll_due: bool,
    pub(super) slot_bytes: usize,
    pub(super) quota: usize,
    pub(super) sent: Count,
    pub(super) received: Count,
    pub(super) heap: Option<&'static Account>,
    pub(super) hardware: Hardware,
}

impl Node {
    pub(super) fn new(
        scenario: &Scenario,
        rank: Rank,
        hardware: Hardware,
        heap: Option<&'static Account>,
    ) -> Self {
        let size = scenario.ranks.len();
        let settings = staging::settings(&hardware.context, rank, size, TIMEOUT).unwrap();
        let slot_bytes = hardware.device.0.lock().live_bytes;
        Node {
            quota: settings.quota,
            machine: Some(charging(heap, || Machine::new(settings))),
            caller: Caller::new(scenario, rank, &hardware),
            port: Port::default(),
            links: vec![Link::default(); size],
            backlog: None,
            jobs: VecDeque::new(),
            last_outcome: Duration::ZERO,
            is_poll_due: false,
            slot_bytes,
            sent: Count::default(),
            received: Count::default(),
            heap,
            hardware,
        }
    }
}

impl World<'_> {
    /// Outputs are acted on later, so inputs come in batches of any size.
    pub(super) fn handle(&mut self, rank: Rank, input: Input) {
        let node = self.node(rank);
        let Some(machine) = &mut node.machine else { return };
        charging(node.heap, || machine.handle(input));
        if !std::mem::replace(&mut node.is_poll_due, true) {
            self.agenda.after(Part::Driver, rank, Event::Poll);
        }
    }

    pub(super) fn tick(&mut self, rank: Rank) {
        let now = self.agenda.now;
        let Some(machine) = &self.nodes[rank.index()].machine else { return };
        self.agenda.at(now + machine.tick_interval(), rank, Event::Tick);
        self.handle(rank, Input::Tick(now));
    }

    pub(super) fn poll(&mut self, rank: Rank) {
        self.node(rank).is_poll_due = false;
        while let Node { machine: Some(machine), heap, .. } = self.node(rank)
            && let Some(output) = charging(*heap, || machine.poll())
        {
            self.act(rank, output);
        }
    }

    fn act(&mut self, rank: Rank, output: Output) {
        let size = self.nodes.len();
        let node = &mut self.nodes[rank.index()];
        match output {
            Output::Message(to, message) => self.send_message(rank, to, &message),
            Output::Job(job) => {
                if node.jobs.is_empty() {
                    self.agenda.after(Part::Stager, rank, Event::Stage);
                }
                node.jobs.push_back(job);
            }
            Output::Post(group) => {
                let budget = 1 << self.agenda.rng.u32(..4);
                let groups = nccl_groups(group).into_iter();
                let kernels = groups.flat_map(|group| kernels(group, (rank, size), budget));
                node.port.post(kernels.collect(), &node.hardware, self.scenario.checks_readiness);
                check_posted_memory_is_within_quotas(node);
                self.agenda.after(Part::Transport, rank, Event::Move);
            }
            Output::Abort(error) => {
                self.check_abort(rank, &error);
                self.abort_transport(rank);
            }
            Output::Sent(key) => self.count_sent(rank, key),
            Output::Resolved(key, outcome) => self.resolve(rank, key, outcome),
        }
    }

    pub(super) fn stage(&mut self, rank: Rank) {
        let node = &mut self.nodes[rank.index()];
        let batch = node.jobs.drain(..node.jobs.len().min(self.agenda.rng.usize(1..=16)));
        let (outcomes, waited) =
            charging(node.heap, || staging::run(&node.hardware.context, batch));
        waited.unwrap();
        for outcome in outcomes {
            node.last_outcome = node.last_outcome.max(self.agenda.soon(rank, Part::Driver));
            self.agenda.at(node.last_outcome, rank, Event::Input(Input::Staged(outcome)));
        }
        if !node.jobs.is_empty() {
            self.agenda.after(Part::Stager, rank, Event::Stage);
        }
    }

    /// Ends a rank's process.
    pub(super) fn stop(&mut self, rank: Rank) {
        self.abort_transport(rank);
        let node = self.node(rank);
        (node.machine, node.backlog, node.caller.hogged) = (None, None, None);
        node.jobs.clear();
    }
}
