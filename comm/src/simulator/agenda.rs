//! Simulated time: what happens next, after delays that the seed picks.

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
    Hangup(Rank),
    Tick,
    /// The driver acts on the machine's outputs.
    Poll,
    /// The stager runs a batch of jobs.
    Stage,
    /// The transport moves the bytes whose two ends are posted.
    Move,
    /// The driver sees that the posted group is complete.
    Complete,
    Fault(Fault),
    Thaw,
}

/// The parts of a rank, each of which has its own speed.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Caller,
    Driver,
    Stager,
    Link,
    Transport,
}

/// The longest usual delay of each [`Part`], in microseconds.
pub(super) type Pace = [u64; 5];

pub(super) struct Agenda {
    pub(super) now: Duration,
    pub(super) rng: Rng,
    paces: Vec<Pace>,
    events: BTreeMap<(Duration, u64), (Rank, Event)>,
    scheduled: u64,
}

impl Agenda {
    pub(super) fn new(rng: Rng, paces: Vec<Pace>) -> Self {
        Agenda { now: Duration::ZERO, rng, paces, events: BTreeMap::new(), scheduled: 0 }
    }

    /// When a part of a rank gets round to something. Now and then it is much slower than usual.
    pub(super) fn soon(&mut self, rank: Rank, part: Part) -> Duration {
        let hiccup = if self.rng.u8(..32) == 0 { 10 } else { 1 };
        let longest = self.paces[rank.index()][part as usize] * hiccup;
        self.now + Duration::from_micros(self.rng.u64(..=longest))
    }

    /// Events of equal times keep their order.
    pub(super) fn at(&mut self, time: Duration, rank: Rank, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), (rank, event));
    }

    pub(super) fn after(&mut self, part: Part, rank: Rank, event: Event) {
        let time = self.soon(rank, part);
        self.at(time, rank, event);
    }

    pub(super) fn advance(&mut self) -> Option<(Rank, Event)> {
        let ((time, _), event) = self.events.pop_first()?;
        self.now = time;
        Some(event)
    }

    pub(super) fn has_only_heartbeats(&self) -> bool {
        const HEARTBEAT_FRAME: &[u8] = &[1, 0, 0, 0, 0];
        self.events.values().all(|(_, event)| match event {
            Event::Frame(_, frame) => frame == HEARTBEAT_FRAME,
            other => matches!(other, Event::Tick),
        })
    }
}
