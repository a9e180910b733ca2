//! Sends parcels: in place if they are on the device and within the quota, and else through slots.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpushuffle_memory::{Buffer, Reservation, Resident, Spillable};

use super::message::{ExchangeKey, Message, ParcelId, Transfer};
use super::{OutgoingParcel, Output, Protocol, Violation, require};
use crate::Rank;
use crate::staging::{SendOutcome, Task};

/// Longer ranges are cut, so that no round keeps other pairs waiting for long.
const MAX_TRANSFER_BYTES: usize = 128 << 20;

#[derive(Default)]
pub(super) struct Sending {
    parcels: BTreeMap<ParcelId, Outgoing>,
    next_id: ParcelId,
    free_slots: Vec<Buffer>,
    /// Parcels with granted bytes that need a slot, first come first served.
    want_slots: VecDeque<ParcelId>,
    resident_bytes: usize,
}

struct Outgoing {
    key: ExchangeKey,
    to: Rank,
    data: Option<Arc<Spillable>>,
    /// The parcel's length, or fewer bytes after a withdrawal.
    end: usize,
    /// The ends of the grants that have bytes left to stage.
    grants: VecDeque<usize>,
    /// The bytes that have been granted, staged, reported ready, posted and sent.
    granted: usize,
    staged: usize,
    ready: usize,
    posted: usize,
    sent: usize,
    source: Source,
    is_withdrawn: bool,
    _memory: Reservation,
}

enum Source {
    Unknown,
    /// The bytes that it takes of the quota, and its guard once `KeepResident` has run.
    InPlace(usize, Option<Resident>),
    /// The full slots, each with the offset of its bytes.
    Slots(VecDeque<(usize, Buffer)>),
}

impl Sending {
    pub(super) fn new(free_slots: Vec<Buffer>) -> Self {
        Sending { free_slots, ..Sending::default() }
    }

    /// Whether any granted bytes are yet to be sent. Those need nothing more from their receiver.
    pub(super) fn has_grants(&self) -> bool {
        self.parcels.values().any(|parcel| parcel.sent < parcel.granted)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.parcels.is_empty() && self.resident_bytes == 0
    }

    /// The address of a parcel's next transfer. None if it is not the one that was reported ready.
    pub(super) fn post(&mut self, transfer: &Transfer) -> Option<usize> {
        let parcel = self.parcels.get_mut(&transfer.parcel)?;
        let left = parcel.ready - parcel.posted;
        if (transfer.to, transfer.offset) != (parcel.to, parcel.posted) || transfer.len > left {
            return None;
        }
        parcel.posted += transfer.len;
        match &parcel.source {
            Source::InPlace(_, Some(resident)) => Some(resident.address() + transfer.offset),
            Source::Slots(slots) => {
                let index = slots.iter().position(|(offset, _)| *offset == transfer.offset)?;
                let end = slots.get(index + 1).map_or(parcel.ready, |(offset, _)| *offset);
                (parcel.posted == end).then(|| slots[index].1.address())
            }
            _ => None,
        }
    }
}

impl Protocol {
    pub(super) fn offer(
        &mut self,
        key: ExchangeKey,
        to: Rank,
        OutgoingParcel { label, data, memory }: OutgoingParcel,
    ) {
        let (id, len) = (self.sending.next_id, data.as_ref().map_or(0, |data| data.len()));
        self.sending.next_id += 1;
        let parcel = Outgoing {
            key,
            to,
            data,
            end: len,
            grants: VecDeque::new(),
            granted: 0,
            staged: 0,
            ready: 0,
            posted: 0,
            sent: 0,
            source: Source::Unknown,
            is_withdrawn: false,
            _memory: memory,
        };
        self.sending.parcels.insert(id, parcel);
        self.send_to(to, Message::Offer { key, parcel: id, len, label });
    }

    pub(super) fn on_grant(
        &mut self,
        from: Rank,
        id: ParcelId,
        end: usize,
    ) -> Result<(), Violation> {
        // The parcel may have been withdrawn while the grant was on its way.
        let Some(parcel) = self.sending.parcels.get_mut(&id).filter(|parcel| !parcel.is_withdrawn)
        else {
            return Ok(());
        };
        let is_further = parcel.granted < end || parcel.end == 0;
        require(
            from == parcel.to && is_further && end <= parcel.end,
            "granted bytes that were not on offer to it",
        )?;
        parcel.granted = end;
        parcel.grants.push_back(end);
        if parcel.end == 0 {
            self.finish_send(id);
        } else if parcel.grants.len() == 1 {
            self.stage_granted(id);
        }
        Ok(())
    }

    fn stage_granted(&mut self, id: ParcelId) {
        let Sending { parcels, resident_bytes, want_slots, .. } = &mut self.sending;
        let parcel = parcels.get_mut(&id).expect("the caller has found it");
        match &parcel.source {
            Source::Unknown if parcel.end <= self.quota - *resident_bytes => {
                *resident_bytes += parcel.end;
                parcel.source = Source::InPlace(parcel.end, None);
                let data = parcel.data.clone().expect("it has bytes");
                self.stage(Task::KeepResident { parcel: id, data });
            }
            Source::Unknown => {
                parcel.source = Source::Slots(VecDeque::new());
                self.stage_granted(id);
            }
            Source::InPlace(_, None) => {}
            Source::InPlace(_, Some(_)) => {
                while let Some(len) = parcel.stage_next(MAX_TRANSFER_BYTES) {
                    self.rounds.report(parcel.make_ready(self.rank, id, len));
                }
            }
            Source::Slots(_) => {
                want_slots.push_back(id);
                self.fill_slots();
            }
        }
    }

