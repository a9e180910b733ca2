//! Collects small tables, so that they are packed as one.

use std::sync::Arc;

use gpushuffle::partition::{Backlog, Partitioner};

use super::packed::gsh_packed_list;
use super::packing::gsh_packing;
use super::partitioner::gsh_partitioner;
use crate::boundary::{Exclusive, Handle, Poisonable, call_on_into, free, handle};
use crate::error::{gsh_error, gsh_status};

/// Collects the rows of many small tables in order, since they cost less to pack together. One
/// thread at a time may use it.
pub struct gsh_backlog(Poisonable<(Exclusive<Backlog>, Arc<Partitioner>)>);
handle!(gsh_backlog, (Exclusive<Backlog>, Arc<Partitioner>), "backlog");

/// An empty backlog.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_backlog_new(
    partitioner: Option<&gsh_partitioner>,
    out: Option<&mut *mut gsh_backlog>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        Ok(gsh_backlog::new((Exclusive::new(Backlog::new(partitioner)), partitioner.clone())))
    })
}

/// Copies a packing's remaining rows to the backlog, and sets `*out` to whether it did. It does not
/// if they are enough to pack on their own, or if the backlog is full.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_backlog_try_add(
    backlog: Option<&gsh_backlog>,
    packing: Option<&gsh_packing>,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(backlog, out, error, |(backlog, _)| {
        Ok(backlog.lock()?.try_add(&gsh_packing::get(packing)?.lock()?.packing)?)
    })
}

/// How many rows the backlog holds.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_backlog_num_rows(
    backlog: Option<&gsh_backlog>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(backlog, out, error, |(backlog, _)| Ok(backlog.lock()?.num_rows()))
}

/// Whether the backlog must be packed before it takes more rows.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_backlog_is_full(
    backlog: Option<&gsh_backlog>,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(backlog, out, error, |(backlog, _)| Ok(backlog.lock()?.is_full()))
}

/// Packs the backlog's rows, and empties it.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_backlog_pack(
    backlog: Option<&gsh_backlog>,
    out: Option<&mut *mut gsh_packed_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(backlog, out, error, |(backlog, partitioner)| {
        let mut backlog = backlog.lock()?;
        let packed = backlog.packing(partitioner)?.finish()?;
        backlog.clear();
        Ok(gsh_packed_list::new(packed))
    })
}

/// Frees the backlog, with any rows that it holds.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_backlog_free(backlog: Option<Box<gsh_backlog>>) {
    free(backlog);
}
