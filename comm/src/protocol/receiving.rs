//! Receives parcels: straight into device memory, or through slots to the host or the disk.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use gpushuffle_memory::Buffer;

use super::exchanges::MAX_OFFERS;
use super::message::{ExchangeKey, Message, ParcelId, Transfer};
use super::rounds::MAX_TRANSFERS_IN_FLIGHT;
use super::{Protocol, Violation, require};
use crate::staging::{Destination, ReceiveMemory, ReceiveOutcome, Task};
use crate::{Error, Rank};

/// A disk without a limit accepts any length, but a spilled parcel's checksums must fit in memory.
const MAX_PARCEL_BYTES: usize = 1 << 40;
/// A sender offers again as soon as a transfer has left it, which may be before it has arrived.
const MAX_OFFERS_SEEN: usize = MAX_OFFERS + MAX_TRANSFERS_IN_FLIGHT;
/// How long a rank without memory waits for others to grant its own offers, which would free some.
/// It is bounded because they may be waiting for this rank in the same way.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(1);

pub(crate) type IncomingId = (Rank, ParcelId);

#[derive(Default)]
pub(super) struct Receiving {
    parcels: BTreeMap<IncomingId, Incoming>,
    /// Each sender's last offer. A parcel that reused an id could get the memory of an earlier one.
    last_offers: BTreeMap<Rank, ParcelId>,
    /// Offers that have no memory yet, first come first served.
    waiting: VecDeque<IncomingId>,
    free_slots: Vec<Buffer>,
    want_slots: VecDeque<IncomingId>,
    /// The parcels that have memory or are getting it, and their bytes.
    in_flight: usize,
    in_flight_bytes: usize,
    /// Counts the times that memory was freed or became spillable.
    times_freed: u64,
    /// While this is set, nothing is allocated for an offer.
    is_full: bool,
    full_since: Option<Duration>,
}

#[derive(Default)]
struct Incoming {
    key: ExchangeKey,
    len: usize,
    /// The parcel's length, or fewer bytes after a withdrawal.
    end: usize,
    label: Vec<u8>,
    allocation: Allocation,
    /// The bytes that have been granted, posted and received.
    granted: usize,
    posted: usize,
    received: usize,
    /// The slots that have been granted, and the bytes that each is for.
    slots: VecDeque<(Range<usize>, Buffer)>,
    is_refused: bool,
}

#[derive(Default)]
enum Allocation {
    #[default]
    Waiting,
    /// With `times_freed` at the time.
    Allocating(u64),
    Allocated(ReceiveMemory),
}

impl Receiving {
    pub(super) fn new(free_slots: Vec<Buffer>) -> Self {
        Receiving { free_slots, ..Receiving::default() }
    }

    #[cfg(test)]
    pub(super) fn is_idle(&self) -> bool {
        self.parcels.is_empty() && self.in_flight == 0 && self.in_flight_bytes == 0
    }

    /// The address for a parcel's next transfer. None if those bytes have not been granted.
    pub(super) fn post(&mut self, transfer: &Transfer) -> Option<usize> {
        let parcel = self.parcels.get_mut(&(transfer.from, transfer.parcel))?;
        let Allocation::Allocated(memory) = &parcel.allocation else { return None };
        if transfer.offset != parcel.posted
            || transfer.len > parcel.granted.min(parcel.end) - parcel.posted
        {
            return None;
        }
        parcel.posted += transfer.len;
        if let Destination::Device(buffer) = &memory.destination {
            return Some(buffer.address() + transfer.offset);
        }
        let (range, slot) =
            parcel.slots.iter().find(|(range, _)| range.contains(&transfer.offset))?;
        (parcel.posted <= range.end).then(|| slot.address() + transfer.offset - range.start)
    }
}

