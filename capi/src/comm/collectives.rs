//! Barrier, broadcast and all-gather of host bytes.

use std::ffi::c_void;

use gpushuffle::Rank;

use super::communicator::gsh_communicator;
use crate::boundary::{self, call_on, call_on_into, slice_mut};
use crate::bytes::gsh_bytes;
use crate::error::{gsh_error, gsh_status};

/// Waits until every rank has called this. All ranks must make their barriers, broadcasts and
/// all-gathers in the same order.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_communicator_barrier(
    communicator: Option<&gsh_communicator>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(communicator, error, |communicator| Ok(communicator.barrier()?))
}

/// Gives every rank the bytes that `root` passed. The bytes that other ranks pass are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_communicator_broadcast(
    communicator: Option<&gsh_communicator>,
    root: u32,
    bytes: *const c_void,
    len: usize,
    out: Option<&mut *mut gsh_bytes>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        // SAFETY: the header requires `bytes` to point to `len` bytes during the call.
        let bytes = unsafe { boundary::bytes(bytes, len, "bytes")? };
        Ok(gsh_bytes::new(communicator.broadcast(Rank(root), bytes)?))
    })
}

/// Gives every rank the bytes that each rank passed, in rank order. `size` must be the number of
/// ranks, and `out` must have room for that many handles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_communicator_all_gather(
    communicator: Option<&gsh_communicator>,
    bytes: *const c_void,
    len: usize,
    size: usize,
    out: *mut *mut gsh_bytes,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(communicator, error, |communicator| {
        if size != communicator.size() {
            let ranks = communicator.size();
            return Err(gsh_error::invalid(format!("size is {size}, and there are {ranks} ranks")));
        }
        // SAFETY: the header requires `bytes` to point to `len` bytes, and `out` to have room for
        // `size` handles, during the call.
        let (bytes, out) =
            unsafe { (boundary::bytes(bytes, len, "bytes")?, slice_mut(out, size, "out")?) };
        let all = communicator.all_gather(bytes)?;
        out.iter_mut().zip(all).for_each(|(out, bytes)| *out = gsh_bytes::new(bytes));
        Ok(())
    })
}
