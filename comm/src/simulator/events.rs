//! The queue of events in simulated time, with delays that the seed picks.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::scenario::Fault;
use crate::protocol::Input;
use crate::{Parcel, Rank};

/// Something that happens on one rank.
pub(super) enum Event {
    /// The caller takes its next step.
    Call,
    /// The caller frees what it has received.
    Release(Vec<Parcel>),
    Input(Input),
    Frame(Rank, Vec<u8>),
    Disconnect(Rank),
    Tick,
    /// The driver acts on the protocol's outputs.
    Poll,
    /// The staging thread runs a batch of tasks.
    Stage,
    /// The transport moves the bytes whose two ends are posted.
    Move,
    /// The driver sees that the posted group is complete.
    Complete,
    Fault(Fault),
    Resume,
}

/// The parts of a rank, each of which has its own speed.
#[derive(Clone, Copy)]
pub(super) enum Component {
    Caller,
    Driver,
    Staging,
    Link,
    Transport,
}

/// The longest usual delay of each [`Component`], in microseconds.
pub(super) type MaxDelays = [u64; 5];

pub(super) struct EventQueue {
    pub(super) now: Duration,
    pub(super) rng: Rng,
    max_delays: Vec<MaxDelays>,
    queue: BTreeMap<(Duration, u64), (Rank, Event)>,
    scheduled: u64,
}

impl EventQueue {
    pub(super) fn new(rng: Rng, max_delays: Vec<MaxDelays>) -> Self {
        EventQueue { now: Duration::ZERO, rng, max_delays, queue: BTreeMap::new(), scheduled: 0 }
    }

    /// A random time at which the component next acts. Now and then the delay is much longer than usual.
    pub(super) fn next_time(&mut self, rank: Rank, component: Component) -> Duration {
        let slowdown = if self.rng.u8(..32) == 0 { 10 } else { 1 };
        let longest = self.max_delays[rank.index()][component as usize] * slowdown;
        self.now + Duration::from_micros(self.rng.u64(..=longest))
    }

    /// Events of equal times keep their order.
    pub(super) fn at(&mut self, time: Duration, rank: Rank, event: Event) {
        self.scheduled += 1;
        self.queue.insert((time, self.scheduled), (rank, event));
    }

    pub(super) fn after(&mut self, component: Component, rank: Rank, event: Event) {
        let time = self.next_time(rank, component);
        self.at(time, rank, event);
    }

    pub(super) fn advance(&mut self) -> Option<(Rank, Event)> {
        let ((time, _), event) = self.queue.pop_first()?;
        self.now = time;
        Some(event)
    }

    pub(super) fn has_only_heartbeats(&self) -> bool {
        const HEARTBEAT_FRAME: &[u8] = &[1, 0, 0, 0, 0];
        self.queue.values().all(|(_, event)| match event {
            Event::Frame(_, frame) => frame == HEARTBEAT_FRAME,
            other => matches!(other, Event::Tick),
        })
    }
}
