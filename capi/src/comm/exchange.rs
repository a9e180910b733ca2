//! Exchanges of the caller's own buffers.

use std::ffi::{c_char, c_void};

use gpushuffle::Rank;
use gpushuffle::comm::Exchange;

use super::communicator::gsh_communicator;
use super::parcels::gsh_parcel_list;
use crate::boundary::{
    Guarded, Handle, bytes, call_on, catch, free, handle, make_from, slice, text, timeout,
};
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// Every rank sends parcels to any others, finishes, and then gets all that were sent to it. Any
/// threads may use it at once.
pub struct gsh_exchange(Guarded<Exchange>);
handle!(gsh_exchange, Exchange, "exchange");

/// Something that must be the same on every rank of an exchange.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_term {
    /// What a message calls it.
    pub name: *const c_char,
    /// Its value.
    pub value: *const c_char,
}

/// Opens an exchange, without waiting for the other ranks to. Each rank's first exchange of an id
/// meets the others' first, and so on. If the terms differ, it fails on all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_exchange_new(
    communicator: Option<&gsh_communicator>,
    id: u64,
    terms: *const gsh_term,
    num_terms: usize,
    out: Option<&mut *mut gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(communicator, out, error, |communicator| {
        // SAFETY: the header's contract.
        let terms = unsafe {
            let read = |term: &gsh_term| {
                let (name, value) = (text(term.name, "a name")?, text(term.value, "a value")?);
                Ok((name.to_owned(), value.to_owned()))
            };
            slice(terms, num_terms, "terms")?.iter().map(read).collect::<Result<Vec<_>>>()?
        };
        Ok(gsh_exchange::new(communicator.exchange(id, terms)))
    })
}

/// Queues a parcel for another rank, and returns at once. The label is under 63 MiB. `data` is
/// null or of the communicator's context, and its handle may be freed on return.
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
        // SAFETY: the header's contract.
        let label = unsafe { bytes(label, label_len, "label")? }.to_vec();
        Ok(exchange.send(Rank(to), label, gsh_spillable::get_optional(data)?.cloned())?)
    })
}

/// Says that this rank sends no more. Saying it again does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_finish(
    exchange: Option<&gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| {
        exchange.finish();
        Ok(())
    })
}

/// Waits until every rank has finished and has all its parcels. After a timeout it goes on.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_wait(
    exchange: Option<&gsh_exchange>,
    timeout_ms: i64,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| Ok(exchange.wait(timeout(timeout_ms))?))
}

/// Fails if the exchange has.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_check(
    exchange: Option<&gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| Ok(exchange.check()?))
}

/// Takes the parcels of a complete exchange, by source and then in the order they were sent.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_take_parcels(
    exchange: Option<&gsh_exchange>,
    out: Option<&mut *mut gsh_parcel_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(exchange, out, error, |exchange| {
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
    make_from(exchange, out, error, |exchange| Ok(exchange.parcels_sent()))
}

/// Waits until more than `sent` parcels have left, and says whether they have. It gives up when
/// none is queued, or after the communicator's timeout.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_wait_for_sends(
    exchange: Option<&gsh_exchange>,
    sent: u64,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(exchange, out, error, |exchange| Ok(exchange.wait_for_sends(sent)?))
}

/// Fails the exchange with `GSH_CANCELLED` on every rank where it is not complete.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_cancel(
    exchange: Option<&gsh_exchange>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| {
        exchange.cancel();
        Ok(())
    })
}

/// Fails it likewise with `GSH_PEER_FAILED`, for a reason that the other ranks are told.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_exchange_fail(
    exchange: Option<&gsh_exchange>,
    reason: *const c_char,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(exchange, error, |exchange| {
        // SAFETY: the header's contract.
        exchange.fail(unsafe { text(reason, "reason")? });
        Ok(())
    })
}

/// Finishes and frees it, but lets its parcels go on their way for as long as the communicator
/// lives. What this rank receives is thrown away.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_detach(exchange: Option<Box<gsh_exchange>>) {
    _ = catch(|| exchange.map(|exchange| exchange.0.into_inner().detach()));
}

/// Frees it. Unless it is complete, that fails it on every rank.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_exchange_free(exchange: Option<Box<gsh_exchange>>) {
    free(exchange);
}
