//! Packs one slice: lays out each owner's parts from the counts that the device found.

use gpushuffle_memory::Buffer;

use crate::backend::{Backend, Place, Plan};
use crate::packed::Index;
use crate::table::View;
use crate::{Packed, Result};

/// The host memory that packing takes for each section of each partition.
pub(crate) const HOST_BYTES_PER_CELL: usize = size_of::<u32>() + size_of::<Place>();

/// Appends a [`Packed`] for each owner that gets rows.
///
/// # Safety
/// As for the table of [`Backend::pack`].
pub(crate) unsafe fn pack_slice(
    plan: &Plan,
    backend: &dyn Backend,
    table: &View,
    out: &mut Vec<Packed>,
) -> Result<()> {
    let _tables = plan.context.reserve_host(plan.cells() * HOST_BYTES_PER_CELL)?;
    let mut shares = Vec::new();
    let mut place = |totals: &[u32]| {
        let mut places = vec![Place::default(); plan.cells()];
        for owner in 0..plan.partitioning.owners {
            if let Some((buffer, index)) = lay_out(plan, owner, totals, &mut places)? {
                shares.push((owner, buffer, index));
            }
        }
        Ok(places)
    };
    // SAFETY: the caller vouches for the table, and `shares` holds the memory of the places.
    unsafe { backend.pack(plan, table, &mut place)? };
    for (owner, buffer, index) in shares {
        let data = plan.context.spillable(buffer)?;
        out.push(Packed { layout: plan.layout.clone(), owner, data, index });
    }
    Ok(())
}

/// Allocates one owner's parts and fills in their places, unless it gets no rows.
fn lay_out(
    plan: &Plan,
    owner: usize,
    totals: &[u32],
    places: &mut [Place],
) -> Result<Option<(Buffer, Index)>> {
    let (geometry, sections) = (&plan.layout.packed, plan.layout.sections.len());
    let with_rows = || plan.partitioning.owned_by(owner).filter(|id| totals[id.index()] > 0);
    let parts = with_rows().count();
    if parts == 0 {
        return Ok(None);
    }
    let mut index = Index {
        _memory: plan.context.reserve_host(Index::bytes(parts, sections))?,
        partitions: Vec::with_capacity(parts),
        offsets: Vec::with_capacity(parts + 1),
        counts: Vec::with_capacity(parts * sections),
    };
    let mut end = 0;
    for id in with_rows() {
        index.partitions.push(id);
        index.offsets.push(end);
        end += geometry.header_bytes;
        for section in 0..sections {
            let cell = section * plan.partitions() + id.index();
            places[cell] = Place { address: end, count: totals[cell], first: 0 };
            index.counts.push(totals[cell]);
            end += geometry.section_bytes(section, totals[cell] as usize);
        }
    }
    index.offsets.push(end);

    let buffer = plan.context.allocate(end)?;
    for places in places.chunks_mut(plan.partitions()) {
        index.partitions.iter().for_each(|id| places[id.index()].address += buffer.address());
    }
    Ok(Some((buffer, index)))
}
