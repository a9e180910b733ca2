//! Streams, which order device work, and events, which mark points in them.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpushuffle::memory::{Event, Stream};

use super::device::gsh_device;
use crate::boundary::{Handle, Poisonable, call_on, call_on_into, free, handle, required};
use crate::error::{Result, gsh_error, gsh_status};

/// A queue of work that runs in order. It is a CUDA stream, or the host stream, which finishes work
/// before the call that enqueues it returns. Thread-safe.
pub struct gsh_stream(Poisonable<Stream>);
handle!(gsh_stream, Stream, "stream");

/// A point in a stream. Thread-safe.
pub struct gsh_event(Poisonable<Event>);
handle!(gsh_event, Event, "event");

/// Makes a stream that does not wait for CUDA's default stream. On the CPU it is the host stream.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_new(
    device: Option<&gsh_device>,
    out: Option<&mut *mut gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| Ok(gsh_stream::new(device.new_stream()?)))
}

/// Wraps the caller's `cudaStream_t` or `CUstream`. It must live while the handle is used, and
/// outlive every context, buffer and result on it. Null is the default stream. The per-thread
/// default stream is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_stream_new_borrowed(
    device: Option<&gsh_device>,
    cuda_stream: *mut c_void,
    out: Option<&mut *mut gsh_stream>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| {
        // SAFETY: the header requires `cuda_stream` to live while this handle is used, and to
        // outlive every context, buffer and result that uses it.
        Ok(gsh_stream::new(unsafe { device.borrow_stream(cuda_stream)? }))
    })
}

/// The `cudaStream_t`, which lives at least as long as the handle. It is null for the host stream.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_cuda_handle(
    stream: Option<&gsh_stream>,
    out: Option<&mut *mut c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(stream, out, error, |stream| Ok(stream.cuda_handle().unwrap_or(null_mut())))
}

/// An event that completes when all the work enqueued so far has.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_record(
    stream: Option<&gsh_stream>,
    out: Option<&mut *mut gsh_event>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(stream, out, error, |stream| Ok(gsh_event::new(stream.record()?)))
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

/// Enqueues a copy between any two kinds of memory that the stream's device can access. The ranges
/// must not overlap, and must stay allocated and untouched until the copy is done.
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
        // SAFETY: the header requires `to` and `from` to be separate ranges of `len` bytes, which
        // stay allocated and untouched until the copy is done.
        Ok(unsafe { stream.copy(to, from, len) }?)
    })
}

/// Enqueues setting `len` bytes to `value`. They must stay allocated and untouched until that is
/// done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_stream_fill(
    stream: Option<&gsh_stream>,
    to: *mut c_void,
    value: u8,
    len: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(stream, error, |stream| {
        // SAFETY: the header requires `to` to have `len` bytes, which stay allocated and untouched
        // until the fill is done.
        Ok(unsafe { stream.fill(address(to, len, "to")?, value, len) }?)
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_stream_free(stream: Option<Box<gsh_stream>>) {
    free(stream);
}

/// The `cudaEvent_t`, which lives as long as the handle. It is null for the host stream's events.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_event_cuda_handle(
    event: Option<&gsh_event>,
    out: Option<&mut *mut c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(event, out, error, |event| Ok(event.cuda_handle().unwrap_or(null_mut())))
}

/// Whether the work before the event is done. Never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_event_is_complete(
    event: Option<&gsh_event>,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(event, out, error, |event| Ok(event.is_complete()?))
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