    fn fill_slots(&mut self) {
        while let Some(capacity) = self.sending.free_slots.last().map(Buffer::len)
            && let Some(id) = self.sending.want_slots.pop_front()
        {
            let Some(parcel) = self.sending.parcels.get_mut(&id) else { continue };
            let Some(len) = parcel.stage_next(capacity) else { continue };
            self.sending.want_slots.extend((!parcel.grants.is_empty()).then_some(id));
            let (data, range) =
                (parcel.data.clone().expect("it has bytes"), parcel.staged - len..parcel.staged);
            let slot = self.sending.free_slots.pop().expect("it was there just now");
            self.stage(Task::FillSlot { parcel: id, data, range, slot });
        }
    }

    pub(super) fn on_send_staged(&mut self, outcome: SendOutcome) {
        let (SendOutcome::KeptResident { parcel: id, .. }
        | SendOutcome::SlotFilled { parcel: id, .. }) = outcome;
        let parcel = self.sending.parcels.get_mut(&id).filter(|parcel| !parcel.is_withdrawn);
        match (outcome, parcel) {
            (SendOutcome::KeptResident { resident, .. }, None) => self.discard(resident),
            (SendOutcome::KeptResident { resident, .. }, Some(parcel)) => {
                parcel.source = match resident {
                    Some(resident) => Source::InPlace(parcel.end, Some(resident)),
                    None => {
                        self.sending.resident_bytes -= parcel.end;
                        Source::Slots(VecDeque::new())
                    }
                };
                self.stage_granted(id);
            }
            (SendOutcome::SlotFilled { slot, outcome: Ok(len), .. }, Some(parcel)) => {
                if let Source::Slots(slots) = &mut parcel.source {
                    slots.push_back((parcel.ready, slot));
                }
                self.rounds.report(parcel.make_ready(self.rank, id, len));
            }
            (SendOutcome::SlotFilled { slot, outcome, .. }, parcel) => {
                if let (Err(error), Some(key)) = (outcome, parcel.map(|parcel| parcel.key)) {
                    self.fail(key, error.into());
                }
                self.sending.free_slots.push(slot);
                self.fill_slots();
            }
        }
    }

    pub(super) fn on_sent(&mut self, transfer: &Transfer) {
        let parcel =
            self.sending.parcels.get_mut(&transfer.parcel).expect("it stays while it is posted");
        parcel.sent += transfer.len;
        if let Source::Slots(slots) = &mut parcel.source {
            self.sending.free_slots.extend(slots.pop_front().map(|(_, slot)| slot));
        }
        if parcel.sent == parcel.end {
            self.finish_send(transfer.parcel);
        }
        self.fill_slots();
    }

    fn finish_send(&mut self, id: ParcelId) {
        let parcel = self.sending.parcels.remove(&id).expect("the caller has found it");
        let (key, to) = (parcel.key, parcel.to);
        if let Source::InPlace(bytes, _) = parcel.source {
            self.sending.resident_bytes -= bytes;
        }
        self.discard(parcel);
        self.on_memory_freed();
        if let Some(exchange) = self.exchanges.get_open(key) {
            exchange.peers[to.index()].offers_out -= 1;
            exchange.pending -= 1;
            self.outputs.push_back(Output::Sent(key));
            self.offer_more(key, to);
        }
    }

    /// Withdraws an exchange's parcels. Bytes that have been reported ready are still sent, since
    /// skipping a transfer would mismatch all later ones.
    pub(super) fn withdraw_all(&mut self, key: ExchangeKey) {
        let ids =
            self.sending.parcels.iter().filter(|(_, parcel)| parcel.key == key).map(|(id, _)| *id);
        for id in Vec::from_iter(ids) {
            let parcel = self.sending.parcels.get_mut(&id).expect("it was there just now");
            (parcel.is_withdrawn, parcel.end, parcel.granted) = (true, parcel.ready, parcel.ready);
            parcel.grants.clear();
            let (to, end, sent) = (parcel.to, parcel.end, parcel.sent);
            self.send_to(to, Message::Withdraw { parcel: id, end });
            if sent == end {
                self.finish_send(id);
            }
        }
    }
}

impl Outgoing {
    /// Takes up to `most` granted bytes, within one grant.
    fn stage_next(&mut self, most: usize) -> Option<usize> {
        let end = *self.grants.front()?;
        let len = most.min(end - self.staged);
        self.staged += len;
        if self.staged == end {
            self.grants.pop_front();
        }
        Some(len)
    }

    fn make_ready(&mut self, from: Rank, parcel: ParcelId, len: usize) -> Transfer {
        self.ready += len;
        Transfer { from, to: self.to, parcel, offset: self.ready - len, len }
    }
}
