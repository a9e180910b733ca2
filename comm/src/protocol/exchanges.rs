//! The life of an exchange: opened on equal terms, finished, and then complete or failed everywhere.

use std::collections::{BTreeMap, VecDeque};

use sha2::{Digest, Sha256};

use super::message::{Channel, Failure, Key, Message, ParcelId, Terms};
use super::{Machine, OutgoingParcel, Output, Violation, require};
use crate::{Error, Parcel, Rank};

/// The parcels that one rank may have on offer to another in one exchange.
pub(super) const MAX_OFFERS: usize = 8;

#[derive(Default)]
pub(super) struct Exchanges {
    /// Those that are open here, and those that this rank is yet to open.
    live: BTreeMap<Key, Exchange>,
    /// For each channel, one past the highest generation that this rank has opened. An earlier
    /// generation that is not live is over.
    opened: BTreeMap<Channel, u64>,
}

pub(super) struct Exchange {
    /// With their digest, once it is open here.
    terms: Option<(Terms, u128)>,
    /// What ended it before it was open here.
    early_failure: Option<Error>,
    pub(super) peers: Vec<Peer>,
    is_finished: bool,
    is_done: bool,
    /// What keeps this rank from being done: parcels on their way in or out, and a finish to send to
    /// and to get from each peer.
    pub(super) pending: usize,
    peers_done: usize,
    pub(super) received: Vec<(ParcelId, Parcel)>,
}

#[derive(Default)]
pub(super) struct Peer {
    digest: Option<u128>,
    unoffered: VecDeque<OutgoingParcel>,
    pub(super) offers_out: usize,
    pub(super) offers_in: usize,
    was_told_finish: bool,
    pub(super) has_finished: bool,
    is_done: bool,
}

impl Exchanges {
    /// The exchange, if it is open here.
    pub(super) fn open(&mut self, key: Key) -> Option<&mut Exchange> {
        self.live.get_mut(&key).filter(|exchange| exchange.terms.is_some())
    }

    /// The exchange, unless it is over here.
    fn present_or_future(&mut self, key: Key, size: usize) -> Option<&mut Exchange> {
        if key.generation < self.opened.get(&key.channel).copied().unwrap_or(0) {
            return self.live.get_mut(&key);
        }
        Some(self.live.entry(key).or_insert_with(|| Exchange {
            terms: None,
            early_failure: None,
            peers: (0..size).map(|_| Peer::default()).collect(),
            is_finished: false,
            is_done: false,
            pending: 2 * (size - 1),
            peers_done: 0,
            received: Vec::new(),
        }))
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.live.is_empty()
    }
}

impl Machine {
    pub(super) fn open(&mut self, key: Key, terms: Terms) {
        // Ranks that agree trust each other's bytes, so nobody may be able to forge a digest.
        let digest = Sha256::digest(format!("{terms:?}"));
        let digest = u128::from_le_bytes(*digest.first_chunk().expect("it has 32 bytes"));
        // A scope may open its reserved generations after later ones, so those must stay live.
        let opened = self.exchanges.opened.get(&key.channel).copied().unwrap_or(0);
        for generation in opened..key.generation {
            self.exchanges.present_or_future(Key { generation, ..key }, self.size);
        }
        let exchange =
            self.exchanges.present_or_future(key, self.size).expect("each is opened once");
        exchange.terms = Some((terms, digest));
        let early_failure = exchange.early_failure.take();
        self.exchanges.opened.insert(key.channel, opened.max(key.generation + 1));
        if let Some(error) = early_failure.or_else(|| self.end_error()) {
            return self.fail(key, error);
        }
        self.tell_others(&Message::Open { key, digest });
        self.others().for_each(|peer| self.compare_terms(key, peer));
    }

    pub(super) fn on_open(&mut self, from: Rank, key: Key, digest: u128) -> Result<(), Violation> {
        let Some(exchange) = self.exchanges.present_or_future(key, self.size) else {
            return Ok(());
        };
        require(exchange.peers[from.index()].digest.replace(digest).is_none(), "a second opening")?;
        self.compare_terms(key, from);
        self.offer_more(key, from);
        Ok(())
    }

    fn compare_terms(&mut self, key: Key, peer: Rank) {
        let Some(Exchange { terms: Some((terms, own)), peers, .. }) = self.exchanges.open(key)
        else {
            return;
        };
        // Where any two ranks differ, one of them differs from the root.
        if self.rank == Rank::ROOT
            && peers[peer.index()].digest.is_some_and(|theirs| theirs != *own)
        {
            let terms = terms.clone();
            self.tell(peer, Message::Describe { key, terms });
        }
    }

