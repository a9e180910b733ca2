//! The control channel: frames arrive late and in order, until the connection ends.

use std::time::Duration;

use super::events::{Component, Event};
use super::heap::counting_heap;
use super::simulation::Simulation;
use crate::Rank;
use crate::net::frames;
use crate::protocol::Input;
use crate::protocol::message::{MAX_MESSAGE_BYTES, Message};

/// One direction of a connection.
#[derive(Clone, Default)]
pub(super) struct Link {
    last_arrival: Duration,
    /// What would arrive after this time is lost.
    cut_at: Option<Duration>,
}

/// The control messages that a rank has sent or received, without heartbeats.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct MessageCount {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

impl Simulation<'_> {
    pub(super) fn send_message(&mut self, from: Rank, to: Rank, message: &Message) {
        let mut frame = Vec::with_capacity(64);
        frames::append(&mut frame, message);
        if *message != Message::Heartbeat {
            let count = |MessageCount { messages, bytes }| MessageCount {
                messages: messages + 1,
                bytes: bytes + frame.len(),
            };
            self.node(from).sent = count(self.node(from).sent);
            self.node(to).received = count(self.node(to).received);
        }
        let frames = match &mut self.mutator {
            Some(mutator) => mutator.corrupt(frame),
            None => return self.send(from, to, Event::Frame(from, frame)),
        };
        frames.into_iter().for_each(|frame| self.send(from, to, Event::Frame(from, frame)));
    }

    /// A rank that leaves delivers all that it has sent, and one that dies only some.
    pub(super) fn disconnect(&mut self, from: Rank, delivers_all: bool) {
        for to in Rank::all(self.nodes.len()).filter(|&to| to != from) {
            let cut_at = (!delivers_all).then(|| self.events.next_time(from, Component::Link));
            self.node(from).links[to.index()].cut_at = cut_at;
            self.send(from, to, Event::Disconnect(from));
        }
    }

    pub(super) fn receive_frame(&mut self, from: Rank, to: Rank, frame: &[u8]) {
        let now = self.events.now;
        if self.node(from).links[to.index()].cut_at.is_some_and(|cut_at| now > cut_at) {
            return;
        }
        let parsed = counting_heap(self.node(to).heap, || frames::parse(frame, MAX_MESSAGE_BYTES));
        let (message, _) = parsed.unwrap().expect("it is a whole frame");
        self.handle(to, Input::Message(from, message));
    }

    fn send(&mut self, from: Rank, to: Rank, event: Event) {
        let next_time = self.events.next_time(from, Component::Link);
        let link = &mut self.nodes[from.index()].links[to.index()];
        link.last_arrival = link.last_arrival.max(next_time);
        self.events.at(link.last_arrival, to, event);
    }
}
