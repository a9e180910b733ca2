//! The bodies of the calls that a shuffler and a result share.

use std::mem::MaybeUninit;

use gpushuffle::PartitionId;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::Operator;

use crate::boundary::required;
use crate::error::Result;
use crate::memory::gsh_tier;
use crate::table::{Place, on_host};

/// Writes a released array once the partition has no rows left.
pub(crate) fn extract_piece(
    operator: &dyn Operator,
    partition: u32,
    max_bytes: usize,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
) -> Result<()> {
    let (out, id) = (required(out, "out")?, PartitionId(partition));
    let piece = match Place::of(tier)? {
        Place::Device => operator.extract_piece(id, max_bytes)?,
        Place::Host => operator.extract_piece(id, max_bytes)?.map(on_host),
    };
    out.write(piece.unwrap_or_else(ArrowDeviceArray::empty));
    Ok(())
}

pub(crate) fn empty_table(
    operator: &dyn Operator,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
) -> Result<()> {
    required(out, "out")?.write(Place::of(tier)?.export(&operator.empty_table()?)?);
    Ok(())
}
