//! Sources of memory, and wrappers that add pooling, limits and diagnostics to any of them.
//!
//! ```
//! use std::sync::Arc;
//! use gpushuffle_memory::resource::{Limited, Pageable, Pool, Statistics};
//! use gpushuffle_memory::{Budget, Buffer, Stream, Tier};
//!
//! let limited = Limited::new(Pageable::new(), Budget::new(Tier::Host, Some(64 << 20)));
//! let resource = Arc::new(Statistics::new(Pool::new(limited)));
//! let buffer = Buffer::new(resource.clone(), 1 << 20, &Stream::host())?;
//! assert_eq!(resource.counters().current_bytes, 1 << 20);
//! assert!(Buffer::new(resource.clone(), 64 << 20, &Stream::host()).is_err());
//! # Ok::<(), gpushuffle_memory::Error>(())
//! ```

mod cuda;
mod cuda_async;
mod leaks;
mod limited;
mod logged;
mod on_failure;
mod pageable;
mod pool;
mod statistics;

use std::sync::Arc;

pub use cuda::{Cuda, Managed, Pinned};
pub use cuda_async::CudaAsync;
pub use leaks::{LeakTracker, LiveAllocation};
pub use limited::Limited;
pub use logged::Logged;
pub use on_failure::OnFailure;
pub use pageable::Pageable;
pub use pool::{Pool, PoolBuilder};
pub(crate) use statistics::SharedCounters;
pub use statistics::{Counters, Scope, Statistics};

use crate::{ALIGNMENT, Error, Result, Stream, Tier};

/// The kind of a resource's memory, which decides whether the host and the GPU can access it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// A GPU's own memory.
    Device,
    /// Memory that the driver migrates between the host and a GPU.
    Managed,
    /// Page-locked host memory, which a GPU copies at full speed.
    Pinned,
    /// Ordinary host memory.
    Pageable,
}

impl MemoryKind {
    /// The tier that this memory belongs to.
    pub fn tier(self) -> Tier {
        match self {
            MemoryKind::Device | MemoryKind::Managed => Tier::Device,
            MemoryKind::Pinned | MemoryKind::Pageable => Tier::Host,
        }
    }

    pub(crate) fn out_of_memory(self, requested: usize) -> Error {
        Error::OutOfMemory { tier: self.tier(), requested, limit: None }
    }
}

/// Allocates and frees memory in the order of a stream.
///
/// Most callers want a [`Buffer`](crate::Buffer), which frees itself.
///
/// # Safety
/// An allocation must be aligned to [`ALIGNMENT`], have its size rounded up to that, be of the
/// stated kind, be readable whatever it holds, and overlap no other that work on `stream` could
/// still see in use.
pub unsafe trait MemoryResource: Send + Sync {
    /// Allocates `bytes` bytes that later work on `stream` may use, and returns their address.
    ///
    /// Callers do not round `bytes`, and zero counts as one. If there is no room, return
    /// [`Error::OutOfMemory`], which makes a context spill and try again.
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize>;

    /// Frees an allocation once the work now on `stream` is done. It need not be the stream that
    /// allocated it.
    ///
    /// # Safety
    /// `address` and `bytes` must be those of a live allocation from this resource, and every use
    /// of it must be done or ordered before this point of `stream`.
    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream);

    /// The kind of memory that this resource allocates.
    fn kind(&self) -> MemoryKind;

    /// Gives back to the driver or the system what is cached and not in use.
    fn release_unused(&self) {}
}

// SAFETY: every allocation is `R`'s, unchanged, so it has the alignment, size and kind that `R`
// ensures.
unsafe impl<R: MemoryResource + ?Sized> MemoryResource for Arc<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        (**self).allocate(bytes, stream)
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        // SAFETY: every allocation of the `Arc` is one of `R`, and the caller passes a live one
        // whose uses are ordered before this point of `stream`.
        unsafe { (**self).deallocate(address, bytes, stream) }
    }

    fn kind(&self) -> MemoryKind {
        (**self).kind()
    }

    fn release_unused(&self) {
        (**self).release_unused();
    }
}

/// Rounds a request up to [`ALIGNMENT`]. One that would overflow becomes 2^63, which always fails.
pub(crate) fn padded(bytes: usize) -> usize {
    bytes.clamp(1, isize::MAX as usize).next_multiple_of(ALIGNMENT)
}

/// The methods of [`MemoryResource`] that a wrapper leaves to its `upstream` field.
macro_rules! forward_to_upstream {
    () => {
        fn kind(&self) -> $crate::resource::MemoryKind {
            self.upstream.kind()
        }

        fn release_unused(&self) {
            self.upstream.release_unused();
        }
    };
}
use forward_to_upstream;
