//! A shuffle of bytes that the caller has partitioned and packed itself.

use std::ffi::c_void;

use gpushuffle::{ByteShuffler, PartitionId};

use super::messages::gsh_message_list;
use crate::boundary::{
    Handle, Poisonable, bytes, call_on, call_on_infallible, call_on_into, free, handle, required,
    timeout,
};
use crate::comm::communicator::gsh_communicator;
use crate::error::{gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::memory::spillable::gsh_spillable;
use crate::operator::write_partitions;
use crate::partition::partitioning::{OWNERSHIPS, gsh_ownership};

/// A shuffler for engines with a format of their own. It moves and spills their buffers without
/// reading them. Thread-safe.
pub struct gsh_byte_shuffler(Poisonable<ByteShuffler>);
handle!(gsh_byte_shuffler, ByteShuffler, "shuffler");

/// Makes a byte shuffler on one device.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_new(
    context: Option<&gsh_context>,
    partitions: usize,
    out: Option<&mut *mut gsh_byte_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        Ok(gsh_byte_shuffler::new(ByteShuffler::new(context, partitions)?))
    })
}

/// Makes this rank's part of a byte shuffle across ranks. See `gsh_shuffler_new_across` for `id`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    partitions: usize,
    ownership: gsh_ownership,
    out: Option<&mut *mut gsh_byte_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let ownership = OWNERSHIPS.value_of(ownership)?;
        Ok(gsh_byte_shuffler::new(ByteShuffler::across(communicator, id, partitions, ownership)?))
    })
}

/// Like `gsh_shuffler_partitions`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_byte_shuffler_partitions(
    shuffler: Option<&gsh_byte_shuffler>,
    capacity: usize,
    out: *mut u32,
    out_count: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `out` to have room for `capacity` numbers.
    call_on(shuffler, error, |shuffler| unsafe {
        write_partitions(shuffler.partitions(), capacity, out, out_count)
    })
}

/// Adds a buffer to a partition, without copying it. It must belong to the shuffler's context, and
/// its handle may be freed on return. The label is copied, and across ranks it must be at most 62
/// MiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_byte_shuffler_insert(
    shuffler: Option<&gsh_byte_shuffler>,
    partition: u32,
    label: *const c_void,
    label_len: usize,
    data: Option<&gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffler| {
        // SAFETY: the header requires `label` to point to `label_len` bytes during the call.
        let label = unsafe { bytes(label, label_len, "label")? };
        Ok(shuffler.insert(PartitionId(partition), label, gsh_spillable::get(data)?.clone())?)
    })
}

/// Like `gsh_shuffler_finish_inserting`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_finish_inserting(
    shuffler: Option<&gsh_byte_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffler| Ok(shuffler.finish_inserting()?))
}

/// Like `gsh_shuffler_wait`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_wait(
    shuffler: Option<&gsh_byte_shuffler>,
    timeout_ms: i64,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffler| Ok(shuffler.wait(timeout(timeout_ms))?))
}

/// Extracts a partition's messages. Inserting must have been finished, and this waits until the
/// shuffle is complete.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_extract(
    shuffler: Option<&gsh_byte_shuffler>,
    partition: u32,
    out: Option<&mut *mut gsh_message_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(shuffler, out, error, |shuffler| {
        Ok(gsh_message_list::new(shuffler.extract(PartitionId(partition))?))
    })
}

/// Like `gsh_byte_shuffler_extract`, for the first partition that is left. Once all have been
/// extracted, `*out` is null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_extract_any(
    shuffler: Option<&gsh_byte_shuffler>,
    out_partition: Option<&mut u32>,
    out: Option<&mut *mut gsh_message_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(shuffler, out, error, |shuffler| {
        let out_partition = required(out_partition, "out_partition")?;
        let (id, messages) = shuffler.extract_any()?.unzip();
        *out_partition = id.map_or(u32::MAX, |id| id.0);
        Ok(gsh_message_list::new_or_null(messages))
    })
}

/// Whether every partition has been extracted.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_is_drained(
    shuffler: Option<&gsh_byte_shuffler>,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(shuffler, out, error, |shuffler| Ok(shuffler.is_drained()))
}

/// Like `gsh_shuffler_shut_down`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_shut_down(
    shuffler: Option<&gsh_byte_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(shuffler, error, |shuffler| shuffler.shut_down())
}

/// Like `gsh_shuffler_cancel`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_cancel(
    shuffler: Option<&gsh_byte_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(shuffler, error, |shuffler| shuffler.cancel())
}

/// Frees the shuffler, which shuts the shuffle down.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_byte_shuffler_free(shuffler: Option<Box<gsh_byte_shuffler>>) {
    free(shuffler);
}
