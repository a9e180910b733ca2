//! The bodies of the calls that the shufflers and `gsh_results` share.

use std::mem::MaybeUninit;

use arrow_array::RecordBatch;
use gpushuffle::PartitionId;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::Operator;

use crate::boundary::{required, slice_mut};
use crate::error::{Result, gsh_error};
use crate::memory::gsh_tier;
use crate::table::{Location, host_array};

/// Writes a released array once the partition has no rows left.
pub(crate) fn extract_piece(
    operator: &dyn Operator,
    partition: u32,
    max_bytes: usize,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
) -> Result<()> {
    let (out, id) = (required(out, "out")?, PartitionId(partition));
    let piece = match Location::from_tier(tier)? {
        Location::Device => operator.extract_piece(id, max_bytes)?,
        Location::Host => operator.extract_piece(id, max_bytes)?.map(host_array),
    };
    out.write(piece.unwrap_or_else(ArrowDeviceArray::empty));
    Ok(())
}

/// Runs the extraction that `tier` asks for. Once nothing is left, writes a released array.
pub(crate) fn extract_any<E>(
    tier: gsh_tier,
    out_partition: Option<&mut u32>,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    to_device: impl FnOnce() -> Result<Option<(PartitionId, ArrowDeviceArray)>, E>,
    to_host: impl FnOnce() -> Result<Option<(PartitionId, RecordBatch)>, E>,
) -> Result<()>
where
    gsh_error: From<E>,
{
    let (partition, out) = (required(out_partition, "out_partition")?, required(out, "out")?);
    let (id, array) = match Location::from_tier(tier)? {
        Location::Device => to_device()?.unzip(),
        Location::Host => to_host()?.map(|(id, batch)| (id, host_array(batch))).unzip(),
    };
    *partition = id.map_or(u32::MAX, |id| id.0);
    out.write(array.unwrap_or_else(ArrowDeviceArray::empty));
    Ok(())
}

/// Writes the first `capacity` partitions to `out`, and how many there are to `out_count`.
///
/// # Safety
/// Unless it is null, `out` must have room for `capacity` numbers.
pub(crate) unsafe fn write_partitions(
    partitions: impl ExactSizeIterator<Item = PartitionId>,
    capacity: usize,
    out: *mut u32,
    out_count: Option<&mut usize>,
) -> Result<()> {
    // SAFETY: `out` is null or has room for `capacity` numbers, which this function requires.
    let out = unsafe { slice_mut(out, capacity, "out")? };
    *required(out_count, "out_count")? = partitions.len();
    out.iter_mut().zip(partitions).for_each(|(out, id)| *out = id.0);
    Ok(())
}

pub(crate) fn empty_table(
    operator: &dyn Operator,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
) -> Result<()> {
    required(out, "out")?.write(Location::from_tier(tier)?.export(&operator.empty_table()?)?);
    Ok(())
}
