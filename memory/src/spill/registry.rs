//! Tracks the tier of each of a context's spillable buffers, and picks the next one to spill.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::disk::DiskAllocation;
use crate::advisory_lock::AdvisoryLock;
use crate::{Buffer, Result, Tier};

/// The memory or disk space that holds a buffer's bytes. Holding an `Arc` of it keeps it allocated,
/// and keeps [`Registry::victim`] from picking it.
pub(super) enum Placement {
    Device(Buffer),
    /// In the pinned pool, on the context's stream, from where the device copies it directly.
    Pinned(Buffer),
    Host(Buffer),
    Disk(DiskAllocation),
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
    fn reclaimable_tier(&self) -> Option<Tier> {
        matches!(self, Placement::Device(_) | Placement::Host(_)).then(|| self.tier())
    }

    pub(super) fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        match self {
            Placement::Device(buffer) | Placement::Host(buffer) => buffer.read(offset, out),
            Placement::Pinned(buffer) => {
                let from = buffer.address_of(offset..offset + out.len())?;
                // SAFETY: `address_of` checked the range, which is host memory apart from `out`.
                // The spill into it finished before this placement was made, and nothing writes it
                // again.
                unsafe { crate::Stream::host().copy(out.as_mut_ptr() as usize, from, out.len()) }
            }
            Placement::Disk(allocation) => allocation.read(offset, out),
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
    pub(super) fn placement(&self) -> Option<Arc<Placement>> {
        self.placement.lock().clone()
    }

    pub(super) fn tier(&self) -> Option<Tier> {
        self.placement.lock().as_ref().map(|placement| placement.tier())
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    /// Held during each spill, so that a thread that is out of memory can wait for the one under
    /// way.
    pub(super) spill_lock: Mutex<()>,
    /// Held shared while spillable buffers are read, which keeps them from being spilled. Reading
    /// one partition can hold every buffer, so a thread that finds none to spill waits on this
    /// lock.
    pub(super) readers: Arc<AdvisoryLock>,
    /// How many spills have finished.
    pub(super) spills_done: AtomicU64,
    /// The entries whose spill would free memory, oldest first in each tier.
    candidates: Mutex<BTreeMap<(Tier, u64), Arc<Entry>>>,
    next_id: AtomicU64,
    spilled_into: [AtomicUsize; 3],
}

impl Registry {
    pub(crate) fn spilled_into(&self, tier: Tier) -> usize {
        self.spilled_into[tier as usize].load(Relaxed)
    }

    pub(super) fn add(&self, len: usize, placement: Placement) -> Arc<Entry> {
        let (id, reclaimable) = (self.next_id.fetch_add(1, Relaxed), placement.reclaimable_tier());
        let entry = Arc::new(Entry { id, len, placement: Mutex::new(Some(Arc::new(placement))) });
        self.candidates.lock().extend(reclaimable.map(|tier| ((tier, id), entry.clone())));
        entry
    }

    /// Replaces an entry's placement. `None` removes the entry for good, and later calls do
    /// nothing.
    pub(super) fn set_placement(&self, entry: &Arc<Entry>, new: Option<Arc<Placement>>) {
        let mut candidates = self.candidates.lock();
        let mut placement = entry.placement.lock();
        let Some(old) = placement.take() else { return };
        old.reclaimable_tier().map(|tier| candidates.remove(&(tier, entry.id)));
        if let Some(new) = new {
            candidates.extend(new.reclaimable_tier().map(|tier| ((tier, entry.id), entry.clone())));
            if new.tier() > old.tier() {
                self.spilled_into[new.tier() as usize].fetch_add(entry.len, Relaxed);
            }
            *placement = Some(new);
        }
        // Freeing the old placement may block, so the locks are released first.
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
