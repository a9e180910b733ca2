//! Frees memory by spilling: decides when to spill and to which tier, and copies the buffer there.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::registry::{Entry, Placement};
use crate::context::ContextInner;
use crate::internal::HumanBytes;
use crate::{Buffer, Error, Result, Stream, Tier};

/// Spills in the background keep each tier below this share of its limit.
const HIGH_WATER: f64 = 7.0 / 8.0;
/// Above this share of the host limit, spills prefer the disk, to leave room for readers and
/// results.
const HOST_SHARE_FOR_SPILLS: f64 = 3.0 / 4.0;

impl ContextInner {
    /// Runs `attempt`, and each time that it runs out of memory, spills a buffer and runs it again.
    ///
    /// If no buffer can be spilled, this waits once for other threads to finish reading theirs.
    pub(crate) fn spill_and_retry<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let mut _exclusive;
        loop {
            let spills_before = self.registry.spills_done.load(Acquire);
            let (tier, error) = match attempt() {
                Err(Error::OutOfMemory { tier, requested, limit })
                    if limit.is_none_or(|limit| requested <= limit) =>
                {
                    (tier, Error::OutOfMemory { tier, requested, limit })
                }
                outcome => return outcome,
            };
            let spilling = self.registry.spill_lock.lock();
            let others_spilled = self.registry.spills_done.load(Acquire) != spills_before;
            let has_spilled = if others_spilled { Ok(true) } else { self.evict_one(tier) };
            let error = match has_spilled {
                Ok(true) => continue,
                Ok(false) => error,
                Err(lower_tier) if lower_tier.is_out_of_memory() => lower_tier,
                Err(other) => return Err(other),
            };
            drop(spilling);
            // This fails if the thread holds the lock already, so a second pass here ends the loop.
            _exclusive = Some(self.registry.readers.lock_exclusive().ok_or(error)?);
        }
    }

    /// Spills one buffer from a tier that is over [`HIGH_WATER`], and returns whether it did.
    pub(super) fn spill_if_over_high_water(&self) -> bool {
        let spilling = self.registry.spill_lock.lock();
        // An error is dropped here. An allocation that needs the spill will repeat it and report
        // it.
        let spilled =
            self.tier_over_high_water().is_some_and(|tier| self.evict_one(tier).unwrap_or(false));
        parking_lot::MutexGuard::unlock_fair(spilling);
        spilled
    }

    pub(super) fn tier_over_high_water(&self) -> Option<Tier> {
        [Tier::Device, Tier::Host].into_iter().find(|&tier| !self.fits_within(tier, 0, HIGH_WATER))
    }

    /// Whether the tier, with `bytes` more, would stay within this share of its limit.
    fn fits_within(&self, tier: Tier, bytes: usize, share: f64) -> bool {
        let limit = self.accounting(tier).budget.limit();
        limit.is_none_or(|limit| {
            self.resources.in_use(tier) + bytes <= (limit as f64 * share) as usize
        })
    }

    /// Spills one buffer from `tier`, or returns `false` if it has none to spill. The caller holds
    /// `registry.spill_lock`.
    fn evict_one(&self, tier: Tier) -> Result<bool> {
        let shares_the_host = tier == Tier::Host && self.device.is_cpu();
        let (mut len, mut outcome) = (usize::MAX, Ok(false));
        // If the lower tiers have no room for a victim, try again with a smaller one.
        loop {
            let victim = self.registry.victim(tier, len).or_else(|| {
                shares_the_host.then(|| self.registry.victim(Tier::Device, len)).flatten()
            });
            let Some((entry, old)) = victim else { return outcome };
            outcome = self.evict(tier, &entry, old).map(|()| true);
            if !outcome.as_ref().is_err_and(Error::is_out_of_memory) {
                return outcome;
            }
            len = entry.len;
        }
    }

    fn evict(&self, tier: Tier, entry: &Arc<Entry>, old: Arc<Placement>) -> Result<()> {
        let new = match &*old {
            Placement::Device(buffer) if tier == Tier::Device => self.copy_off_device(&old, buffer),
            _ => self.copy_to_disk(&old),
        };
        if let Ok(new) = &new {
            let len = HumanBytes(entry.len);
            log::debug!("spilled {len} from the {} to the {}", old.tier(), new.tier());
        }
        // Keep a reference to the new placement until the old one is freed. An owner that drops the
        // buffer now sees that reference, and so waits for this spill to end.
        let new =
            new.map(Arc::new).inspect(|new| self.registry.set_placement(entry, Some(new.clone())));
        drop(old);
        let outcome = new.map(drop);
        if outcome.is_ok() || entry.tier().is_none() {
            self.registry.spills_done.fetch_add(1, Release);
            return Ok(());
        }
        outcome
    }

    fn copy_off_device(&self, old: &Placement, buffer: &Buffer) -> Result<Placement> {
        if let Some(pinned) = self.copy_to_pinned_pool(buffer)? {
            return Ok(pinned);
        }
        let to_host = || Buffer::new(self.resources.host.clone(), buffer.len(), &Stream::host());
        if self.fits_within(Tier::Host, buffer.len(), HOST_SHARE_FOR_SPILLS)
            && let Ok(target) = to_host()
        {
            return self.copy_to_host(buffer, target);
        }
        self.copy_to_disk(old)
            .or_else(|error| self.copy_to_host(buffer, to_host().map_err(|_| error)?))
    }

    pub(super) fn copy_to_pinned_pool(&self, buffer: &Buffer) -> Result<Option<Placement>> {
        let Some(pool) = &self.resources.pinned_pool else { return Ok(None) };
        let Ok(mut target) = Buffer::new(pool.clone(), buffer.len(), &self.spill_stream) else {
            return Ok(None);
        };
        self.spill_stream.wait_for(buffer.stream())?;
        // SAFETY: `target` is a new buffer of the same length, and nothing writes a spillable
        // buffer. The copy follows the work on `buffer`, and the wait below ends it before either
        // is freed.
        unsafe { self.spill_stream.copy(target.address(), buffer.address(), buffer.len())? };
        self.spill_stream.synchronize()?;
        target.move_to(&self.stream)?;
        Ok(Some(Placement::Pinned(target)))
    }

    pub(super) fn copy_to_host(&self, buffer: &Buffer, mut target: Buffer) -> Result<Placement> {
        self.spill_stream.wait_for(buffer.stream())?;
        let whole = buffer.address()..buffer.address() + buffer.len();
        // SAFETY: the range is `buffer`, which is borrowed, and which the wait above makes ready on
        // the spill stream. Nothing writes a spillable buffer.
        unsafe { self.download(&self.spill_stream, &[(0, whole)], &mut target)? };
        Ok(Placement::Host(target))
    }

    pub(super) fn copy_to_disk(&self, old: &Placement) -> Result<Placement> {
        let (Placement::Device(buffer) | Placement::Pinned(buffer) | Placement::Host(buffer)) = old
        else {
            unreachable!("only what is in memory is spilled");
        };
        let (from, len) = (buffer.address(), buffer.len());
        let allocation = self.disk.allocate(len)?;
        // Writes to one file are serialised, so only a download from the GPU gains from several
        // threads.
        if old.tier() == Tier::Device && *buffer.stream() != Stream::host() {
            self.spill_stream.wait_for(buffer.stream())?;
            let write = |offset, bytes: &[u8]| allocation.write(offset, bytes);
            // SAFETY: the borrow of `old` keeps the range allocated, the wait above makes it ready
            // on the spill stream, and nothing writes a spillable buffer.
            unsafe { self.staging.download(&self.workers, &self.spill_stream, from, len, &write)? };
        } else {
            // SAFETY: in this branch the buffer is in host memory with no copy pending. The borrow
            // of `old` keeps it allocated, and nothing writes a spillable buffer.
            allocation.write(0, unsafe { std::slice::from_raw_parts(from as *const u8, len) })?;
        }
        Ok(Placement::Disk(allocation))
    }
}