impl Protocol {
    pub(super) fn on_offer(
        &mut self,
        from: Rank,
        key: ExchangeKey,
        id: ParcelId,
        len: usize,
        label: Vec<u8>,
    ) -> Result<(), Violation> {
        // The sender will hear that the exchange has failed, and withdraw it.
        let Some(exchange) = self.exchanges.get_open(key) else { return Ok(()) };
        let (peer, id) = (&mut exchange.peers[from.index()], (from, id));
        let last_offer = self.receiving.last_offers.insert(from, id.1);
        require(!peer.has_finished, "offered a parcel after finishing")?;
        require(last_offer.is_none_or(|last| last < id.1), "reused the id of a parcel")?;
        require(peer.offers_in < MAX_OFFERS_SEEN, "offered too many parcels at once")?;
        require(len <= MAX_PARCEL_BYTES, "offered a parcel of more than 1 TiB")?;
        peer.offers_in += 1;
        exchange.pending += 1;
        let parcel = Incoming { key, len, end: len, label, ..Incoming::default() };
        self.receiving.parcels.insert(id, parcel);
        self.receiving.waiting.push_back(id);
        self.allocate_for_offers();
        Ok(())
    }

    fn allocate_for_offers(&mut self) {
        while let Some(&id) = self.receiving.waiting.front().filter(|_| !self.receiving.is_full) {
            let state = &mut self.receiving;
            if let Some(parcel) = state.parcels.get_mut(&id)
                && let Allocation::Waiting = parcel.allocation
            {
                if state.in_flight > 0 && state.in_flight_bytes + parcel.len > self.quota {
                    return;
                }
                state.in_flight += 1;
                state.in_flight_bytes += parcel.len;
                parcel.allocation = Allocation::Allocating(state.times_freed);
                let (len, label_len) = (parcel.len, parcel.label.len());
                self.stage(Task::Allocate {
                    id,
                    len,
                    label_len,
                    may_use_device: len <= self.quota,
                });
            }
            self.receiving.waiting.pop_front();
        }
    }

    pub(super) fn on_receive_staged(&mut self, outcome: ReceiveOutcome) {
        match outcome {
            ReceiveOutcome::Allocated { id, outcome } => self.on_allocated(id, outcome),
            ReceiveOutcome::SlotDrained { key, slot, outcome } => {
                outcome.unwrap_or_else(|error| self.fail(key, error.into()));
                self.receiving.free_slots.push(slot);
                self.grant_slots();
            }
            ReceiveOutcome::ParcelBuilt { key, id, outcome } => {
                match (outcome, self.exchanges.get_open(key)) {
                    (Ok(parcel), Some(exchange)) => {
                        exchange.received.push((id, parcel));
                        exchange.pending -= 1;
                        self.try_complete(key);
                    }
                    (Ok(parcel), None) => self.discard(parcel),
                    (Err(error), _) => self.fail(key, error.into()),
                }
            }
        }
    }

    fn on_allocated(&mut self, id: IncomingId, outcome: gpushuffle_memory::Result<ReceiveMemory>) {
        let state = &mut self.receiving;
        let Some(parcel) = state.parcels.get_mut(&id) else { return self.discard(outcome) };
        let Allocation::Allocating(times_freed) = parcel.allocation else {
            return self.discard(outcome);
        };
        let error = match outcome {
            Ok(memory) => {
                let takes_slots = matches!(memory.destination, Destination::Spilled(_));
                (parcel.allocation, state.full_since) = (Allocation::Allocated(memory), None);
                if takes_slots {
                    state.want_slots.push_back(id);
                    return self.grant_slots();
                }
                parcel.granted = parcel.len;
                let end = parcel.granted;
                self.send_to(id.0, Message::Grant { parcel: id.1, end });
                return self.try_finish_receive(id);
            }
            Err(error) => Error::from(error),
        };
        parcel.allocation = Allocation::Waiting;
        state.in_flight -= 1;
        state.in_flight_bytes -= parcel.len;
        state.waiting.push_front(id);
        state.is_full = times_freed == state.times_freed;
        let since = *state.full_since.get_or_insert(self.now);
        let may_get_memory = !state.is_full
            || state.in_flight > 0
            || self.sending.has_grants()
            || (!self.sending.is_idle() && self.now - since < MAX_WAIT_FOR_MEMORY);
        if !error.is_out_of_memory() || !may_get_memory {
            let key = parcel.key;
            self.fail(key, error);
        }
        self.allocate_for_offers();
    }

