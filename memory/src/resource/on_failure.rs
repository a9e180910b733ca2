//! A wrapper that lets a callback free memory before an allocation fails.

use super::{MemoryResource, forward_to_upstream};
use crate::{Result, Stream};

/// Calls back when the upstream is out of memory, and tries again while the callback says `true`.
///
/// The callback gets the bytes asked for. It may free memory of this resource and of those beneath
/// it. It must not call a pool or a context that is on top of this resource, which may hold a lock.
pub struct OnFailure<R, F> {
    upstream: R,
    callback: F,
}

impl<R: MemoryResource, F: Fn(usize) -> bool + Send + Sync> OnFailure<R, F> {
    /// Wraps `upstream`.
    pub fn new(upstream: R, callback: F) -> Self {
        OnFailure { upstream, callback }
    }
}

// SAFETY: every allocation is one of `upstream`, unchanged, so it has the required alignment, size
// and kind, and overlaps no other.
unsafe impl<R: MemoryResource, F: Fn(usize) -> bool + Send + Sync> MemoryResource
    for OnFailure<R, F>
{
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        loop {
            match self.upstream.allocate(bytes, stream) {
                Err(error) if error.is_out_of_memory() && (self.callback)(bytes) => {}
                outcome => return outcome,
            }
        }
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        // SAFETY: `allocate` got this address and size from `upstream`. The caller ensures that it
        // is live, and that its uses are ordered before this point of `stream`.
        unsafe { self.upstream.deallocate(address, bytes, stream) }
    }

    forward_to_upstream!();
}

impl<R, F> std::fmt::Debug for OnFailure<R, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OnFailure").finish_non_exhaustive()
    }
}
