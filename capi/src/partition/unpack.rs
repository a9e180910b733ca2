//! Unpacks and concatenates parts into tables.

use std::mem::MaybeUninit;

use gpushuffle::partition::Part;
use gpushuffle::partition::ffi::ArrowDeviceArray;

use super::part::{gsh_part, gsh_part_list};
use super::partitioner::gsh_partitioner;
use crate::boundary::{Handle, call_on, call_on_into, required, slice, slice_mut};
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::gsh_tier;
use crate::table::Location;

/// The parts of one table.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_part_group {
    /// The parts, in order.
    pub parts: *const *const gsh_part,
    /// How many there are.
    pub num_parts: usize,
}

/// Concatenates parts, in the order given, into one table on the device or the host, as `tier`
/// says. They must have been packed in this context. Spilled parts stay spilled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_unpack(
    partitioner: Option<&gsh_partitioner>,
    parts: *const *const gsh_part,
    num_parts: usize,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(partitioner, error, |partitioner| {
        let (out, location) = (required(out, "out")?, Location::from_tier(tier)?);
        // SAFETY: the header requires `parts` to point to `num_parts` live handles.
        let parts = unsafe { gsh_part::get_all(parts, num_parts)? };
        out.write(location.export(&partitioner.unpack(&parts)?)?);
        Ok(())
    })
}

/// Like `gsh_partitioner_unpack` for each group, but in one kernel launch. `out` must have room for
/// `num_groups` arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_unpack_many(
    partitioner: Option<&gsh_partitioner>,
    groups: *const gsh_part_group,
    num_groups: usize,
    tier: gsh_tier,
    out: *mut MaybeUninit<ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(partitioner, error, |partitioner| {
        // SAFETY: the header requires `groups` to point to `num_groups` structs, each group's
        // `parts` to point to `num_parts` live handles, and `out` to have room for `num_groups`
        // arrays.
        let (groups, out) = unsafe {
            let parts = |group: &gsh_part_group| gsh_part::get_all(group.parts, group.num_parts);
            let groups = slice(groups, num_groups, "groups")?.iter().map(parts);
            (groups.collect::<Result<Vec<Vec<Part>>>>()?, slice_mut(out, num_groups, "out")?)
        };
        let location = Location::from_tier(tier)?;
        let tables = partitioner.unpack_many(&Vec::from_iter(groups.iter().map(Vec::as_slice)))?;
        let arrays = tables.into_iter().map(|table| location.export(&table));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        out.iter_mut().zip(arrays).for_each(|(out, array)| _ = out.write(array));
        Ok(())
    })
}

/// The device memory that the table unpacked from these parts takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_unpacked_bytes(
    partitioner: Option<&gsh_partitioner>,
    parts: *const *const gsh_part,
    num_parts: usize,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        // SAFETY: the header requires `parts` to point to `num_parts` live handles.
        Ok(partitioner.unpacked_bytes(&unsafe { gsh_part::get_all(parts, num_parts)? })?)
    })
}

/// The parts' first rows: as many as unpack into a table of at most `max_bytes`, but at least one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_leading_parts(
    partitioner: Option<&gsh_partitioner>,
    parts: *const *const gsh_part,
    num_parts: usize,
    max_bytes: usize,
    out: Option<&mut *mut gsh_part_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        // SAFETY: the header requires `parts` to point to `num_parts` live handles.
        let parts = unsafe { gsh_part::get_all(parts, num_parts)? };
        Ok(gsh_part_list::new(partitioner.leading_parts(&parts, max_bytes)?))
    })
}

/// Returns the part on the device: in place, or in a spillable copy of that part alone. Unpacking
/// any range of a spilled part fetches all of it, so call this before unpacking one range by range.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_partitioner_restore(
    partitioner: Option<&gsh_partitioner>,
    part: Option<&gsh_part>,
    out: Option<&mut *mut gsh_part>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        Ok(gsh_part::new(partitioner.restore(gsh_part::get(part)?)?))
    })
}
