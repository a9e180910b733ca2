//! Makes arrow-rs buffers of host memory, without copying it.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_buffer::{Buffer, alloc::Allocation};

/// # Safety
/// `owner` must keep the host addresses `bytes` allocated and unchanged.
pub(crate) unsafe fn wrap(bytes: Range<usize>, owner: Arc<dyn Allocation>) -> Buffer {
    match NonNull::new(bytes.start as *mut u8).filter(|_| !bytes.is_empty()) {
        // SAFETY: `owner` keeps the bytes allocated and unchanged, and the buffer holds `owner`.
        Some(start) => unsafe { Buffer::from_custom_allocation(start, bytes.len(), owner) },
        None => Buffer::from_vec(Vec::<u128>::new()),
    }
}

/// Hands a host allocation to arrow-rs. It counts against the host limit until that drops it.
pub(crate) fn into_arrow(memory: gpushuffle_memory::Buffer) -> Buffer {
    let len = memory.as_slice().expect("it is host memory").len();
    // SAFETY: the range is exactly this host allocation, which moves into the owner, so nothing can
    // change it.
    unsafe { wrap(memory.address()..memory.address() + len, Arc::new(memory)) }
}
