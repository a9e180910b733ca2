//! Parcels on their way in. One lands on the device, or passes through slots to the host or the disk.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use gpushuffle_memory::Buffer;

use super::exchanges::MAX_OFFERS;
use super::message::{Key, Message, ParcelId, Transfer};
use super::rounds::MAX_TRANSFERS_UNDER_WAY;
use super::{Machine, Violation, require};
use crate::staging::{Admission, Job, ReceiveOutcome, Room};
use crate::{Error, Rank};

/// Room on a disk without a limit is never refused, and its checksums must fit in memory.
const MAX_PARCEL_BYTES: usize = 1 << 40;
/// A sender offers again as soon as a transfer has left it, which may be before it has arrived.
const MAX_OFFERS_SEEN: usize = MAX_OFFERS + MAX_TRANSFERS_UNDER_WAY;
/// How long a full rank waits for others to take its own parcels. They may be waiting for it.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) type Id = (Rank, ParcelId);

#[derive(Default)]
pub(super) struct Receiving {
    parcels: BTreeMap<Id, Incoming>,
    /// Each sender's last offer. A parcel that reused an id could get the room of an earlier one.
    last_offers: BTreeMap<Rank, ParcelId>,
    /// Offers that have no room yet, in turn.
    waiting: VecDeque<Id>,
    free_slots: Vec<Buffer>,
    want_slots: VecDeque<Id>,
    /// The parcels that have room or are getting it, and their bytes.
    admitted: usize,
    admitted_bytes: usize,
    /// Counts the times that memory was freed or became spillable.
    rooms_made: u64,
    /// While this is set, no offer is admitted.
    is_full: bool,
    full_since: Option<Duration>,
}

struct Incoming {
    key: Key,
    len: usize,
    /// Where it ends, which a withdrawal brings forward.
    end: usize,
    label: Vec<u8>,
    stage: Stage,
    /// The bytes that have been granted, posted and received.
    granted: usize,
    posted: usize,
    received: usize,
    /// The slots that have been granted, and the bytes that each is for.
    slots: VecDeque<(Range<usize>, Buffer)>,
    is_refused: bool,
}

enum Stage {
    Waiting,
    /// With `rooms_made` at the time.
    Admitting(u64),
    Admitted(Admission),
}

impl Receiving {
    pub(super) fn new(free_slots: Vec<Buffer>) -> Self {
        Receiving { free_slots, ..Receiving::default() }
    }

    #[cfg(test)]
    pub(super) fn is_idle(&self) -> bool {
        self.parcels.is_empty() && self.admitted == 0 && self.admitted_bytes == 0
    }

    /// Where the next transfer of a parcel goes, unless it has not been granted.
    pub(super) fn post(&mut self, transfer: &Transfer) -> Option<usize> {
        let parcel = self.parcels.get_mut(&(transfer.from, transfer.parcel))?;
        let Stage::Admitted(admission) = &parcel.stage else { return None };
        if transfer.offset != parcel.posted
            || transfer.len > parcel.granted.min(parcel.end) - parcel.posted
        {
            return None;
        }
        parcel.posted += transfer.len;
        if let Room::Device(buffer) = &admission.room {
            return Some(buffer.address() + transfer.offset);
        }
        let (range, slot) =
            parcel.slots.iter().find(|(range, _)| range.contains(&transfer.offset))?;
        (parcel.posted <= range.end).then(|| slot.address() + transfer.offset - range.start)
    }
}

