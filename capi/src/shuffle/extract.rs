//! Extracts a shuffler's partitions as tables.

use std::mem::MaybeUninit;

use gpushuffle::PartitionId;
use gpushuffle::partition::ffi::ArrowDeviceArray;

use super::shuffler::gsh_shuffler;
use crate::boundary::{SizedOut, call_on, call_on_into, required, sized_struct};
use crate::error::{gsh_error, gsh_status};
use crate::memory::gsh_tier;
use crate::operator::{empty_table, extract_any, extract_piece};
use crate::table::{Location, host_array};

/// The size of a partition's remaining rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_partition_size {
    /// The size of this struct.
    pub struct_size: usize,
    /// The number of rows.
    pub rows: usize,
    /// The device memory that they take as one table.
    pub bytes: usize,
}
sized_struct!(gsh_partition_size, first_size = 24);

/// Measures a partition's remaining rows, without unpacking them. This call and the extractions
/// need inserting to have been finished, and wait until the partitions are complete.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_size(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    out: SizedOut<gsh_partition_size>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(shuffler, out, error, |shuffle| {
        let size = shuffle.shuffler.size(PartitionId(partition))?;
        Ok(gsh_partition_size { struct_size: 0, rows: size.rows, bytes: size.bytes })
    })
}

/// Extracts a partition's remaining rows to the device or the host, as `tier` says. The table
/// counts against the limits until it is released. `GSH_OUT_OF_MEMORY` loses no rows, so release
/// some tables and call again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        let (out, id) = (required(out, "out")?, PartitionId(partition));
        out.write(match Location::from_tier(tier)? {
            Location::Device => shuffle.shuffler.extract(id)?,
            Location::Host => host_array(shuffle.shuffler.extract(id)?),
        });
        Ok(())
    })
}

/// Like `gsh_shuffler_extract`, for whichever partition is ready. Once all have been extracted,
/// `out` is a released array.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract_any(
    shuffler: Option<&gsh_shuffler>,
    tier: gsh_tier,
    out_partition: Option<&mut u32>,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        let shuffler = &shuffle.shuffler;
        extract_any(tier, out_partition, out, || shuffler.extract_any(), || shuffler.extract_any())
    })
}

/// Extracts a partition's next rows, as a table of at most `max_bytes` but at least one row. Use it
/// for a partition that is larger than the device. Once no rows are left, `out` is a released
/// array.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract_piece(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    max_bytes: usize,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        extract_piece(&shuffle.shuffler, partition, max_bytes, tier, out)
    })
}

/// A table without rows that has the shuffle's dictionaries. It waits as an extraction does.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_empty_table(
    shuffler: Option<&gsh_shuffler>,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| empty_table(&shuffle.shuffler, tier, out))
}
