//! An exchange's states: opened on equal terms, finished, and then complete or failed everywhere.

use std::collections::{BTreeMap, VecDeque};

use sha2::{Digest, Sha256};

use super::message::{Channel, ExchangeKey, Failure, Message, ParcelId, Terms};
use super::{OutgoingParcel, Output, Protocol, Violation, require};
use crate::{Error, Parcel, Rank};

/// The parcels that one rank may have on offer to another in one exchange.
pub(super) const MAX_OFFERS: usize = 8;

#[derive(Default)]
pub(super) struct ExchangeTable {
    /// The exchanges that are open here, and those known of that this rank is yet to open.
    live: BTreeMap<ExchangeKey, ExchangeState>,
    /// For each channel, one past the highest generation that this rank has opened. An earlier
    /// generation that is not live is over.
    opened: BTreeMap<Channel, u64>,
}

#[derive(Default)]
pub(super) struct ExchangeState {
    /// The terms and their digest, once the exchange is open here.
    terms: Option<(Terms, u128)>,
    /// An error that came before the exchange was open here.
    early_failure: Option<Error>,
    pub(super) peers: Vec<PeerState>,
    is_finished: bool,
    is_done: bool,
    /// Counts what keeps this rank from being done: parcels on their way in or out, and a `Finish`
    /// to send to and to get from each peer.
    pub(super) pending: usize,
    peers_done: usize,
    pub(super) received: Vec<(ParcelId, Parcel)>,
}

#[derive(Default)]
pub(super) struct PeerState {
    digest: Option<u128>,
    unoffered: VecDeque<OutgoingParcel>,
    pub(super) offers_out: usize,
    pub(super) offers_in: usize,
    was_sent_finish: bool,
    pub(super) has_finished: bool,
    is_done: bool,
}

impl ExchangeTable {
    /// The exchange, if it is open here.
    pub(super) fn get_open(&mut self, key: ExchangeKey) -> Option<&mut ExchangeState> {
        self.live.get_mut(&key).filter(|exchange| exchange.terms.is_some())
    }

    /// The exchange, unless it is over here. One that this rank is yet to open is added.
    fn get_unless_over(&mut self, key: ExchangeKey, size: usize) -> Option<&mut ExchangeState> {
        if key.generation < self.opened.get(&key.channel).copied().unwrap_or(0) {
            return self.live.get_mut(&key);
        }
        Some(self.live.entry(key).or_insert_with(|| ExchangeState {
            peers: (0..size).map(|_| PeerState::default()).collect(),
            pending: 2 * (size - 1),
            ..ExchangeState::default()
        }))
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.live.is_empty()
    }
}

impl Protocol {
    pub(super) fn open(&mut self, key: ExchangeKey, terms: Terms) {
        // Ranks that agree trust each other's bytes, so nobody may be able to forge a digest.
        let digest = Sha256::digest(format!("{terms:?}"));
        let digest = u128::from_le_bytes(*digest.first_chunk().expect("it has 32 bytes"));
        // A scope may open its reserved generations after later ones, so those must stay live.
        let opened = self.exchanges.opened.get(&key.channel).copied().unwrap_or(0);
        for generation in opened..key.generation {
            self.exchanges.get_unless_over(ExchangeKey { generation, ..key }, self.size);
        }
        let exchange =
            self.exchanges.get_unless_over(key, self.size).expect("each generation is opened once");
        exchange.terms = Some((terms, digest));
        let early_failure = exchange.early_failure.take();
        self.exchanges.opened.insert(key.channel, opened.max(key.generation + 1));
        if let Some(error) = early_failure.or_else(|| self.end_error()) {
            return self.fail(key, error);
        }
        self.send_to_others(&Message::Open { key, digest });
        self.others().for_each(|peer| self.compare_terms(key, peer));
    }

    pub(super) fn on_open(
        &mut self,
        from: Rank,
        key: ExchangeKey,
        digest: u128,
    ) -> Result<(), Violation> {
        let Some(exchange) = self.exchanges.get_unless_over(key, self.size) else {
            return Ok(());
        };
        let earlier = exchange.peers[from.index()].digest.replace(digest);
        require(earlier.is_none(), "opened an exchange twice")?;
        self.compare_terms(key, from);
        self.offer_more(key, from);
        Ok(())
    }

    fn compare_terms(&mut self, key: ExchangeKey, peer: Rank) {
        let Some(ExchangeState { terms: Some((terms, own)), peers, .. }) =
            self.exchanges.get_open(key)
        else {
            return;
        };
        // Where any two ranks differ, one of them differs from the root.
        if self.rank == Rank::ROOT
            && peers[peer.index()].digest.is_some_and(|theirs| theirs != *own)
        {
            let terms = terms.clone();
            self.send_to(peer, Message::Describe { key, terms });
        }
    }

    pub(super) fn on_describe(
        &mut self,
        from: Rank,
        key: ExchangeKey,
        theirs: &Terms,
    ) -> Result<(), Violation> {
        let Some(ExchangeState { terms: Some((ours, _)), .. }) = self.exchanges.get_open(key)
        else {
            return Ok(());
        };
        let index = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
        let (name, _) =
            ours.get(index).or(theirs.get(index)).ok_or("reported a mismatch of equal terms")?;
        let value = |terms: &Terms| {
            terms
                .get(index)
                .filter(|term| term.0 == *name)
                .map_or("missing".into(), |term| term.1.clone())
        };
        let difference = format!(
            "{name} is {} on rank {from} and {} on rank {}",
            value(theirs),
            value(ours),
            self.rank
        );
        self.fail(key, Error::Mismatch { difference });
        Ok(())
    }

