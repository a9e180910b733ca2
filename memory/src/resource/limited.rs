//! A hard limit on a resource.

use super::{MemoryResource, forward_to_upstream, padded};
use crate::{Budget, Result, Stream};

/// Charges each allocation, with its padding, to a [`Budget`] before making it.
///
/// Under a [`Pool`](super::Pool) it bounds the slabs, and above one the use of them.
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

// SAFETY: the memory is the upstream's.
unsafe impl<R: MemoryResource> MemoryResource for Limited<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        self.budget.take(padded(bytes))?;
        self.upstream.allocate(bytes, stream).inspect_err(|_| self.budget.give_back(padded(bytes)))
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        // SAFETY: the caller's promise.
        unsafe { self.upstream.deallocate(address, bytes, stream) };
        self.budget.give_back(padded(bytes));
    }

    forward_to_upstream!();
}
