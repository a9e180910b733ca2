//! A resource for ordinary, pageable host memory.

use std::ptr;

use super::{MemoryKind, MemoryResource, padded};
use crate::{Result, Stream};

/// Host memory mapped straight from the system, so that freeing it lowers the resident size.
///
/// It asks for huge pages, which make first writes several times faster. Freeing waits for the
/// stream.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Pageable;

impl Pageable {
    /// Creates the resource, which has no state.
    pub fn new() -> Self {
        Pageable
    }
}

// SAFETY: each allocation is a separate, page-aligned mapping of the padded size, usable at once.
unsafe impl MemoryResource for Pageable {
    fn allocate(&self, bytes: usize, _: &Stream) -> Result<usize> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), padded(bytes), access, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(self.kind().out_of_memory(bytes));
        }
        // SAFETY: the range is the mapping just made, and this advice does not change its contents.
        unsafe { libc::madvise(mapping, padded(bytes), libc::MADV_HUGEPAGE) };
        Ok(mapping as usize)
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        _ = stream.synchronize();
        // SAFETY: the caller passes a live mapping from `allocate` with its size, and its uses were
        // all ordered before the wait above.
        unsafe { libc::munmap(address as *mut _, padded(bytes)) };
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }
}
