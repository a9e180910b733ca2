//! Partitioned rows as bytes.

use gpushuffle::PartitionId;
use gpushuffle::partition::Packed;

use super::part::{gsh_part, gsh_part_list};
use crate::boundary::{Guarded, Handle, free, handle, item, make_from};
use crate::bytes::gsh_bytes;
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// One owner's share of some rows: a part for each of its partitions that got any, in order. Its
/// context spills it when it needs room. Any threads may use it at once.
pub struct gsh_packed(Guarded<Packed>);
handle!(gsh_packed, Packed, "packed");

/// What packing has made. Any threads may use it at once.
pub struct gsh_packed_list(Guarded<Vec<Packed>>);
handle!(gsh_packed_list, Vec<Packed>, "list");

/// How many items there are. Null has none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_list_len(list: Option<&gsh_packed_list>) -> usize {
    gsh_packed_list::get(list).map_or(0, Vec::len)
}

/// A new handle on an item.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_list_get(
    list: Option<&gsh_packed_list>,
    index: usize,
    out: Option<&mut *mut gsh_packed>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(list, out, error, |list| Ok(gsh_packed::new(item(list, index)?.clone())))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_list_free(list: Option<Box<gsh_packed_list>>) {
    free(list);
}

/// Whose partitions these are.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_owner(
    packed: Option<&gsh_packed>,
    out: Option<&mut u32>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(packed, out, error, |packed| Ok(packed.owner() as u32))
}

/// A new handle on the bytes, to read, send, spill or unspill.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_data(
    packed: Option<&gsh_packed>,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(packed, out, error, |packed| Ok(gsh_spillable::new(packed.data().clone())))
}

/// The index, which `gsh_partitioner_assemble` takes with the data.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_index_bytes(
    packed: Option<&gsh_packed>,
    out: Option<&mut *mut gsh_bytes>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(packed, out, error, |packed| Ok(gsh_bytes::new(packed.index_bytes()?)))
}

/// One partition's rows. `*out` is null if it got none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_part(
    packed: Option<&gsh_packed>,
    partition: u32,
    out: Option<&mut *mut gsh_part>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(packed, out, error, |packed| {
        Ok(gsh_part::new_or_null(packed.part(PartitionId(partition))?))
    })
}

/// The parts of the partitions from `start` to before `end`. Their bytes follow each other.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_parts(
    packed: Option<&gsh_packed>,
    start: u32,
    end: u32,
    out: Option<&mut *mut gsh_part_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(packed, out, error, |packed| {
        Ok(gsh_part_list::new(packed.parts(PartitionId(start)..PartitionId(end))?))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packed_free(packed: Option<Box<gsh_packed>>) {
    free(packed);
}
