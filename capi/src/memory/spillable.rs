//! Buffers that move between the device, the host and the disk.

use std::ffi::c_void;
use std::sync::Arc;

use gpushuffle::memory::Spillable;

use super::buffer::{gsh_buffer, range};
use super::context::gsh_context;
use super::{TIERS, gsh_tier};
use crate::boundary::{self, Handle, Poisonable, bytes_mut, call_on, call_on_into, free, handle};
use crate::error::{gsh_error, gsh_status};

/// An immutable buffer, which its context moves to a slower tier when it needs room. Thread-safe.
pub struct gsh_spillable(Poisonable<Arc<Spillable>>);
handle!(gsh_spillable, Arc<Spillable>, "spillable");

/// Makes a spillable of a buffer from `gsh_context_allocate`. This consumes the buffer.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_new(
    context: Option<&gsh_context>,
    buffer: Option<&gsh_buffer>,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let buffer = gsh_buffer::get(buffer)?;
        // The context would refuse it too, but only once the caller had lost it.
        if buffer.lock()?.stream() != context.stream() {
            return Err(gsh_error::invalid("the buffer is not on the context's stream"));
        }
        Ok(gsh_spillable::new(context.spillable(buffer.take()?)?.into()))
    })
}

/// Copies host bytes to a new spillable, which starts in host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_spillable_new_on_host(
    context: Option<&gsh_context>,
    bytes: *const c_void,
    len: usize,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        // SAFETY: the header requires `bytes` to point to `len` bytes during the call.
        let bytes = unsafe { boundary::bytes(bytes, len, "bytes")? };
        Ok(gsh_spillable::new(context.spillable_on_host(bytes)?.into()))
    })
}

/// The length in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_len(
    spillable: Option<&gsh_spillable>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(spillable, out, error, |spillable| Ok(spillable.len()))
}

/// Where the bytes are now.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_tier(
    spillable: Option<&gsh_spillable>,
    out: Option<&mut gsh_tier>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(spillable, out, error, |spillable| TIERS.constant_of(spillable.tier()))
}

/// Moves the bytes to `tier`, unless they are already in that tier or a slower one.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_spill(
    spillable: Option<&gsh_spillable>,
    tier: gsh_tier,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(spillable, error, |spillable| Ok(spillable.spill(TIERS.value_of(tier)?)?))
}

/// Moves the bytes back to the device, from where they may be spilled again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_unspill(
    spillable: Option<&gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(spillable, error, |spillable| Ok(spillable.unspill()?))
}

/// Copies `len` bytes from `offset` to the host, from wherever they are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_spillable_read(
    spillable: Option<&gsh_spillable>,
    offset: usize,
    len: usize,
    out: *mut c_void,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(spillable, error, |spillable| {
        // SAFETY: the header requires `out` to have room for `len` bytes during the call.
        Ok(spillable.read(offset, unsafe { bytes_mut(out, len)? })?)
    })
}

/// Enqueues copying `len` bytes from `offset` to the start of a buffer from `gsh_context_allocate`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_copy_to(
    spillable: Option<&gsh_spillable>,
    offset: usize,
    len: usize,
    target: Option<&gsh_buffer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(spillable, error, |spillable| {
        Ok(spillable.copy_to(range(offset, len), &mut *gsh_buffer::get(target)?.lock()?)?)
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_free(spillable: Option<Box<gsh_spillable>>) {
    free(spillable);
}