    pub(super) fn on_describe(
        &mut self,
        from: Rank,
        key: Key,
        theirs: &Terms,
    ) -> Result<(), Violation> {
        let Some(Exchange { terms: Some((ours, _)), .. }) = self.exchanges.open(key) else {
            return Ok(());
        };
        let index = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
        let (name, _) = ours.get(index).or(theirs.get(index)).ok_or("terms that do not differ")?;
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

    pub(super) fn enqueue(&mut self, key: Key, to: Rank, outgoing: OutgoingParcel) {
        let Some(exchange) = self.exchanges.open(key) else { return self.discard(outgoing) };
        exchange.peers[to.index()].unoffered.push_back(outgoing);
        exchange.pending += 1;
        self.offer_more(key, to);
    }

    pub(super) fn finish(&mut self, key: Key) {
        if let Some(exchange) = self.exchanges.open(key) {
            exchange.is_finished = true;
            self.others().for_each(|peer| self.offer_more(key, peer));
            self.settle(key);
        }
    }

    /// Nothing goes to a peer before it has opened the exchange on the same terms.
    pub(super) fn offer_more(&mut self, key: Key, to: Rank) {
        while let Some(exchange) = self.exchanges.open(key) {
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
            if exchange.is_finished && peer.unoffered.is_empty() && !peer.was_told_finish {
                peer.was_told_finish = true;
                exchange.pending -= 1;
                self.tell(to, Message::Finish { key });
            }
            return self.settle(key);
        }
    }

    pub(super) fn on_finish(&mut self, from: Rank, key: Key) -> Result<(), Violation> {
        let Some(exchange) = self.exchanges.open(key) else { return Ok(()) };
        require(
            !std::mem::replace(&mut exchange.peers[from.index()].has_finished, true),
            "a second finish",
        )?;
        exchange.pending -= 1;
        self.settle(key);
        Ok(())
    }

    pub(super) fn on_done(&mut self, from: Rank, key: Key) -> Result<(), Violation> {
        let Some(exchange) = self.exchanges.open(key) else { return Ok(()) };
        require(
            !std::mem::replace(&mut exchange.peers[from.index()].is_done, true),
            "a second done",
        )?;
        exchange.peers_done += 1;
        self.settle(key);
        Ok(())
    }

    /// An exchange is complete only when every rank is done, so one rank's lack of room fails all.
    pub(super) fn settle(&mut self, key: Key) {
        let Some(exchange) = self.exchanges.open(key) else { return };
        if !exchange.is_finished || exchange.pending > 0 {
            return;
        }
        let is_complete = exchange.peers_done == self.size - 1;
        if !std::mem::replace(&mut exchange.is_done, true) {
            self.tell_others(&Message::Done { key });
        }
        if is_complete && let Some(Exchange { mut received, .. }) = self.exchanges.live.remove(&key)
        {
            received.sort_by_key(|(id, parcel)| (parcel.source, *id));
            let parcels = received.into_iter().map(|(_, parcel)| parcel).collect();
            self.outputs.push_back(Output::Resolved(key, Ok(parcels)));
        }
    }

    pub(super) fn abandon(&mut self, key: Key, error: Error) {
        if self.exchanges.open(key).is_some_and(|exchange| exchange.is_done) {
            let exchange = self.exchanges.live.remove(&key);
            self.discard(exchange);
            self.outputs.push_back(Output::Resolved(key, Err(error)));
        } else {
            self.fail_now_or_when_opened(key, error);
        }
    }

    pub(super) fn fail_now_or_when_opened(&mut self, key: Key, error: Error) {
        match self.exchanges.present_or_future(key, self.size) {
            Some(Exchange { terms: None, early_failure: early @ None, .. }) => {
                let failure = Failure::of(early.insert(error), self.rank);
                self.tell_others(&Message::Fail { key, failure });
            }
            _ => self.fail(key, error),
        }
    }

    /// Every rank passes a failure on, so that all learn the cause before they see anyone leave.
    pub(super) fn fail(&mut self, key: Key, error: Error) {
        if self.exchanges.open(key).is_none() {
            return;
        }
        let exchange = self.exchanges.live.remove(&key);
        self.discard(exchange);
        self.tell_others(&Message::Fail { key, failure: Failure::of(&error, self.rank) });
        self.withdraw_all(key);
        self.refuse_all(key);
        self.outputs.push_back(Output::Resolved(key, Err(error)));
    }

    /// Fails the exchanges that need the transport, or a word from `lost`. The others only wait for
    /// ranks that will say that they are done, or fail, or be lost too.
    pub(super) fn fail_unless_done(&mut self, lost: Option<Rank>, error: &Error) {
        let can_complete = |exchange: &Exchange| {
            exchange.is_done && lost.is_none_or(|rank| exchange.peers[rank.index()].is_done)
        };
        let doomed = self.exchanges.live.iter().filter(|(_, exchange)| !can_complete(exchange));
        for key in Vec::from_iter(doomed.map(|(key, _)| *key)) {
            self.fail(key, error.clone());
        }
    }
}
