//! Reads scattered offsets from a GPU with one copy. A copy for each would take 12 µs.

use gpushuffle_memory::Context;

use super::abi::{GatherOffsets, OFFSETS_PER_GATHER};
use super::grid;
use super::kernels::Kernels;
use crate::Result;

/// The offset at each address, which has a `width` of 4 or 8 bytes. It waits for the device.
///
/// # Safety
/// Each must be aligned memory of the context's GPU that is allocated, and ready in the order of its stream.
pub(crate) unsafe fn gather_offsets(
    context: &Context,
    addresses: &[usize],
    width: usize,
) -> Result<Vec<usize>> {
    let kernel = Kernels::load(context.device())?.gather_offsets;
    let gathered = context.allocate(8 * addresses.len())?;
    for (at, some) in addresses.chunks(OFFSETS_PER_GATHER).enumerate() {
        let argument = GatherOffsets {
            addresses: std::array::from_fn(|at| some.get(at).copied().unwrap_or(0)),
            out: gathered.address() + 8 * OFFSETS_PER_GATHER * at,
            count: some.len(),
            width,
        };
        // SAFETY: the caller guarantees the addresses, and the output has room for an offset of each.
        unsafe { kernel.launch(context.stream(), grid(1, OFFSETS_PER_GATHER), &argument)? };
    }
    let mut offsets = vec![0; addresses.len()];
    gathered.read(0, bytemuck::cast_slice_mut(&mut offsets))?;
    Ok(offsets)
}
