//! Allocations that free themselves in stream order.

use std::ffi::c_void;
use std::ops::Range;

use gpushuffle::memory::Buffer;

use super::context::gsh_context;
use super::resource::{KINDS, gsh_memory_kind, gsh_resource};
use super::stream::gsh_stream;
use crate::boundary::{
    self, Exclusive, Handle, Poisonable, bytes_mut, call_on, call_on_into, free, handle,
};
use crate::error::{gsh_error, gsh_status};

/// An allocation that belongs to one stream. Every call on it, and its free, runs in that stream's
/// order. One thread at a time may use it.
pub struct gsh_buffer(Poisonable<Exclusive<Buffer>>);
handle!(gsh_buffer, Exclusive<Buffer>, "buffer");

fn new_handle(buffer: Buffer) -> *mut gsh_buffer {
    gsh_buffer::new(Exclusive::new(buffer))
}

/// Saturates on overflow, so that the bounds check still refuses the range.
pub(super) fn range(offset: usize, len: usize) -> Range<usize> {
    offset..offset.saturating_add(len)
}

/// Allocates `len` uninitialized bytes on `stream`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_new(
    resource: Option<&gsh_resource>,
    len: usize,
    stream: Option<&gsh_stream>,
    out: Option<&mut *mut gsh_buffer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(resource, out, error, |resource| {
        Ok(new_handle(Buffer::new(resource.shared.clone(), len, gsh_stream::get(stream)?)?))
    })
}

/// Allocates device memory on the context's stream, and spills to make room if it has to.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_allocate(
    context: Option<&gsh_context>,
    len: usize,
    out: Option<&mut *mut gsh_buffer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| Ok(new_handle(context.allocate(len)?)))
}

/// Like `gsh_context_allocate`, but on another stream of the device, for the caller's own work.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_allocate_on(
    context: Option<&gsh_context>,
    len: usize,
    stream: Option<&gsh_stream>,
    out: Option<&mut *mut gsh_buffer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        Ok(new_handle(context.allocate_on(len, gsh_stream::get(stream)?)?))
    })
}

/// Allocates host memory, which can be used at once.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_allocate_host(
    context: Option<&gsh_context>,
    len: usize,
    out: Option<&mut *mut gsh_buffer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| Ok(new_handle(context.allocate_host(len)?)))
}

/// Copies host bytes to a new device buffer. `bytes` may be freed on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_context_upload(
    context: Option<&gsh_context>,
    bytes: *const c_void,
    len: usize,
    out: Option<&mut *mut gsh_buffer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        // SAFETY: the header requires `bytes` to point to `len` bytes during the call.
        let bytes = unsafe { boundary::bytes(bytes, len, "bytes")? };
        Ok(new_handle(context.upload(len, &[(0, bytes)])?))
    })
}

/// Copies part of a buffer from `gsh_context_allocate` to new host memory, and waits for the copy.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_context_download(
    context: Option<&gsh_context>,
    buffer: Option<&gsh_buffer>,
    offset: usize,
    len: usize,
    out: Option<&mut *mut gsh_buffer>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let buffer = gsh_buffer::get(buffer)?.lock()?;
        Ok(new_handle(context.download(&buffer, range(offset, len))?))
    })
}

/// The address of the first byte.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_address(
    buffer: Option<&gsh_buffer>,
    out: Option<&mut *mut c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(buffer, out, error, |buffer| Ok(buffer.lock()?.address() as *mut c_void))
}

/// The length in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_len(
    buffer: Option<&gsh_buffer>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(buffer, out, error, |buffer| Ok(buffer.lock()?.len()))
}

/// The kind of the buffer's memory.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_kind(
    buffer: Option<&gsh_buffer>,
    out: Option<&mut gsh_memory_kind>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(buffer, out, error, |buffer| KINDS.constant_of(buffer.lock()?.kind()))
}

/// A new handle on the stream that orders the buffer's use and its free.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_stream(
    buffer: Option<&gsh_buffer>,
    out: Option<&mut *mut gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(buffer, out, error, |buffer| Ok(gsh_stream::new(buffer.lock()?.stream().clone())))
}

/// Makes `stream` the buffer's stream, and makes it wait for the work on the old one.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_move_to(
    buffer: Option<&gsh_buffer>,
    stream: Option<&gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(buffer, error, |buffer| Ok(buffer.lock()?.move_to(gsh_stream::get(stream)?)?))
}

/// Enqueues setting every byte to `value`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_fill(
    buffer: Option<&gsh_buffer>,
    value: u8,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(buffer, error, |buffer| Ok(buffer.lock()?.fill(value)?))
}

/// Copies host bytes into the buffer at `offset`, and waits for the copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_buffer_write(
    buffer: Option<&gsh_buffer>,
    offset: usize,
    bytes: *const c_void,
    len: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(buffer, error, |buffer| {
        // SAFETY: the header requires `bytes` to point to `len` bytes during the call.
        Ok(buffer.lock()?.write(offset, unsafe { boundary::bytes(bytes, len, "bytes")? })?)
    })
}

/// Copies `len` bytes from `offset` to the host, and waits for the copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_buffer_read(
    buffer: Option<&gsh_buffer>,
    offset: usize,
    len: usize,
    out: *mut c_void,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(buffer, error, |buffer| {
        // SAFETY: the header requires `out` to have room for `len` bytes during the call.
        Ok(buffer.lock()?.read(offset, unsafe { bytes_mut(out, len)? })?)
    })
}

/// Enqueues copying part of another buffer to `offset`, in the order of both buffers' streams.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_copy_from(
    buffer: Option<&gsh_buffer>,
    offset: usize,
    source: Option<&gsh_buffer>,
    source_offset: usize,
    len: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(buffer, error, |buffer| {
        let source = gsh_buffer::get(source)?.lock()?;
        Ok(buffer.lock()?.copy_from(offset, &source, range(source_offset, len))?)
    })
}

/// Frees the memory, once the work now on its stream is done.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_buffer_free(buffer: Option<Box<gsh_buffer>>) {
    free(buffer);
}