impl Machine {
    pub(super) fn on_offer(
        &mut self,
        from: Rank,
        key: Key,
        id: ParcelId,
        len: usize,
        label: Vec<u8>,
    ) -> Result<(), Violation> {
        // The sender will hear that the exchange has failed, and withdraw it.
        let Some(exchange) = self.exchanges.open(key) else { return Ok(()) };
        let (peer, id) = (&mut exchange.peers[from.index()], (from, id));
        let last_offer = self.receiving.last_offers.insert(from, id.1);
        let is_new = !peer.has_finished && last_offer.is_none_or(|last| last < id.1);
        require(
            is_new && peer.offers_in < MAX_OFFERS_SEEN && len <= MAX_PARCEL_BYTES,
            "an offer out of turn",
        )?;
        peer.offers_in += 1;
        exchange.pending += 1;
        let (stage, slots) = (Stage::Waiting, VecDeque::new());
        let parcel = Incoming {
            key,
            len,
            end: len,
            label,
            stage,
            granted: 0,
            posted: 0,
            received: 0,
            slots,
            is_refused: false,
        };
        self.receiving.parcels.insert(id, parcel);
        self.receiving.waiting.push_back(id);
        self.admit_more();
        Ok(())
    }

    fn admit_more(&mut self) {
        while let Some(&id) = self.receiving.waiting.front().filter(|_| !self.receiving.is_full) {
            let state = &mut self.receiving;
            if let Some(parcel) =
                state.parcels.get_mut(&id).filter(|parcel| matches!(parcel.stage, Stage::Waiting))
            {
                if state.admitted > 0 && state.admitted_bytes + parcel.len > self.quota {
                    return;
                }
                state.admitted += 1;
                state.admitted_bytes += parcel.len;
                parcel.stage = Stage::Admitting(state.rooms_made);
                let (len, label_len) = (parcel.len, parcel.label.len());
                self.stage(Job::Admit { id, len, label_len, may_use_device: len <= self.quota });
            }
            self.receiving.waiting.pop_front();
        }
    }

    pub(super) fn on_receive_staged(&mut self, outcome: ReceiveOutcome) {
        match outcome {
            ReceiveOutcome::Admitted { id, outcome } => self.on_admitted(id, outcome),
            ReceiveOutcome::Drained { key, slot, outcome } => {
                outcome.unwrap_or_else(|error| self.fail(key, error.into()));
                self.receiving.free_slots.push(slot);
                self.grant_slots();
            }
            ReceiveOutcome::Sealed { key, id, outcome } => {
                match (outcome, self.exchanges.open(key)) {
                    (Ok(parcel), Some(exchange)) => {
                        exchange.received.push((id, parcel));
                        exchange.pending -= 1;
                        self.settle(key);
                    }
                    (Ok(parcel), None) => self.discard(parcel),
                    (Err(error), _) => self.fail(key, error.into()),
                }
            }
        }
    }

    fn on_admitted(&mut self, id: Id, outcome: gpushuffle_memory::Result<Admission>) {
        let state = &mut self.receiving;
        let Some(parcel) = state.parcels.get_mut(&id) else { return self.discard(outcome) };
        let Stage::Admitting(rooms_made) = parcel.stage else { return self.discard(outcome) };
        let error = match outcome {
            Ok(admission) => {
                let takes_slots = matches!(admission.room, Room::Spilled(_));
                (parcel.stage, state.full_since) = (Stage::Admitted(admission), None);
                if takes_slots {
                    state.want_slots.push_back(id);
                    return self.grant_slots();
                }
                parcel.granted = parcel.len;
                let end = parcel.granted;
                self.tell(id.0, Message::Grant { parcel: id.1, end });
                return self.conclude(id);
            }
            Err(error) => Error::from(error),
        };
        parcel.stage = Stage::Waiting;
        state.admitted -= 1;
        state.admitted_bytes -= parcel.len;
        state.waiting.push_front(id);
        state.is_full = rooms_made == state.rooms_made;
        let since = *state.full_since.get_or_insert(self.now);
        let may_get_room = !state.is_full
            || state.admitted > 0
            || self.sending.has_grants()
            || (!self.sending.is_idle() && self.now - since < PATIENCE);
        if !error.is_out_of_memory() || !may_get_room {
            let key = parcel.key;
            self.fail(key, error);
        }
        self.admit_more();
    }

