//! Exchanges, which send the caller's own buffers between ranks.

use std::ffi::c_void;

use gpushuffle::Rank;
use gpushuffle::comm::Exchange;

use super::communicator::gsh_communicator;
use super::parcels::gsh_parcel_list;
use crate::boundary::{
    Handle, Poisonable, StringIn, bytes, call_on, call_on_infallible, call_on_into, catch, free,
    handle, slice, timeout,
};
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// An all-to-all exchange of parcels. A parcel is a label in host memory and an optional buffer.
/// Each rank sends parcels to any others, finishes, and then takes all that were sent to it.
/// Thread-safe.
pub struct gsh_exchange(Poisonable<Exchange>);
handle!(gsh_exchange, Exchange, "exchange");

/// A named value that must be the same on every rank of an exchange.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_term {
    /// Its name in error messages.
    pub name: StringIn,
    /// Its value.
    pub value: StringIn,
}

/// Opens an exchange, without waiting for the other ranks. An id can be reused: each rank's first
/// exchange with that id is matched with the other ranks' first, and so on. If the ranks' terms
/// differ, the exchange fails on all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_exchange_new(
    communicator: Option<&gsh_communicator>,
    id: u64,
    terms: *const gsh_term,
    num_terms: usize,
    out: Option<&mut *mut gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        // SAFETY: the header requires `terms` to point to `num_terms` structs during the call.
        let terms = unsafe { slice(terms, num_terms, "terms")? }.iter().map(|term| {
            Ok((term.name.text("a name")?.to_owned(), term.value.text("a value")?.to_owned()))
        });
        Ok(gsh_exchange::new(communicator.exchange(id, terms.collect::<Result<Vec<_>>>()?)))
    })
}

/// Queues a parcel for another rank, and returns at once. The label must be under 63 MiB. `data`
/// must be null or belong to the communicator's context, and its handle may be freed on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_exchange_send(
    exchange: Option<&gsh_exchange>,
    to: u32,
    label: *const c_void,
    label_len: usize,
    data: Option<&gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| {
        // SAFETY: the header requires `label` to point to `label_len` bytes during the call.
        let label = unsafe { bytes(label, label_len, "label")? }.to_vec();
        Ok(exchange.send(Rank(to), label, gsh_spillable::get_optional(data)?.cloned())?)
    })
}

/// Declares that this rank sends no more parcels. A second call does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_finish(
    exchange: Option<&gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(exchange, error, |exchange| exchange.finish())
}

/// Waits until the exchange is complete: every rank has finished and has received all its parcels.
/// A timeout does not stop the exchange.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_wait(
    exchange: Option<&gsh_exchange>,
    timeout_ms: i64,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| Ok(exchange.wait(timeout(timeout_ms))?))
}

/// Returns the exchange's failure, if it has failed.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_check(
    exchange: Option<&gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| Ok(exchange.check()?))
}

/// Takes the parcels of a complete exchange, by source rank and then in the order they were sent.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_take_parcels(
    exchange: Option<&gsh_exchange>,
    out: Option<&mut *mut gsh_parcel_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(exchange, out, error, |exchange| {
        exchange.wait(timeout(0))?;
        Ok(gsh_parcel_list::new(exchange.take_parcels()))
    })
}

/// How many parcels have left this rank, and no longer take its memory.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_parcels_sent(
    exchange: Option<&gsh_exchange>,
    out: Option<&mut u64>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(exchange, out, error, |exchange| Ok(exchange.parcels_sent()))
}

/// Waits until more than `sent` parcels have left this rank, and sets `*out` to whether they have.
/// It stops waiting when no parcel is queued, or after the communicator's timeout.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_wait_for_sends(
    exchange: Option<&gsh_exchange>,
    sent: u64,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(exchange, out, error, |exchange| Ok(exchange.wait_for_sends(sent)?))
}

/// Fails the exchange with `GSH_CANCELLED` on every rank where it is not complete.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_cancel(
    exchange: Option<&gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(exchange, error, |exchange| exchange.cancel())
}

/// Like `gsh_exchange_cancel`, but with `GSH_PEER_FAILED` and a `reason` that the other ranks get.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_fail(
    exchange: Option<&gsh_exchange>,
    reason: StringIn,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| {
        exchange.fail(reason.text("reason")?);
        Ok(())
    })
}

/// Finishes the exchange and frees the handle. Queued parcels are still sent, for as long as the
/// communicator lives. Parcels for this rank are discarded.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_detach(exchange: Option<Box<gsh_exchange>>) {
    _ = catch(|| exchange.map(|exchange| exchange.0.into_inner().detach()));
}

/// Frees the exchange. If it is not complete, it fails on every rank.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_free(exchange: Option<Box<gsh_exchange>>) {
    free(exchange);
}
