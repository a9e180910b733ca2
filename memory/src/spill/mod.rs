//! Buffers that move between the device, the host and the disk.

mod background;
mod checksums;
mod disk;
mod evict;
mod fetch;
mod registry;
mod storage;
mod writer;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

pub(crate) use background::BackgroundSpiller;
pub(crate) use disk::{BLOCK, Disk};
pub use fetch::{Fetched, Resident};
pub(crate) use registry::Registry;
use registry::{Entry, Placement};
pub use storage::SpillStorage;
pub use writer::SpillWriter;

use crate::buffer::check_bounds;
use crate::{Buffer, Context, Result, Tier};

/// Bytes that no longer change, and that their context moves to a slower tier when it needs room.
///
/// ```
/// use gpushuffle_memory::{Context, Device, Tier};
///
/// let context = Context::new(Device::cpu())?;
/// let buffer = context.spillable(context.upload(5, &[(0, b"hello")])?)?;
/// buffer.spill(Tier::Disk)?;
/// let mut middle = [0; 3];
/// buffer.read(1, &mut middle)?;
/// assert_eq!(&middle, b"ell");
/// buffer.unspill()?;
/// assert_eq!(buffer.tier(), Tier::Device);
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
pub struct Spillable {
    context: Context,
    entry: Arc<Entry>,
}

impl Context {
    /// Lets the context spill a buffer from [`Context::allocate`].
    pub fn spillable(&self, buffer: Buffer) -> Result<Spillable> {
        self.check_on_stream(&buffer)?;
        Ok(self.register(buffer.len(), Placement::Device(buffer)))
    }

    /// A copy of `bytes` that starts out in host memory.
    pub fn spillable_on_host(&self, bytes: &[u8]) -> Result<Spillable> {
        let mut buffer = self.allocate_host(bytes.len())?;
        buffer.write(0, bytes)?;
        Ok(self.register(bytes.len(), Placement::Host(buffer)))
    }

    fn register(&self, len: usize, placement: Placement) -> Spillable {
        let entry = self.inner.registry.add(len, placement);
        if self.inner.spills_ahead && self.inner.tier_over_high_water().is_some() {
            self.background.wake(&self.inner);
        }
        Spillable { context: self.clone(), entry }
    }
}

impl Spillable {
    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.entry.len
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The context that spills it.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Where the bytes are now.
    pub fn tier(&self) -> Tier {
        self.entry.tier().expect("a live buffer has a placement")
    }

    /// Moves the bytes down to `tier`, unless they are there or lower already.
    pub fn spill(&self, tier: Tier) -> Result<()> {
        let inner = &self.context.inner;
        let mut target = None;
        loop {
            let spilling = inner.registry.spill_lock.lock();
            let new = match &*self.placement() {
                old if old.tier() >= tier => return Ok(()),
                Placement::Device(buffer) if tier == Tier::Host => match target.take() {
                    Some(target) => Some(inner.copy_to_host(buffer, target)?),
                    None => inner.copy_to_pinned_pool(buffer)?,
                },
                old => Some(inner.copy_to_disk(old)?),
            };
            if new.is_some() {
                inner.registry.set_placement(&self.entry, new.map(Arc::new));
                inner.registry.spills_done.fetch_add(1, Release);
                return Ok(());
            }
            // Allocating may spill others, which needs the lock.
            drop(spilling);
            target = Some(self.context.allocate_host(self.len())?);
        }
    }

    /// Moves the bytes back to the device, from where they may be spilled again.
    pub fn unspill(&self) -> Result<()> {
        if self.tier() != Tier::Device {
            let (buffer, ..) = self.context.restore([(self, 0..self.len())].iter())?;
            let placement = Arc::new(Placement::Device(buffer));
            self.context.inner.registry.set_placement(&self.entry, Some(placement));
        }
        Ok(())
    }

    /// Enqueues copying a range to the start of a buffer from [`Context::allocate`].
    pub fn copy_to(&self, range: Range<usize>, target: &mut Buffer) -> Result<()> {
        check_bounds(&range, self.len())?;
        check_bounds(&(0..range.len()), target.len())?;
        self.context.check_on_stream(target)?;
        self.context.restore_into(target, [(self, range)].iter(), &[0]).map(drop)
    }

    /// Copies the bytes from `offset` on into `out`, from wherever they are.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        check_bounds(&(offset..offset.saturating_add(out.len())), self.len())?;
        let _read_guard = self.context.inner.registry.readers.lock_shared();
        self.placement().read(offset, out)
    }

    /// The bytes' current memory. It is neither freed nor chosen for spilling while this is held.
    fn placement(&self) -> Arc<Placement> {
        self.entry.placement().expect("a live buffer has a placement")
    }
}

impl Drop for Spillable {
    fn drop(&mut self) {
        let registry = &self.context.inner.registry;
        let placement = self.placement();
        registry.set_placement(&self.entry, None);
        // If a spill still holds the memory, wait for it, so that the memory is free on return.
        if Arc::into_inner(placement).is_none() {
            drop(registry.spill_lock.lock());
        }
    }
}

impl fmt::Debug for Spillable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spillable({} bytes in the {} tier)", self.len(), self.tier())
    }
}
