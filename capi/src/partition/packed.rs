//! Packed buffers, each of which holds partitioned rows for one owner.

use gpushuffle::PartitionId;
use gpushuffle::partition::Packed;

use super::part::{gsh_part, gsh_part_list};
use crate::boundary::{Handle, Poisonable, call_on_into, free, handle, item};
use crate::bytes::gsh_bytes;
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// A spillable buffer of rows for one owner. It has a part for each of the owner's partitions that
/// got rows, in partition order. Thread-safe.
pub struct gsh_packed(Poisonable<Packed>);
handle!(gsh_packed, Packed, "packed");

/// The buffers that packing a table has made. Thread-safe.
pub struct gsh_packed_list(Poisonable<Vec<Packed>>);
handle!(gsh_packed_list, Vec<Packed>, "list");

/// The number of buffers, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_list_len(list: Option<&gsh_packed_list>) -> usize {
    gsh_packed_list::get(list).map_or(0, Vec::len)
}

/// A new handle on the buffer at `index`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_list_get(
    list: Option<&gsh_packed_list>,
    index: usize,
    out: Option<&mut *mut gsh_packed>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(list, out, error, |list| Ok(gsh_packed::new(item(list, index)?.clone())))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_list_free(list: Option<Box<gsh_packed_list>>) {
    free(list);
}

/// The owner of the buffer's partitions.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_owner(
    packed: Option<&gsh_packed>,
    out: Option<&mut u32>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(packed, out, error, |packed| Ok(packed.owner() as u32))
}

/// A new handle on the bytes, to read, send, spill or unspill.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_data(
    packed: Option<&gsh_packed>,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(packed, out, error, |packed| Ok(gsh_spillable::new(packed.data().clone())))
}

/// The index of the buffer's parts, which `gsh_partitioner_assemble` takes with the data.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_index_bytes(
    packed: Option<&gsh_packed>,
    out: Option<&mut *mut gsh_bytes>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(packed, out, error, |packed| Ok(gsh_bytes::new(packed.index_bytes()?)))
}

/// One partition's rows. `*out` is null if it got none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_part(
    packed: Option<&gsh_packed>,
    partition: u32,
    out: Option<&mut *mut gsh_part>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(packed, out, error, |packed| {
        Ok(gsh_part::new_or_null(packed.part(PartitionId(partition))?))
    })
}

/// The parts of the partitions from `start` up to but not including `end`. Their bytes are
/// contiguous.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_parts(
    packed: Option<&gsh_packed>,
    start: u32,
    end: u32,
    out: Option<&mut *mut gsh_part_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(packed, out, error, |packed| {
        Ok(gsh_part_list::new(packed.parts(PartitionId(start)..PartitionId(end))?))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_free(packed: Option<Box<gsh_packed>>) {
    free(packed);
}
