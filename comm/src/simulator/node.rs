//! One rank: the shipped protocol and staging tasks, with stand-ins for the two threads that run them.

use std::collections::VecDeque;
use std::time::Duration;

use super::caller::Caller;
use super::checkers::check_posted_memory_is_within_quotas;
use super::events::{Component, Event};
use super::hardware::Hardware;
use super::heap::{HeapUsage, counting_heap};
use super::kernels::kernels;
use super::links::{Link, MessageCount};
use super::scenario::{Scenario, TIMEOUT};
use super::simulation::Simulation;
use super::transport::Endpoint;
use crate::Rank;
use crate::protocol::{Input, Output, Protocol};
use crate::staging::{self, Task};
use crate::transport::nccl_groups;

pub(super) struct Node {
    /// None once the rank has died or left.
    pub(super) protocol: Option<Protocol>,
    pub(super) caller: Caller,
    pub(super) endpoint: Endpoint,
    pub(super) links: Vec<Link>,
    /// While the rank is stopped, the events that wait for it.
    pub(super) paused_events: Option<Vec<Event>>,
    tasks: VecDeque<Task>,
    last_outcome: Duration,
    is_poll_due: bool,
    pub(super) slot_bytes: usize,
    pub(super) quota: usize,
    pub(super) sent: MessageCount,
    pub(super) received: MessageCount,
    pub(super) heap: Option<&'static HeapUsage>,
    pub(super) hardware: Hardware,
}

impl Node {
    pub(super) fn new(
        scenario: &Scenario,
        rank: Rank,
        hardware: Hardware,
        heap: Option<&'static HeapUsage>,
    ) -> Self {
        let size = scenario.ranks.len();
        let settings = staging::settings(&hardware.context, rank, size, TIMEOUT).unwrap();
        let slot_bytes = hardware.device.0.lock().live_bytes;
        Node {
            quota: settings.quota,
            protocol: Some(counting_heap(heap, || Protocol::new(settings))),
            caller: Caller::new(scenario, rank, &hardware),
            endpoint: Endpoint::default(),
            links: vec![Link::default(); size],
            paused_events: None,
            tasks: VecDeque::new(),
            last_outcome: Duration::ZERO,
            is_poll_due: false,
            slot_bytes,
            sent: MessageCount::default(),
            received: MessageCount::default(),
            heap,
            hardware,
        }
    }
}

impl Simulation<'_> {
    /// Outputs are acted on later, so inputs come in batches of any size.
    pub(super) fn handle(&mut self, rank: Rank, input: Input) {
        let node = self.node(rank);
        let Some(protocol) = &mut node.protocol else { return };
        counting_heap(node.heap, || protocol.handle(input));
        if !std::mem::replace(&mut node.is_poll_due, true) {
            self.events.after(Component::Driver, rank, Event::Poll);
        }
    }

    pub(super) fn tick(&mut self, rank: Rank) {
        let now = self.events.now;
        let Some(protocol) = &self.nodes[rank.index()].protocol else { return };
        self.events.at(now + protocol.tick_interval(), rank, Event::Tick);
        self.handle(rank, Input::Tick(now));
    }

    pub(super) fn poll(&mut self, rank: Rank) {
        self.node(rank).is_poll_due = false;
        while let Node { protocol: Some(protocol), heap, .. } = self.node(rank)
            && let Some(output) = counting_heap(*heap, || protocol.poll())
        {
            self.act(rank, output);
        }
    }

    fn act(&mut self, rank: Rank, output: Output) {
        let size = self.nodes.len();
        let node = &mut self.nodes[rank.index()];
        match output {
            Output::Message(to, message) => self.send_message(rank, to, &message),
            Output::Task(task) => {
                if node.tasks.is_empty() {
                    self.events.after(Component::Staging, rank, Event::Stage);
                }
                node.tasks.push_back(task);
            }
            Output::Post(group) => {
                let budget = 1 << self.events.rng.u32(..4);
                let groups = nccl_groups(group).into_iter();
                let kernels = groups.flat_map(|group| kernels(group, (rank, size), budget));
                node.endpoint.post(
                    kernels.collect(),
                    &node.hardware,
                    self.scenario.checks_readiness,
                );
                check_posted_memory_is_within_quotas(node);
                self.events.after(Component::Transport, rank, Event::Move);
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
        let batch = node.tasks.drain(..node.tasks.len().min(self.events.rng.usize(1..=16)));
        let (outcomes, waited) =
            counting_heap(node.heap, || staging::run(&node.hardware.context, batch));
        waited.unwrap();
        for outcome in outcomes {
            node.last_outcome =
                node.last_outcome.max(self.events.next_time(rank, Component::Driver));
            self.events.at(node.last_outcome, rank, Event::Input(Input::Staged(outcome)));
        }
        if !node.tasks.is_empty() {
            self.events.after(Component::Staging, rank, Event::Stage);
        }
    }

    /// Ends a rank's process.
    pub(super) fn stop(&mut self, rank: Rank) {
        self.abort_transport(rank);
        let node = self.node(rank);
        (node.protocol, node.paused_events, node.caller.ballast) = (None, None, None);
        node.tasks.clear();
    }
}
