//! Making room: which buffer goes where, and the copies that move it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::registry::{Entry, Placement};
use crate::context::Core;
use crate::internal::HumanBytes;
use crate::{Buffer, Error, Result, Stream, Tier};

/// Spills in the background keep each tier below this share of its limit.
const HIGH_WATER: f64 = 7.0 / 8.0;
/// Spilled data prefers the disk above this share of the host, which readers and results need.
const HOST_SHARE_FOR_SPILLS: f64 = 3.0 / 4.0;

impl Core {
    /// Repeats `attempt` while it runs out of memory and spilling can make some.
    pub(crate) fn making_room<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let mut _alone;
        loop {
            let moves = self.registry.moves.load(Acquire);
            let (tier, error) = match attempt() {
                Err(Error::OutOfMemory { tier, requested, limit })
                    if limit.is_none_or(|limit| requested <= limit) =>
                {
                    (tier, Error::OutOfMemory { tier, requested, limit })
                }
                outcome => return outcome,
            };
            let moving = self.registry.moving.lock();
            let others_made_room = self.registry.moves.load(Acquire) != moves;
            let has_room = if others_made_room { Ok(true) } else { self.evict_one(tier) };
            let error = match has_room {
                Ok(true) => continue,
                Ok(false) => error,
                Err(below) if below.is_out_of_memory() => below,
                Err(other) => return Err(other),
            };
            drop(moving);
            // The second time round, this thread is inside already.
            _alone = Some(self.registry.readers.enter_alone().ok_or(error)?);
        }
    }

    /// Spills one buffer out of a tier that is nearly full, and says whether it did.
    pub(super) fn relieve_pressure(&self) -> bool {
        let moving = self.registry.moving.lock();
        // Whoever runs out of room tries again, and reports the error if it is still there.
        let spilled = self.crowded_tier().is_some_and(|tier| self.evict_one(tier).unwrap_or(false));
        parking_lot::MutexGuard::unlock_fair(moving);
        spilled
    }

    pub(super) fn crowded_tier(&self) -> Option<Tier> {
        [Tier::Device, Tier::Host].into_iter().find(|&tier| !self.has_room(tier, 0, HIGH_WATER))
    }

    fn has_room(&self, tier: Tier, bytes: usize, share: f64) -> bool {
        let limit = self.account(tier).budget.limit();
        limit.is_none_or(|limit| {
            self.resources.in_use(tier) + bytes <= (limit as f64 * share) as usize
        })
    }

    /// Says whether there was a buffer to spill. The caller holds `registry.moving`.
    fn evict_one(&self, tier: Tier) -> Result<bool> {
        let shares_the_host = tier == Tier::Host && self.device.is_cpu();
        let (mut len, mut outcome) = (usize::MAX, Ok(false));
        // The tiers below may have room for a smaller buffer.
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
        // Held until the old place is free, which makes an owner who drops it now wait for that.
        let new = new.map(Arc::new).inspect(|new| self.registry.place(entry, Some(new.clone())));
        drop(old);
        let outcome = new.map(drop);
        if outcome.is_ok() || entry.tier().is_none() {
            self.registry.moves.fetch_add(1, Release);
            return Ok(());
        }
        outcome
    }

    fn copy_off_device(&self, old: &Placement, buffer: &Buffer) -> Result<Placement> {
        if let Some(pinned) = self.copy_to_pinned_pool(buffer)? {
            return Ok(pinned);
        }
        let to_host = || Buffer::new(self.resources.host.clone(), buffer.len(), &Stream::host());
        if self.has_room(Tier::Host, buffer.len(), HOST_SHARE_FOR_SPILLS)
            && let Ok(room) = to_host()
        {
            return self.copy_to_host(buffer, room);
        }
        self.copy_to_disk(old)
            .or_else(|error| self.copy_to_host(buffer, to_host().map_err(|_| error)?))
    }

    pub(super) fn copy_to_pinned_pool(&self, buffer: &Buffer) -> Result<Option<Placement>> {
        let Some(pool) = &self.resources.pinned_pool else { return Ok(None) };
        let Ok(mut room) = Buffer::new(pool.clone(), buffer.len(), &self.spill_stream) else {
            return Ok(None);
        };
        self.spill_stream.wait_for(buffer.stream())?;
        // SAFETY: the copy is done before either buffer can be freed.
        unsafe { self.spill_stream.copy(room.address(), buffer.address(), buffer.len())? };
        self.spill_stream.synchronize()?;
        room.move_to(&self.stream)?;
        Ok(Some(Placement::Pinned(room)))
    }

    pub(super) fn copy_to_host(&self, buffer: &Buffer, mut room: Buffer) -> Result<Placement> {
        self.spill_stream.wait_for(buffer.stream())?;
        let whole = buffer.address()..buffer.address() + buffer.len();
        // SAFETY: the buffer is borrowed, and nothing writes a spillable one.
        unsafe { self.download(&self.spill_stream, &[(0, whole)], &mut room)? };
        Ok(Placement::Host(room))
    }

    pub(super) fn copy_to_disk(&self, old: &Placement) -> Result<Placement> {
        let (Placement::Device(buffer) | Placement::Pinned(buffer) | Placement::Host(buffer)) = old
        else {
            unreachable!("only what is in memory is spilled");
        };
        let (from, len) = (buffer.address(), buffer.len());
        let extent = self.disk.allocate(len)?;
        // Threads that write to one file only take turns, so they are used just for staging.
        if old.tier() == Tier::Device && *buffer.stream() != Stream::host() {
            self.spill_stream.wait_for(buffer.stream())?;
            let drain = |offset, bytes: &[u8]| extent.write(offset, bytes);
            // SAFETY: the placement is held, and nothing writes a spillable buffer.
            unsafe { self.staging.download(&self.workers, &self.spill_stream, from, len, &drain)? };
        } else {
            // SAFETY: as above, and what is placed in host memory is complete.
            extent.write(0, unsafe { std::slice::from_raw_parts(from as *const u8, len) })?;
        }
        Ok(Placement::Disk(extent))
    }
}
