//! Buffers that move between the device, the host and the disk.

mod background;
mod checksums;
mod disk;
mod evict;
mod fetch;
mod filling;
mod registry;
mod storage;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

pub(crate) use background::BackgroundSpiller;
pub(crate) use disk::{BLOCK, Disk};
pub use fetch::{Fetched, Resident};
pub use filling::SpillWriter;
pub(crate) use registry::Registry;
use registry::{Entry, Placement};
pub use storage::SpillStorage;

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
        let entry = self.core.registry.add(len, placement);
        if self.core.spills_ahead && self.core.crowded_tier().is_some() {
            self.background.wake(&self.core);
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
        self.entry.tier().expect("only its drop forgets an entry")
    }

    /// Moves the bytes down to `tier`, unless they are there or lower already.
    pub fn spill(&self, tier: Tier) -> Result<()> {
        let core = &self.context.core;
        let mut room = None;
        loop {
            let moving = core.registry.moving.lock();
            let new = match &*self.pin() {
                old if old.tier() >= tier => return Ok(()),
                Placement::Device(buffer) if tier == Tier::Host => match room.take() {
                    Some(room) => Some(core.copy_to_host(buffer, room)?),
                    None => core.copy_to_pinned_pool(buffer)?,
                },
                old => Some(core.copy_to_disk(old)?),
            };
            if new.is_some() {
                core.registry.place(&self.entry, new.map(Arc::new));
                core.registry.moves.fetch_add(1, Release);
                return Ok(());
            }
            // Allocating may spill others, which needs the lock.
            drop(moving);
            room = Some(self.context.allocate_host(self.len())?);
        }
    }

    /// Moves the bytes back to the device, from where they may be spilled again.
    pub fn unspill(&self) -> Result<()> {
        if self.tier() != Tier::Device {
            let (buffer, ..) = self.context.restore([(self, 0..self.len())].iter())?;
            self.context
                .core
                .registry
                .place(&self.entry, Some(Arc::new(Placement::Device(buffer))));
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
        let _reading = self.context.core.registry.readers.enter();
        self.pin().read(offset, out)
    }

    fn pin(&self) -> Arc<Placement> {
        self.entry.pin().expect("only its drop forgets an entry")
    }
}

impl Drop for Spillable {
    fn drop(&mut self) {
        let registry = &self.context.core.registry;
        let placement = self.pin();
        registry.place(&self.entry, None);
        // A spill of this buffer may be under way. Its memory is free once that has ended.
        if Arc::into_inner(placement).is_none() {
            drop(registry.moving.lock());
        }
    }
}

impl fmt::Debug for Spillable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spillable({} bytes in the {} tier)", self.len(), self.tier())
    }
}