    pub(super) fn enqueue(&mut self, key: ExchangeKey, to: Rank, outgoing: OutgoingParcel) {
        let Some(exchange) = self.exchanges.get_open(key) else { return self.discard(outgoing) };
        exchange.peers[to.index()].unoffered.push_back(outgoing);
        exchange.pending += 1;
        self.offer_more(key, to);
    }

    pub(super) fn finish(&mut self, key: ExchangeKey) {
        if let Some(exchange) = self.exchanges.get_open(key) {
            exchange.is_finished = true;
            self.others().for_each(|peer| self.offer_more(key, peer));
            self.try_complete(key);
        }
    }

    /// Nothing goes to a peer before it has opened the exchange on the same terms.
    pub(super) fn offer_more(&mut self, key: ExchangeKey, to: Rank) {
        while let Some(exchange) = self.exchanges.get_open(key) {
            let peer = &mut exchange.peers[to.index()];
            if peer.digest != exchange.terms.as_ref().map(|terms| terms.1) {
                return;
            }
            if peer.offers_out < MAX_OFFERS
                && let Some(outgoing) = peer.unoffered.pop_front()
            {
                peer.offers_out += 1;
                self.offer(key, to, outgoing);
                continue;
            }
            if exchange.is_finished && peer.unoffered.is_empty() && !peer.was_sent_finish {
                peer.was_sent_finish = true;
                exchange.pending -= 1;
                self.send_to(to, Message::Finish { key });
            }
            return self.try_complete(key);
        }
    }

    pub(super) fn on_finish(&mut self, from: Rank, key: ExchangeKey) -> Result<(), Violation> {
        let Some(exchange) = self.exchanges.get_open(key) else { return Ok(()) };
        let had_finished = std::mem::replace(&mut exchange.peers[from.index()].has_finished, true);
        require(!had_finished, "finished an exchange twice")?;
        exchange.pending -= 1;
        self.try_complete(key);
        Ok(())
    }

    pub(super) fn on_done(&mut self, from: Rank, key: ExchangeKey) -> Result<(), Violation> {
        let Some(exchange) = self.exchanges.get_open(key) else { return Ok(()) };
        let was_done = std::mem::replace(&mut exchange.peers[from.index()].is_done, true);
        require(!was_done, "said twice that it was done with an exchange")?;
        exchange.peers_done += 1;
        self.try_complete(key);
        Ok(())
    }

    /// An exchange is complete only when every rank is done, so one rank's lack of room fails all.
    pub(super) fn try_complete(&mut self, key: ExchangeKey) {
        let Some(exchange) = self.exchanges.get_open(key) else { return };
        if !exchange.is_finished || exchange.pending > 0 {
            return;
        }
        let is_complete = exchange.peers_done == self.size - 1;
        if !std::mem::replace(&mut exchange.is_done, true) {
            self.send_to_others(&Message::Done { key });
        }
        if is_complete
            && let Some(ExchangeState { mut received, .. }) = self.exchanges.live.remove(&key)
        {
            received.sort_by_key(|(id, parcel)| (parcel.source, *id));
            let parcels = received.into_iter().map(|(_, parcel)| parcel).collect();
            self.outputs.push_back(Output::Resolved(key, Ok(parcels)));
        }
    }

    pub(super) fn abandon(&mut self, key: ExchangeKey, error: Error) {
        if self.exchanges.get_open(key).is_some_and(|exchange| exchange.is_done) {
            let exchange = self.exchanges.live.remove(&key);
            self.discard(exchange);
            self.outputs.push_back(Output::Resolved(key, Err(error)));
        } else {
            self.fail_now_or_when_opened(key, error);
        }
    }

    pub(super) fn fail_now_or_when_opened(&mut self, key: ExchangeKey, error: Error) {
        match self.exchanges.get_unless_over(key, self.size) {
            Some(ExchangeState { terms: None, early_failure: early @ None, .. }) => {
                let failure = Failure::of(early.insert(error), self.rank);
                self.send_to_others(&Message::Fail { key, failure });
            }
            _ => self.fail(key, error),
        }
    }

    /// Every rank passes a failure on, so that all learn the cause before they see anyone leave.
    pub(super) fn fail(&mut self, key: ExchangeKey, error: Error) {
        if self.exchanges.get_open(key).is_none() {
            return;
        }
        let exchange = self.exchanges.live.remove(&key);
        self.discard(exchange);
        self.send_to_others(&Message::Fail { key, failure: Failure::of(&error, self.rank) });
        self.withdraw_all(key);
        self.refuse_all(key);
        self.outputs.push_back(Output::Resolved(key, Err(error)));
    }

    /// Fails the exchanges that need the transport, or a message from `lost`. The others only wait for
    /// ranks that will say that they are done, or fail, or be lost too.
    pub(super) fn fail_unless_done(&mut self, lost: Option<Rank>, error: &Error) {
        let can_complete = |exchange: &ExchangeState| {
            exchange.is_done && lost.is_none_or(|rank| exchange.peers[rank.index()].is_done)
        };
        let failing = self.exchanges.live.iter().filter(|(_, exchange)| !can_complete(exchange));
        for key in Vec::from_iter(failing.map(|(key, _)| *key)) {
            self.fail(key, error.clone());
        }
    }
}
