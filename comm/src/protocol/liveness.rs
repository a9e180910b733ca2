//! Heartbeats, and the end of a communicator when a rank is lost or leaves.

use std::mem::take;
use std::time::Duration;

use super::message::Message;
use super::{Output, Protocol, Violation, require};
use crate::{Error, Rank};

const HEARTBEATS_PER_TIMEOUT: u32 = 5;
const MAX_TICK_INTERVAL: Duration = Duration::from_millis(250);
/// A transport often fails only because a peer has stopped. So its error waits this long for the
/// control channel to name that peer.
const MAX_WAIT_FOR_CAUSE: Duration = Duration::from_secs(2);

pub(super) struct Liveness {
    timeout: Duration,
    /// When each rank was last heard from, unless it is gone.
    last_heard: Vec<Option<Duration>>,
    last_heartbeat: Duration,
    transport_failure: Option<(Duration, Option<Rank>, Error)>,
    /// Why no more bytes can be moved.
    end: Option<Error>,
}

impl Liveness {
    pub(super) fn new(size: usize, timeout: Duration) -> Self {
        let last_heard = vec![Some(Duration::ZERO); size];
        Liveness {
            timeout,
            last_heard,
            last_heartbeat: Duration::ZERO,
            transport_failure: None,
            end: None,
        }
    }
}

impl Protocol {
    pub(crate) fn tick_interval(&self) -> Duration {
        (self.liveness.timeout / (2 * HEARTBEATS_PER_TIMEOUT)).min(MAX_TICK_INTERVAL)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.liveness.end.is_some()
    }

    pub(super) fn end_error(&self) -> Option<Error> {
        self.liveness.end.clone()
    }

    pub(super) fn is_gone(&self, rank: Rank) -> bool {
        self.liveness.last_heard[rank.index()].is_none()
    }

    /// Returns false if the rank is gone, in which case its message must be ignored.
    pub(super) fn note_message_from(&mut self, rank: Rank) -> bool {
        self.liveness.last_heard[rank.index()].as_mut().map(|heard| *heard = self.now).is_some()
    }

    pub(super) fn tick(&mut self, now: Duration) {
        let timeout = self.liveness.timeout;
        // After a long gap this rank was itself stopped, and has not yet read the others' heartbeats.
        if now - std::mem::replace(&mut self.now, now) > timeout / 2 {
            self.liveness.last_heard.iter_mut().flatten().for_each(|heard| *heard = now);
        }
        if now - self.liveness.last_heartbeat >= timeout / HEARTBEATS_PER_TIMEOUT {
            self.liveness.last_heartbeat = now;
            self.send_to_others(&Message::Heartbeat);
        }
        for peer in self.others() {
            if self.liveness.last_heard[peer.index()]
                .is_some_and(|heard| now - heard > timeout * 4 / 5)
            {
                let message = format!("it has not answered within the timeout of {timeout:?}");
                self.on_rank_lost(peer, message);
            }
        }
        if let Some((_, peer, error)) =
            self.liveness.transport_failure.take_if(|(deadline, ..)| now >= *deadline)
        {
            let blame = |rank| Error::PeerLost { rank, message: error.to_string() };
            self.end(peer.map_or(error.clone(), blame));
        }
        if let Some(ranks) = self.rounds.stuck_ranks(now, timeout) {
            self.end(Error::transport(format!(
                "transfers between ranks {:?} are stuck",
                Vec::from_iter(ranks.iter().map(|rank| rank.0))
            )));
        }
        self.retry_allocations();
    }

    pub(super) fn on_transport_failed(&mut self, peer: Option<Rank>, error: Error) {
        self.liveness.transport_failure.get_or_insert((self.now + MAX_WAIT_FOR_CAUSE, peer, error));
    }

    pub(super) fn on_end(
        &mut self,
        from: Rank,
        rank: Rank,
        message: String,
    ) -> Result<(), Violation> {
        require(rank.index() < self.size, "blamed a rank that does not exist")?;
        self.end(match rank == self.rank {
            true => Error::PeerLost {
                rank: from,
                message: format!("it has declared this rank lost ({message})"),
            },
            false => Error::PeerLost { rank, message },
        });
        Ok(())
    }

    /// Nothing more will be heard from this rank.
    pub(super) fn on_rank_lost(&mut self, rank: Rank, message: String) {
        let error = Error::PeerLost { rank, message };
        self.end(error.clone());
        self.liveness.last_heard[rank.index()] = None;
        // Exchanges that outlived an earlier end of the communicator fail because of this rank.
        self.fail_unless_done(Some(rank), &error);
    }

    /// Ends the communicator. Every rank passes that on, so that all name the rank that caused it.
    fn end(&mut self, error: Error) {
        if self.has_ended() {
            return;
        }
        let (rank, message) = match &error {
            Error::PeerLost { rank, message } => (*rank, message.clone()),
            other => (self.rank, other.to_string()),
        };
        self.send_to_others(&Message::End { rank, message });
        self.outputs.push_back(Output::Abort(error.clone()));
        let transfers =
            (take(&mut self.sending), take(&mut self.receiving), take(&mut self.rounds));
        self.discard(transfers);
        self.liveness.end = Some(error.clone());
        self.fail_unless_done(None, &error);
    }
}
