//! A wrapper that puts a hard limit on a resource.

use super::{MemoryResource, forward_to_upstream, padded};
use crate::{Budget, Result, Stream};

/// Charges each allocation, with its padding, to a [`Budget`] before making it.
///
/// As the upstream of a [`Pool`](super::Pool) it limits the pool's slabs. Around a pool it limits
/// the bytes allocated from them.
#[derive(Debug)]
pub struct Limited<R> {
    upstream: R,
    budget: Budget,
}

impl<R: MemoryResource> Limited<R> {
    /// Limits `upstream` by `budget`, which others may share.
    pub fn new(upstream: R, budget: Budget) -> Self {
        Limited { upstream, budget }
    }
}

// SAFETY: every allocation is one of `upstream`, unchanged, so it has the required alignment, size
// and kind, and overlaps no other.
unsafe impl<R: MemoryResource> MemoryResource for Limited<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        self.budget.charge(padded(bytes))?;
        self.upstream.allocate(bytes, stream).inspect_err(|_| self.budget.release(padded(bytes)))
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        // SAFETY: `allocate` got this address and size from `upstream`. The caller ensures that it
        // is live, and that its uses are ordered before this point of `stream`.
        unsafe { self.upstream.deallocate(address, bytes, stream) };
        self.budget.release(padded(bytes));
    }

    forward_to_upstream!();
}
