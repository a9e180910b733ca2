//! A wrapper that finds allocations which were never freed.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{MemoryResource, forward_to_upstream};
use crate::{Result, Stream};

/// Remembers every live allocation, and where it was made if `RUST_BACKTRACE=1`.
#[derive(Debug)]
pub struct LeakTracker<R> {
    upstream: R,
    live: Mutex<BTreeMap<usize, LiveAllocation>>,
}

/// An allocation that has not been freed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveAllocation {
    /// Its address.
    pub address: usize,
    /// The bytes asked for.
    pub bytes: usize,
    /// The call that made it.
    pub backtrace: Arc<Backtrace>,
}

impl<R: MemoryResource> LeakTracker<R> {
    /// Wraps `upstream`.
    pub fn new(upstream: R) -> Self {
        LeakTracker { upstream, live: Mutex::default() }
    }

    /// The live allocations, by address.
    pub fn live(&self) -> Vec<LiveAllocation> {
        self.live.lock().values().cloned().collect()
    }
}

// SAFETY: every allocation is one of `upstream`, unchanged, so it has the required alignment, size
// and kind, and overlaps no other.
unsafe impl<R: MemoryResource> MemoryResource for LeakTracker<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        let address = self.upstream.allocate(bytes, stream)?;
        let backtrace = Arc::new(Backtrace::capture());
        self.live.lock().insert(address, LiveAllocation { address, bytes, backtrace });
        Ok(address)
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        self.live.lock().remove(&address);
        // SAFETY: `allocate` got this address and size from `upstream`. The caller ensures that it
        // is live, and that its uses are ordered before this point of `stream`.
        unsafe { self.upstream.deallocate(address, bytes, stream) }
    }

    forward_to_upstream!();
}
