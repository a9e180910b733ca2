//! Rows on their way out of a shuffler.

use std::mem::MaybeUninit;
use std::sync::Arc;

use gpushuffle::PartitionId;
use gpushuffle::partition::ffi::ArrowDeviceArray;

use super::shuffler::{Shuffle, gsh_shuffler};
use crate::boundary::{call_on, fill_from, required, sized_struct};
use crate::error::{gsh_error, gsh_status};
use crate::memory::gsh_tier;
use crate::operator::{empty_table, extract_piece};
use crate::table::{Place, on_host};

/// What is left of a partition.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_partition_size {
    /// The size of this struct.
    pub struct_size: usize,
    /// Its rows.
    pub rows: usize,
    /// The device memory that they take as one table.
    pub bytes: usize,
}
sized_struct!(gsh_partition_size, first_size = 24);

/// The size of what is left of a partition, without unpacking it. This call and those that extract
/// need inserting to have been finished, and wait until the partitions are complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_size(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    out: *mut gsh_partition_size,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let measure = |shuffle: &Arc<Shuffle>| {
        let size = shuffle.shuffler.size(PartitionId(partition))?;
        Ok(gsh_partition_size { struct_size: 0, rows: size.rows, bytes: size.bytes })
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(shuffler, out, error, measure) }
}

/// Takes out what is left of a partition, to the device or the host, as `tier` says. The table
/// counts against the limits until it is released. After `GSH_OUT_OF_MEMORY` no row is lost, so
/// release some tables and call again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |own| {
        let (out, id) = (required(out, "out")?, PartitionId(partition));
        out.write(match Place::of(tier)? {
            Place::Device => own.shuffler.extract(id)?,
            Place::Host => on_host(own.shuffler.extract(id)?),
        });
        Ok(())
    })
}

/// The same for whichever partition is ready. Once all have been taken, `out` is a released array.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract_any(
    shuffler: Option<&gsh_shuffler>,
    tier: gsh_tier,
    out_partition: Option<&mut u32>,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |own| {
        let (out_partition, out) =
            (required(out_partition, "out_partition")?, required(out, "out")?);
        let found = match Place::of(tier)? {
            Place::Device => own.shuffler.extract_any()?,
            Place::Host => own.shuffler.extract_any()?.map(|(id, batch)| (id, on_host(batch))),
        };
        let (id, array) = found.unzip();
        *out_partition = id.map_or(u32::MAX, |id| id.0);
        out.write(array.unwrap_or_else(ArrowDeviceArray::empty));
        Ok(())
    })
}

/// Takes out a partition's next rows, as a table of at most `max_bytes` or else of one row. So a
/// partition may be larger than the device. Once it has no rows left, `out` is a released array.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_extract_piece(
    shuffler: Option<&gsh_shuffler>,
    partition: u32,
    max_bytes: usize,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |own| extract_piece(&own.shuffler, partition, max_bytes, tier, out))
}

/// A table without rows that has the shuffle's dictionaries. It waits as an extraction does.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_empty_table(
    shuffler: Option<&gsh_shuffler>,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |own| empty_table(&own.shuffler, tier, out))
}
