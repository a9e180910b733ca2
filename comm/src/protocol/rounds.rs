//! Rounds: the root puts ready transfers in one order, and each rank posts its share in that order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::message::{Message, Transfer};
use super::{Machine, Output, Violation, require};
use crate::Rank;
use crate::transport::{Direction, Operation};

/// With two, a rank knows its next round when one ends, and transfers still gather into rounds.
const MAX_ROUNDS_UNDER_WAY: usize = 2;
/// One pair's share of a round, unless a single transfer is more.
const MAX_PAIR_BYTES: usize = 16 << 20;
const MAX_PAIR_TRANSFERS: usize = 16;
pub(super) const MAX_TRANSFERS_UNDER_WAY: usize = MAX_ROUNDS_UNDER_WAY * MAX_PAIR_TRANSFERS;
/// A round that moves less than this in all is stuck.
const LEAST_BYTES_PER_SECOND: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Rounds {
    /// This rank's transfers that the root has not heard of yet.
    unreported: Vec<Transfer>,
    /// This rank's rounds. The first is posted, if `is_posted`.
    own: VecDeque<(Vec<Transfer>, Vec<Operation>)>,
    is_posted: bool,
    /// On the root: the transfers of each pair that are in no round yet.
    ready: BTreeMap<(Rank, Rank), VecDeque<Transfer>>,
    under_way: VecDeque<UnderWay>,
}

struct UnderWay {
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
        let UnderWay { ranks_left, bytes, since } = self.under_way.front()?;
        let allowed = 2 * timeout + Duration::from_secs((bytes / LEAST_BYTES_PER_SECOND) as u64);
        (now - *since > allowed).then_some(ranks_left)
    }

    #[cfg(test)]
    pub(super) fn is_idle(&self) -> bool {
        self.own.is_empty() && self.ready.is_empty() && self.under_way.is_empty()
    }
}

impl Machine {
    /// Reports what has become ready, and on the root starts the next rounds.
    pub(super) fn flush_rounds(&mut self) {
        if !self.rounds.unreported.is_empty() {
            let transfers = std::mem::take(&mut self.rounds.unreported);
            return self.tell(Rank::ROOT, Message::Ready(transfers));
        }
        while !self.rounds.ready.is_empty() && self.rounds.under_way.len() < MAX_ROUNDS_UNDER_WAY {
            self.start_round();
        }
    }

    pub(super) fn on_ready(
        &mut self,
        from: Rank,
        transfers: Vec<Transfer>,
    ) -> Result<(), Violation> {
        for transfer in transfers {
            let has_ends =
                transfer.from == from && transfer.to != from && transfer.to.index() < self.size;
            require(
                self.rank == Rank::ROOT && has_ends && transfer.len > 0,
                "a transfer that cannot be",
            )?;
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
        self.rounds.under_way.push_back(UnderWay { ranks_left, bytes, since: self.now });
        shares.into_iter().for_each(|(rank, share)| self.tell(rank, Message::Round(share)));
    }

    pub(super) fn on_round_done(&mut self, from: Rank) -> Result<(), Violation> {
        let under_way = &mut self.rounds.under_way;
        require(
            under_way.iter_mut().any(|round| round.ranks_left.remove(&from)),
            "a round that it was not in",
        )?;
        if under_way[0].ranks_left.is_empty() {
            under_way.iter_mut().for_each(|round| round.since = self.now);
        }
        under_way.retain(|round| !round.ranks_left.is_empty());
        Ok(())
    }

    pub(super) fn on_round(
        &mut self,
        from: Rank,
        transfers: Vec<Transfer>,
    ) -> Result<(), Violation> {
        require(
            from == Rank::ROOT && self.rounds.own.len() < MAX_ROUNDS_UNDER_WAY,
            "a round out of turn",
        )?;
        require(!transfers.is_empty(), "an empty round")?;
        let mut operations = Vec::new();
        for transfer in &transfers {
            let (direction, peer, address) = match transfer.from == self.rank {
                true => (Direction::Send, transfer.to, self.sending.post(transfer)),
                false => (Direction::Receive, transfer.from, self.receiving.post(transfer)),
            };
            let is_own =
                transfer.len > 0 && (direction == Direction::Send || transfer.to == self.rank);
            let address = address.filter(|_| is_own).ok_or("a transfer that was not agreed")?;
            operations.push(Operation { direction, peer, address, len: transfer.len });
        }
        self.rounds.own.push_back((transfers, operations));
        self.post_next();
        Ok(())
    }

    fn post_next(&mut self) {
        if let Some((_, operations)) =
            self.rounds.own.front_mut().filter(|_| !self.rounds.is_posted)
        {
            self.outputs.push_back(Output::Post(std::mem::take(operations)));
            self.rounds.is_posted = true;
        }
    }

    pub(super) fn on_transferred(&mut self) {
        let Some((transfers, _)) = self.rounds.own.pop_front() else { return };
        self.rounds.is_posted = false;
        self.post_next();
        self.tell(Rank::ROOT, Message::RoundDone);
        for transfer in &transfers {
            match transfer.from == self.rank {
                true => self.on_sent(transfer),
                false => self.on_received(transfer),
            }
        }
    }
}