    /// Tries the offers that found no memory again.
    pub(super) fn on_memory_freed(&mut self) {
        self.receiving.times_freed += 1;
        self.receiving.full_since = None;
        self.retry_allocations();
    }

    pub(super) fn retry_allocations(&mut self) {
        self.receiving.is_full = false;
        self.allocate_for_offers();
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
            self.send_to(id.0, Message::Grant { parcel: id.1, end });
        }
    }

    pub(super) fn on_received(&mut self, transfer: &Transfer) {
        let id = (transfer.from, transfer.parcel);
        let parcel = self.receiving.parcels.get_mut(&id).expect("it stays while it is posted");
        parcel.received += transfer.len;
        if parcel.slots.front().is_some_and(|(range, _)| range.end == parcel.received)
            && let Some((range, slot)) = parcel.slots.pop_front()
            && let Allocation::Allocated(ReceiveMemory {
                destination: Destination::Spilled(writer),
                ..
            }) = &parcel.allocation
        {
            let task =
                Task::DrainSlot { key: parcel.key, writer: writer.clone(), slot, len: range.len() };
            self.stage(task);
        }
        self.try_finish_receive(id);
    }

    pub(super) fn on_withdraw(
        &mut self,
        from: Rank,
        id: ParcelId,
        end: usize,
    ) -> Result<(), Violation> {
        let Some(parcel) = self.receiving.parcels.get_mut(&(from, id)) else { return Ok(()) };
        require(parcel.is_refused, "withdrew a parcel of an exchange that has not failed")?;
        let is_in_range = (parcel.posted..=parcel.granted).contains(&end);
        require(is_in_range, "withdrew a parcel at an offset that is posted or not granted")?;
        parcel.end = end;
        self.try_finish_receive((from, id));
        Ok(())
    }

    /// Refuses an exchange's parcels. Granted memory stays until its bytes arrive or are withdrawn.
    pub(super) fn refuse_all(&mut self, key: ExchangeKey) {
        let parcels = self.receiving.parcels.iter_mut().filter(|(_, parcel)| parcel.key == key);
        let refuse = |(id, parcel): (&IncomingId, &mut Incoming)| {
            parcel.is_refused = true;
            *id
        };
        let ids = Vec::from_iter(parcels.map(refuse));
        self.receiving.waiting.retain(|id| ids.binary_search(id).is_err());
        ids.into_iter().for_each(|id| self.try_finish_receive(id));
    }

    /// Ends a parcel once no more of its bytes will come.
    fn try_finish_receive(&mut self, id: IncomingId) {
        let state = &mut self.receiving;
        let is_over = |parcel: &Incoming| match parcel.is_refused {
            true => parcel.received == parcel.granted.min(parcel.end),
            false => parcel.received == parcel.len,
        };
        if !state.parcels.get(&id).is_some_and(is_over) {
            return;
        }
        let Incoming { key, len, label, allocation, slots, is_refused, .. } =
            state.parcels.remove(&id).expect("it is there");
        if !matches!(allocation, Allocation::Waiting) {
            state.in_flight -= 1;
            state.in_flight_bytes -= len;
        }
        if let Some(exchange) = self.exchanges.get_open(key) {
            exchange.peers[id.0.index()].offers_in -= 1;
        }
        state.free_slots.extend(slots.into_iter().map(|(_, slot)| slot));
        match allocation {
            Allocation::Allocated(memory) if !is_refused => {
                self.stage(Task::BuildParcel { key, id, label, memory })
            }
            allocation => self.discard(allocation),
        }
        self.grant_slots();
        self.on_memory_freed();
    }
}
