//! Packs one slice: lays out each owner's parts from the counts that the device found.

use std::sync::Arc;

use gpushuffle_memory::Buffer;

use crate::assignment::Assignment;
use crate::backend::{Backend, Destination, Destinations, Plan};
use crate::dictionary::Translation;
use crate::packed::IndexRecord;
use crate::table::TableView;
use crate::{Packed, Result};

/// The host memory that packing any slice takes: its totals, destinations and index.
pub(crate) fn host_bytes(plan: &Plan) -> usize {
    plan.cells() * (4 + size_of::<Destination>())
        + plan.partitions() * 4 * IndexRecord::words(&plan.layout)
}

/// Returns a [`Packed`] for each owner that gets rows.
///
/// # Safety
/// `table` and `assignment` must meet the conditions of [`Backend::pack`].
pub(crate) unsafe fn pack_slice(
    plan: &Plan,
    backend: &dyn Backend,
    table: &TableView,
    assignment: &Assignment,
) -> Result<Vec<Packed>> {
    let context = &plan.context;
    let _arrays = context.reserve_host(host_bytes(plan))?;
    let mut allocations = Vec::new();
    let mut allocate_parts = |totals: &[u32]| {
        let mut destinations = vec![Destination::default(); plan.cells()];
        for owner in 0..plan.partitioning.owners {
            let parts = lay_out(plan, owner, totals, &mut destinations)?;
            allocations.extend(parts.map(|parts| (owner, parts)));
        }
        Ok(Destinations { of_cells: destinations, parts: plan.partitions() })
    };
    // SAFETY: the caller guarantees the table and the assignment. `lay_out` sizes the destinations
    // for the totals, in new allocations that `allocations` keeps.
    unsafe { backend.pack(plan, table, assignment, &mut allocate_parts)? };
    let to_packed = |(owner, (allocation, index)): (_, (_, Vec<_>))| {
        let (data, identity) =
            (Arc::new(context.spillable(allocation)?), Translation::identity(&plan.dictionaries));
        Packed::new(&plan.layout, identity, owner, data, &index)
    };
    allocations.into_iter().map(to_packed).collect()
}

/// Allocates one owner's parts and fills in their destinations. Returns the allocation and its
/// index, or `None` if the owner gets no rows.
fn lay_out(
    plan: &Plan,
    owner: usize,
    totals: &[u32],
    destinations: &mut [Destination],
) -> Result<Option<(Buffer, Vec<u32>)>> {
    let geometry = &plan.layout.packed;
    let with_rows = || plan.partitioning.owned_by(owner).filter(|id| totals[id.index()] > 0);
    let mut index = Vec::with_capacity(with_rows().count() * IndexRecord::words(&plan.layout));
    let mut end = 0;
    for id in with_rows() {
        let (start, cells) = (end, (id.index()..plan.cells()).step_by(plan.partitions()));
        end += geometry.header_bytes;
        for (section, cell) in cells.clone().enumerate() {
            destinations[cell] = Destination { address: end, count: totals[cell], first: 0 };
            end += geometry.section_bytes(section, totals[cell] as usize);
        }
        IndexRecord::push(&mut index, id, start..end, cells.map(|cell| &totals[cell]));
    }
    if index.is_empty() {
        return Ok(None);
    }
    let allocation = plan.context.allocate(end)?;
    for destinations in destinations.chunks_mut(plan.partitions()) {
        with_rows().for_each(|id| destinations[id.index()].address += allocation.address());
    }
    Ok(Some((allocation, index)))
}
