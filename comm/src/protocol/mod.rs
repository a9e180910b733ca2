//! One rank's side of the protocol, as a state machine without I/O, threads or clocks.
//!
//! A sender offers a parcel, and the receiver grants it once it has room. The sender then makes the
//! bytes ready on its device and tells the root, which puts ready transfers into rounds. Every rank
//! posts its rounds in the root's order, so the oldest round can always complete.

mod exchanges;
mod liveness;
pub(crate) mod message;
pub(crate) mod receiving;
mod rounds;
mod sending;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gpushuffle_memory::{Buffer, Reservation, Spillable};

use self::exchanges::ExchangeTable;
use self::liveness::Liveness;
use self::message::{ExchangeKey, Message, Terms};
use self::receiving::Receiving;
use self::rounds::Rounds;
use self::sending::Sending;
use crate::staging::{Outcome, Task};
use crate::transport::TransportCall;
use crate::{Error, Parcel, Rank};

pub(crate) struct Settings {
    pub(crate) rank: Rank,
    pub(crate) size: usize,
    /// How long a rank may be silent. All ranks have the same.
    pub(crate) timeout: Duration,
    /// The most device bytes that sends keep from being spilled. Receives have as much again.
    pub(crate) quota: usize,
    /// Device buffers that are held back, so that transfers go on when the device is full.
    pub(crate) send_slots: Vec<Buffer>,
    pub(crate) receive_slots: Vec<Buffer>,
}

/// A parcel that is yet to be offered.
pub(crate) struct OutgoingParcel {
    pub(crate) label: Vec<u8>,
    pub(crate) data: Option<Arc<Spillable>>,
    pub(crate) memory: Reservation,
}

pub(crate) enum Input {
    Open(ExchangeKey, Terms),
    Send(ExchangeKey, Rank, OutgoingParcel),
    Finish(ExchangeKey),
    /// The caller fails the exchange, perhaps before opening it. Other ranks get the error only if
    /// this rank has not yet told them that it is done.
    Abandon(ExchangeKey, Error),
    Close,
    Message(Rank, Message),
    Disconnected(Rank, String),
    Staged(Outcome),
    /// The posted group is complete.
    Transferred,
    /// With the peer that the transport blames.
    TransportFailed(Option<Rank>, Error),
    /// The time since the start. It must come at least every [`Protocol::tick_interval`].
    Tick(Duration),
}

/// These must be acted on in order.
pub(crate) enum Output {
    Message(Rank, Message),
    Task(Task),
    Post(Vec<TransportCall>),
    /// Stop the transport. It must touch no memory afterwards.
    Abort(Error),
    /// A parcel of this exchange has been sent.
    Sent(ExchangeKey),
    Resolved(ExchangeKey, Result<Vec<Parcel>, Error>),
}

/// How a peer broke the protocol, as words that follow "when it".
type Violation = &'static str;

pub(crate) struct Protocol {
    rank: Rank,
    size: usize,
    quota: usize,
    now: Duration,
    outputs: VecDeque<Output>,
    /// Messages from this rank to itself.
    loopback: VecDeque<Message>,
    exchanges: ExchangeTable,
    sending: Sending,
    receiving: Receiving,
    rounds: Rounds,
    liveness: Liveness,
}

impl Protocol {
    pub(crate) fn new(settings: Settings) -> Self {
        Protocol {
            rank: settings.rank,
            size: settings.size,
            quota: settings.quota,
            now: Duration::ZERO,
            outputs: VecDeque::new(),
            loopback: VecDeque::new(),
            exchanges: ExchangeTable::default(),
            sending: Sending::new(settings.send_slots),
            receiving: Receiving::new(settings.receive_slots),
            rounds: Rounds::default(),
            liveness: Liveness::new(settings.size, settings.timeout),
        }
    }

    pub(crate) fn handle(&mut self, input: Input) {
        match input {
            Input::Open(key, terms) => self.open(key, terms),
            Input::Send(key, to, outgoing) => self.enqueue(key, to, outgoing),
            Input::Finish(key) => self.finish(key),
            Input::Abandon(key, error) => self.abandon(key, error),
            Input::Close => self.on_rank_lost(self.rank, "it has left the job".into()),
            Input::Message(from, message) => self.receive(from, message),
            Input::Disconnected(rank, message) => self.on_rank_lost(rank, message),
            Input::Staged(Outcome::Send(outcome)) => self.on_send_staged(outcome),
            Input::Staged(Outcome::Receive(outcome)) => self.on_receive_staged(outcome),
            Input::Transferred => self.on_transferred(),
            Input::TransportFailed(peer, error) => self.on_transport_failed(peer, error),
            Input::Tick(now) => self.tick(now),
        }
    }

    /// Call this after a batch of inputs, since transfers that are ready together share a round.
    pub(crate) fn poll(&mut self) -> Option<Output> {
        while self.outputs.is_empty() {
            if self.loopback.is_empty() {
                self.flush_rounds();
            }
            let Some(message) = self.loopback.pop_front() else { break };
            self.receive(self.rank, message);
        }
        self.outputs.pop_front()
    }

    fn receive(&mut self, from: Rank, message: Message) {
        if !self.note_message_from(from) {
            return;
        }
        let outcome = match message {
            Message::Heartbeat => Ok(()),
            Message::End { rank, message } => self.on_end(from, rank, message),
            Message::Open { key, digest } => self.on_open(from, key, digest),
            Message::Describe { key, terms } => self.on_describe(from, key, &terms),
            Message::Finish { key } => self.on_finish(from, key),
            Message::Done { key } => self.on_done(from, key),
            Message::Fail { key, failure } => {
                return self.fail_now_or_when_opened(key, failure.into());
            }
            _ if self.has_ended() => Ok(()),
            Message::Offer { key, parcel, len, label } => {
                self.on_offer(from, key, parcel, len, label)
            }
            Message::Grant { parcel, end } => self.on_grant(from, parcel, end),
            Message::Withdraw { parcel, end } => self.on_withdraw(from, parcel, end),
            Message::Ready(transfers) => self.on_ready(from, transfers),
            Message::Round(transfers) => self.on_round(from, transfers),
            Message::RoundDone => self.on_round_done(from),
        };
        if let Err(violation) = outcome {
            self.on_rank_lost(from, format!("it broke the protocol when it {violation}"));
        }
    }

    fn send_to(&mut self, to: Rank, message: Message) {
        if to == self.rank {
            self.loopback.push_back(message);
        } else if !self.is_gone(to) {
            self.outputs.push_back(Output::Message(to, message));
        }
    }

    fn send_to_others(&mut self, message: &Message) {
        self.others().for_each(|peer| self.send_to(peer, message.clone()));
    }

    fn others(&self) -> impl Iterator<Item = Rank> + use<> {
        let own = self.rank;
        Rank::all(self.size).filter(move |&rank| rank != own)
    }

    fn stage(&mut self, task: Task) {
        self.outputs.push_back(Output::Task(task));
    }

    /// Frees memory on the staging thread, since that may block.
    fn discard(&mut self, memory: impl Send + 'static) {
        self.stage(Task::Discard(Box::new(memory)));
    }

    /// Whether no exchange or transfer is left.
    #[cfg(test)]
    pub(crate) fn is_idle(&self) -> bool {
        self.exchanges.is_empty()
            && self.sending.is_idle()
            && self.receiving.is_idle()
            && self.rounds.is_idle()
    }
}

fn require(holds: bool, violation: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(violation) }
}
