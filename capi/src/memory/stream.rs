//! Ordered queues of device work, and points in them.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpushuffle::memory::{Event, Stream};

use super::device::gsh_device;
use crate::boundary::{Guarded, Handle, call_on, free, handle, make_from, required};
use crate::error::{Result, gsh_error, gsh_status};

/// Work that runs in the order it was enqueued: a CUDA stream, or the host, whose work is done when
/// the call returns. Any threads may use it at once.
pub struct gsh_stream(Guarded<Stream>);
handle!(gsh_stream, Stream, "stream");

/// A point in a stream. Any threads may use it at once.
pub struct gsh_event(Guarded<Event>);
handle!(gsh_event, Event, "event");

/// A new stream, which does not wait for CUDA's default stream. The CPU's is the host.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_new(
    device: Option<&gsh_device>,
    out: Option<&mut *mut gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(device, out, error, |device| Ok(gsh_stream::new(device.new_stream()?)))
}

/// Wraps a `cudaStream_t` or `CUstream` of the caller's. Null is the default stream, and the
/// per-thread one is refused. It must outlive every context, buffer and result that is on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_stream_new_borrowed(
    device: Option<&gsh_device>,
    cuda_stream: *mut c_void,
    out: Option<&mut *mut gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(device, out, error, |device| {
        // SAFETY: the caller's promise, as above.
        Ok(gsh_stream::new(unsafe { device.borrow_stream(cuda_stream)? }))
    })
}

/// The `cudaStream_t`, which lives at least as long as the handle. The host's is null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_cuda_handle(
    stream: Option<&gsh_stream>,
    out: Option<&mut *mut c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(stream, out, error, |stream| Ok(stream.cuda_handle().unwrap_or(null_mut())))
}

/// An event that completes when all the work enqueued so far has.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_record(
    stream: Option<&gsh_stream>,
    out: Option<&mut *mut gsh_event>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(stream, out, error, |stream| Ok(gsh_event::new(stream.record()?)))
}

/// Makes later work wait for an event. Only the host stream blocks the caller.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_wait(
    stream: Option<&gsh_stream>,
    event: Option<&gsh_event>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(stream, error, |stream| Ok(stream.wait(gsh_event::get(event)?)?))
}

/// Blocks until all the work enqueued so far is done.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_synchronize(
    stream: Option<&gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(stream, error, |stream| Ok(stream.synchronize()?))
}

fn address(pointer: *const c_void, len: usize, name: &str) -> Result<usize> {
    required((len == 0 || !pointer.is_null()).then_some(pointer as usize), name)
}

/// Enqueues a copy between any two kinds of memory that the stream's device can reach. The ranges
/// must not overlap, and must be left alone until it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_stream_copy(
    stream: Option<&gsh_stream>,
    to: *mut c_void,
    from: *const c_void,
    len: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(stream, error, |stream| {
        let (to, from) = (address(to, len, "to")?, address(from, len, "from")?);
        // SAFETY: the caller's promise, as above.
        Ok(unsafe { stream.copy(to, from, len) }?)
    })
}

/// Enqueues setting `len` bytes to `value`. They must be left alone until it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_stream_fill(
    stream: Option<&gsh_stream>,
    to: *mut c_void,
    value: u8,
    len: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(stream, error, |stream| {
        // SAFETY: the caller's promise, as above.
        Ok(unsafe { stream.fill(address(to, len, "to")?, value, len) }?)
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_free(stream: Option<Box<gsh_stream>>) {
    free(stream);
}

/// The `cudaEvent_t`, which lives as long as the handle. An event of the host has null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_event_cuda_handle(
    event: Option<&gsh_event>,
    out: Option<&mut *mut c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(event, out, error, |event| Ok(event.cuda_handle().unwrap_or(null_mut())))
}

/// Whether the work before the event is done. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_event_is_complete(
    event: Option<&gsh_event>,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(event, out, error, |event| Ok(event.is_complete()?))
}

/// Blocks until the work before the event is done.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_event_synchronize(
    event: Option<&gsh_event>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(event, error, |event| Ok(event.synchronize()?))
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_event_free(event: Option<Box<gsh_event>>) {
    free(event);
}