    /// Tries the offers that found no room again.
    pub(super) fn on_room_made(&mut self) {
        self.receiving.rooms_made += 1;
        self.receiving.full_since = None;
        self.retry_admission();
    }

    pub(super) fn retry_admission(&mut self) {
        self.receiving.is_full = false;
        self.admit_more();
    }

    fn grant_slots(&mut self) {
        while !self.receiving.free_slots.is_empty()
            && let Some(&id) = self.receiving.want_slots.front()
        {
            let wants = |parcel: &&mut Incoming| !parcel.is_refused && parcel.granted < parcel.end;
            let Some(parcel) = self.receiving.parcels.get_mut(&id).filter(wants) else {
                self.receiving.want_slots.pop_front();
                continue;
            };
            let slot = self.receiving.free_slots.pop().expect("it was there just now");
            let end = parcel.len.min(parcel.granted + slot.len());
            parcel.slots.push_back((parcel.granted..end, slot));
            parcel.granted = end;
            self.tell(id.0, Message::Grant { parcel: id.1, end });
        }
    }

    pub(super) fn on_received(&mut self, transfer: &Transfer) {
        let id = (transfer.from, transfer.parcel);
        let parcel = self.receiving.parcels.get_mut(&id).expect("it stays while it is posted");
        parcel.received += transfer.len;
        if parcel.slots.front().is_some_and(|(range, _)| range.end == parcel.received)
            && let Some((range, slot)) = parcel.slots.pop_front()
            && let Stage::Admitted(Admission { room: Room::Spilled(writer), .. }) = &parcel.stage
        {
            let job =
                Job::Drain { key: parcel.key, writer: writer.clone(), slot, len: range.len() };
            self.stage(job);
        }
        self.conclude(id);
    }

    pub(super) fn on_withdraw(
        &mut self,
        from: Rank,
        id: ParcelId,
        end: usize,
    ) -> Result<(), Violation> {
        let Some(parcel) = self.receiving.parcels.get_mut(&(from, id)) else { return Ok(()) };
        require(
            parcel.is_refused && (parcel.posted..=parcel.granted).contains(&end),
            "a withdrawal out of turn",
        )?;
        parcel.end = end;
        self.conclude((from, id));
        Ok(())
    }

    /// What has been granted stays, until it has come or has been withdrawn.
    pub(super) fn refuse_all(&mut self, key: Key) {
        let parcels = self.receiving.parcels.iter_mut().filter(|(_, parcel)| parcel.key == key);
        let refuse = |(id, parcel): (&Id, &mut Incoming)| {
            parcel.is_refused = true;
            *id
        };
        let ids = Vec::from_iter(parcels.map(refuse));
        self.receiving.waiting.retain(|id| ids.binary_search(id).is_err());
        ids.into_iter().for_each(|id| self.conclude(id));
    }

    /// Ends a parcel once no more of its bytes will come.
    fn conclude(&mut self, id: Id) {
        let state = &mut self.receiving;
        let is_over = |parcel: &Incoming| match parcel.is_refused {
            true => parcel.received == parcel.granted.min(parcel.end),
            false => parcel.received == parcel.len,
        };
        if !state.parcels.get(&id).is_some_and(is_over) {
            return;
        }
        let Incoming { key, len, label, stage, slots, is_refused, .. } =
            state.parcels.remove(&id).expect("it is there");
        if !matches!(stage, Stage::Waiting) {
            state.admitted -= 1;
            state.admitted_bytes -= len;
        }
        if let Some(exchange) = self.exchanges.open(key) {
            exchange.peers[id.0.index()].offers_in -= 1;
        }
        state.free_slots.extend(slots.into_iter().map(|(_, slot)| slot));
        match stage {
            Stage::Admitted(admission) if !is_refused => {
                self.stage(Job::Seal { key, id, label, admission })
            }
            stage => self.discard(stage),
        }
        self.grant_slots();
        self.on_room_made();
    }
}
