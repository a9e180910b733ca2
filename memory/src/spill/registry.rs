//! A context's spillable buffers, and where each one is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::disk::Extent;
use crate::gate::Gate;
use crate::{Buffer, Result, Tier};

/// One copy of a buffer's bytes. Whoever holds it keeps it where it is.
pub(super) enum Placement {
    Device(Buffer),
    /// In the pinned pool, on the context's stream, from where the device copies it directly.
    Pinned(Buffer),
    Host(Buffer),
    Disk(Extent),
}

impl Placement {
    pub(super) fn tier(&self) -> Tier {
        match self {
            Placement::Device(_) => Tier::Device,
            Placement::Pinned(_) | Placement::Host(_) => Tier::Host,
            Placement::Disk(_) => Tier::Disk,
        }
    }

    /// The tier that would gain room if this were spilled. The pinned pool never shrinks.
    fn occupies(&self) -> Option<Tier> {
        matches!(self, Placement::Device(_) | Placement::Host(_)).then(|| self.tier())
    }

    pub(super) fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match self {
            Placement::Device(buffer) | Placement::Host(buffer) => buffer.read(offset, out),
            Placement::Pinned(buffer) => {
                let from = buffer.address_of(offset..offset + out.len())?;
                // SAFETY: the spill finished before this placement was made, and nothing writes it.
                unsafe { crate::Stream::host().copy(out.as_mut_ptr() as usize, from, out.len()) }
            }
            Placement::Disk(extent) => extent.read(offset, out),
        }
    }
}

pub(super) struct Entry {
    id: u64,
    pub(super) len: usize,
    /// Empty once the owner has dropped the buffer.
    placement: Mutex<Option<Arc<Placement>>>,
}

impl Entry {
    pub(super) fn pin(&self) -> Option<Arc<Placement>> {
        self.placement.lock().clone()
    }

    pub(super) fn tier(&self) -> Option<Tier> {
        self.placement.lock().as_ref().map(|placement| placement.tier())
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    /// Held while a buffer moves, so that one who needs room can wait for the move under way.
    pub(super) moving: Mutex<()>,
    /// What is being read cannot be spilled, and one partition's parts are in every buffer.
    pub(super) readers: Arc<Gate>,
    /// How many moves have finished.
    pub(super) moves: AtomicU64,
    /// The entries that spilling would make room from, oldest first in each tier.
    candidates: Mutex<BTreeMap<(Tier, u64), Arc<Entry>>>,
    next_id: AtomicU64,
    spilled_into: [AtomicUsize; 3],
}

impl Registry {
    pub(crate) fn spilled_into(&self, tier: Tier) -> usize {
        self.spilled_into[tier as usize].load(Relaxed)
    }

    pub(super) fn add(&self, len: usize, placement: Placement) -> Arc<Entry> {
        let (id, occupies) = (self.next_id.fetch_add(1, Relaxed), placement.occupies());
        let entry = Arc::new(Entry { id, len, placement: Mutex::new(Some(Arc::new(placement))) });
        self.candidates.lock().extend(occupies.map(|tier| ((tier, id), entry.clone())));
        entry
    }

    /// Moves an entry, or with `None` forgets it. An entry that was forgotten stays so.
    pub(super) fn place(&self, entry: &Arc<Entry>, new: Option<Arc<Placement>>) {
        let mut candidates = self.candidates.lock();
        let mut placement = entry.placement.lock();
        let Some(old) = placement.take() else { return };
        old.occupies().map(|tier| candidates.remove(&(tier, entry.id)));
        if let Some(new) = new {
            candidates.extend(new.occupies().map(|tier| ((tier, entry.id), entry.clone())));
            if new.tier() > old.tier() {
                self.spilled_into[new.tier() as usize].fetch_add(entry.len, Relaxed);
            }
            *placement = Some(new);
        }
        // Freeing the old place may block, so the locks go first.
        drop((candidates, placement));
    }

    /// The oldest entry in `tier` that is shorter than `len` and that nobody is reading.
    pub(super) fn victim(&self, tier: Tier, len: usize) -> Option<(Arc<Entry>, Arc<Placement>)> {
        self.candidates.lock().range((tier, 0)..=(tier, u64::MAX)).find_map(|(_, entry)| {
            let placement = entry.placement.lock();
            let unread = placement
                .as_ref()
                .filter(|placement| entry.len < len && Arc::strong_count(placement) == 1)?;
            Some((entry.clone(), unread.clone()))
        })
    }
}
