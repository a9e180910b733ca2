//! Rounds: the root puts ready transfers in one order, and each rank posts its share in that order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::message::{Message, Transfer};
use super::{Output, Protocol, Violation, require};
use crate::Rank;
use crate::transport::{Direction, TransportCall};

/// With two, a rank knows its next round when one ends, and transfers still gather into rounds.
const MAX_ROUNDS_IN_FLIGHT: usize = 2;
/// The most that one rank sends to another in a round, unless a single transfer is more.
const MAX_PAIR_BYTES: usize = 16 << 20;
const MAX_PAIR_TRANSFERS: usize = 16;
pub(super) const MAX_TRANSFERS_IN_FLIGHT: usize = MAX_ROUNDS_IN_FLIGHT * MAX_PAIR_TRANSFERS;
/// A round that is slower than this, over all its transfers, counts as stuck.
const LEAST_BYTES_PER_SECOND: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Rounds {
    /// This rank's transfers that the root has not heard of yet.
    unreported: Vec<Transfer>,
    /// This rank's rounds. The first is posted, if `is_posted`.
    own: VecDeque<(Vec<Transfer>, Vec<TransportCall>)>,
    is_posted: bool,
    /// On the root: the transfers of each pair that are in no round yet.
    ready: BTreeMap<(Rank, Rank), VecDeque<Transfer>>,
    in_flight: VecDeque<RoundInFlight>,
}

struct RoundInFlight {
    ranks_left: BTreeSet<Rank>,
    bytes: usize,
    /// When it began, or when the round before it ended.
    since: Duration,
}

impl Rounds {
    pub(super) fn report(&mut self, transfer: Transfer) {
        self.unreported.push(transfer);
    }

    /// The ranks of the oldest round, if it has taken far too long.
    pub(super) fn stuck_ranks(&self, now: Duration, timeout: Duration) -> Option<&BTreeSet<Rank>> {
        let RoundInFlight { ranks_left, bytes, since } = self.in_flight.front()?;
        let allowed = 2 * timeout + Duration::from_secs((bytes / LEAST_BYTES_PER_SECOND) as u64);
        (now - *since > allowed).then_some(ranks_left)
    }

    #[cfg(test)]
    pub(super) fn is_idle(&self) -> bool {
        self.own.is_empty() && self.ready.is_empty() && self.in_flight.is_empty()
    }
}

impl Protocol {
    /// Reports what has become ready, and on the root starts the next rounds.
    pub(super) fn flush_rounds(&mut self) {
        if !self.rounds.unreported.is_empty() {
            let transfers = std::mem::take(&mut self.rounds.unreported);
            return self.send_to(Rank::ROOT, Message::Ready(transfers));
        }
        while !self.rounds.ready.is_empty() && self.rounds.in_flight.len() < MAX_ROUNDS_IN_FLIGHT {
            self.start_round();
        }
    }

    pub(super) fn on_ready(
        &mut self,
        from: Rank,
        transfers: Vec<Transfer>,
    ) -> Result<(), Violation> {
        for transfer in transfers {
            require(self.rank == Rank::ROOT, "reported a transfer to a rank other than the root")?;
            require(transfer.from == from, "reported another rank's transfer")?;
            require(transfer.to != from, "reported a transfer to itself")?;
            require(transfer.to.index() < self.size, "reported a transfer to an unknown rank")?;
            require(transfer.len > 0, "reported an empty transfer")?;
            self.rounds.ready.entry((from, transfer.to)).or_default().push_back(transfer);
        }
        Ok(())
    }

    fn start_round(&mut self) {
        let (mut shares, mut bytes) = (BTreeMap::<Rank, Vec<Transfer>>::new(), 0usize);
        self.rounds.ready.retain(|&(from, to), queue| {
            let mut pair_bytes = 0usize;
            let fitting = queue.iter().take(MAX_PAIR_TRANSFERS).take_while(|transfer| {
                pair_bytes = pair_bytes.saturating_add(transfer.len);
                pair_bytes <= MAX_PAIR_BYTES
            });
            let count = fitting.count().max(1);
            for transfer in queue.drain(..count) {
                bytes = bytes.saturating_add(transfer.len);
                [from, to]
                    .into_iter()
                    .for_each(|rank| shares.entry(rank).or_default().push(transfer));
            }
            !queue.is_empty()
        });
        let ranks_left = shares.keys().copied().collect();
        self.rounds.in_flight.push_back(RoundInFlight { ranks_left, bytes, since: self.now });
        shares.into_iter().for_each(|(rank, share)| self.send_to(rank, Message::Round(share)));
    }

    pub(super) fn on_round_done(&mut self, from: Rank) -> Result<(), Violation> {
        let in_flight = &mut self.rounds.in_flight;
        require(
            in_flight.iter_mut().any(|round| round.ranks_left.remove(&from)),
            "completed a round that it was not in",
        )?;
        if in_flight[0].ranks_left.is_empty() {
            in_flight.iter_mut().for_each(|round| round.since = self.now);
        }
        in_flight.retain(|round| !round.ranks_left.is_empty());
        Ok(())
    }

    pub(super) fn on_round(
        &mut self,
        from: Rank,
        transfers: Vec<Transfer>,
    ) -> Result<(), Violation> {
        require(from == Rank::ROOT, "started a round without being the root")?;
        require(self.rounds.own.len() < MAX_ROUNDS_IN_FLIGHT, "started too many rounds at once")?;
        require(!transfers.is_empty(), "started an empty round")?;
        let mut calls = Vec::new();
        for transfer in &transfers {
            let (direction, peer, address) = match transfer.from == self.rank {
                true => (Direction::Send, transfer.to, self.sending.post(transfer)),
                false => (Direction::Receive, transfer.from, self.receiving.post(transfer)),
            };
            let is_own =
                transfer.len > 0 && (direction == Direction::Send || transfer.to == self.rank);
            let address =
                address.filter(|_| is_own).ok_or("scheduled a transfer that is not ready")?;
            calls.push(TransportCall { direction, peer, address, len: transfer.len });
        }
        self.rounds.own.push_back((transfers, calls));
        self.post_next();
        Ok(())
    }

    fn post_next(&mut self) {
        if let Some((_, calls)) = self.rounds.own.front_mut().filter(|_| !self.rounds.is_posted) {
            self.outputs.push_back(Output::Post(std::mem::take(calls)));
            self.rounds.is_posted = true;
        }
    }

    pub(super) fn on_transferred(&mut self) {
        let Some((transfers, _)) = self.rounds.own.pop_front() else { return };
        self.rounds.is_posted = false;
        self.post_next();
        self.send_to(Rank::ROOT, Message::RoundDone);
        for transfer in &transfers {
            match transfer.from == self.rank {
                true => self.on_sent(transfer),
                false => self.on_received(transfer),
            }
        }
    }
}
