//! A wrapper that counts allocations, overall and within scopes.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{MemoryResource, forward_to_upstream};
use crate::{Result, Stream};

/// Bytes asked for and allocations made.
///
/// In a [`Scope`], the current values go below zero if older allocations are freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Bytes allocated and not yet freed.
    pub current_bytes: i64,
    /// The highest that `current_bytes` has been.
    pub peak_bytes: i64,
    /// Bytes ever allocated.
    pub total_bytes: i64,
    /// Allocations not yet freed.
    pub current_count: i64,
    /// The highest that `current_count` has been.
    pub peak_count: i64,
    /// Allocations ever made.
    pub total_count: i64,
}

impl Counters {
    fn add(&mut self, bytes: i64) {
        self.current_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.current_bytes);
        self.total_bytes += bytes;
        self.current_count += 1;
        self.peak_count = self.peak_count.max(self.current_count);
        self.total_count += 1;
    }

    fn remove(&mut self, bytes: i64) {
        self.current_bytes -= bytes;
        self.current_count -= 1;
    }
}

/// Counters that several resources can update. Slot 0 has the overall ones, and each open [`Scope`]
/// has another slot.
#[derive(Clone, Debug)]
pub(crate) struct SharedCounters(Arc<Mutex<Vec<Option<Counters>>>>);

impl SharedCounters {
    pub(crate) fn new() -> Self {
        SharedCounters(Arc::new(Mutex::new(vec![Some(Counters::default())])))
    }

    pub(crate) fn add(&self, bytes: usize) {
        self.0.lock().iter_mut().flatten().for_each(|counters| counters.add(bytes as i64));
    }

    pub(crate) fn remove(&self, bytes: usize) {
        self.0.lock().iter_mut().flatten().for_each(|counters| counters.remove(bytes as i64));
    }

    pub(crate) fn overall(&self) -> Counters {
        self.0.lock()[0].unwrap_or_default()
    }

    pub(crate) fn scope(&self) -> Scope {
        let mut slots = self.0.lock();
        let slot = slots.iter().position(Option::is_none).unwrap_or_else(|| {
            slots.push(None);
            slots.len() - 1
        });
        slots[slot] = Some(Counters::default());
        Scope { counters: self.clone(), slot }
    }
}

/// Counts from zero what all threads allocate while it lives. Scopes may nest and overlap.
#[derive(Debug)]
pub struct Scope {
    counters: SharedCounters,
    slot: usize,
}

impl Scope {
    /// What has happened since the scope began.
    pub fn counters(&self) -> Counters {
        self.counters.0.lock()[self.slot].unwrap_or_default()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.counters.0.lock()[self.slot] = None;
    }
}

/// Counts the allocations and frees that it forwards to the upstream resource.
///
/// ```
/// use std::sync::Arc;
/// use gpushuffle_memory::resource::{Pageable, Statistics};
/// use gpushuffle_memory::{Buffer, Stream};
///
/// let resource = Arc::new(Statistics::new(Pageable::new()));
/// let _earlier = Buffer::new(resource.clone(), 5000, &Stream::host())?;
/// let scope = resource.scope();
/// drop(Buffer::new(resource.clone(), 300, &Stream::host())?);
/// assert_eq!(scope.counters().peak_bytes, 300);
/// assert_eq!(resource.counters().peak_bytes, 5300);
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
#[derive(Debug)]
pub struct Statistics<R> {
    upstream: R,
    counters: SharedCounters,
}

impl<R: MemoryResource> Statistics<R> {
    /// Wraps `upstream`.
    pub fn new(upstream: R) -> Self {
        Self::with_counters(upstream, SharedCounters::new())
    }

    pub(crate) fn with_counters(upstream: R, counters: SharedCounters) -> Self {
        Statistics { upstream, counters }
    }

    /// What has happened since the wrapper was made.
    pub fn counters(&self) -> Counters {
        self.counters.overall()
    }

    /// Begins a scope, which ends when it is dropped.
    pub fn scope(&self) -> Scope {
        self.counters.scope()
    }
}

// SAFETY: every allocation is one of `upstream`, unchanged, so it has the required alignment, size
// and kind, and overlaps no other.
unsafe impl<R: MemoryResource> MemoryResource for Statistics<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        self.upstream.allocate(bytes, stream).inspect(|_| self.counters.add(bytes))
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        self.counters.remove(bytes);
        // SAFETY: `allocate` got this address and size from `upstream`. The caller ensures that it
        // is live, and that its uses are ordered before this point of `stream`.
        unsafe { self.upstream.deallocate(address, bytes, stream) }
    }

    forward_to_upstream!();
}
