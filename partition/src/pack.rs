//! Packs one slice: lays out each owner's parts from the counts that the device found.

use std::sync::Arc;

use gpushuffle_memory::Buffer;

use crate::assignment::Assignment;
use crate::backend::{Backend, Place, Plan};
use crate::dictionary::Translation;
use crate::packed::Record;
use crate::table::View;
use crate::{Packed, Result};

/// The host memory that packing any slice takes: its totals, places and index.
pub(crate) fn host_bytes(plan: &Plan) -> usize {
    plan.cells() * (4 + size_of::<Place>()) + plan.partitions() * 4 * Record::words(&plan.layout)
}

/// A [`Packed`] for each owner that gets rows.
///
/// # Safety
/// As for the table and the assignment of [`Backend::pack`].
pub(crate) unsafe fn pack_slice(
    plan: &Plan,
    backend: &dyn Backend,
    table: &View,
    assignment: &Assignment,
) -> Result<Vec<Packed>> {
    let context = &plan.context;
    let _tables = context.reserve_host(host_bytes(plan))?;
    let mut shares = Vec::new();
    let mut place = |totals: &[u32]| {
        let mut places = vec![Place::default(); plan.cells()];
        for owner in 0..plan.partitioning.owners {
            shares.extend(lay_out(plan, owner, totals, &mut places)?.map(|share| (owner, share)));
        }
        Ok(places)
    };
    // SAFETY: the caller vouches for the table, and `shares` holds the memory of the places.
    unsafe { backend.pack(plan, table, assignment, &mut place)? };
    let seal = |(owner, (buffer, index)): (_, (_, Vec<_>))| {
        let (data, own) =
            (Arc::new(context.spillable(buffer)?), Translation::identity(&plan.dictionaries));
        Packed::new(&plan.layout, own, owner, data, &index)
    };
    shares.into_iter().map(seal).collect()
}

/// Allocates one owner's parts and fills in their places, unless it gets no rows. Also returns
/// their index.
fn lay_out(
    plan: &Plan,
    owner: usize,
    totals: &[u32],
    places: &mut [Place],
) -> Result<Option<(Buffer, Vec<u32>)>> {
    let geometry = &plan.layout.packed;
    let with_rows = || plan.partitioning.owned_by(owner).filter(|id| totals[id.index()] > 0);
    let mut index = Vec::with_capacity(with_rows().count() * Record::words(&plan.layout));
    let mut end = 0;
    for id in with_rows() {
        let (start, cells) = (end, (id.index()..plan.cells()).step_by(plan.partitions()));
        end += geometry.header_bytes;
        for (section, cell) in cells.clone().enumerate() {
            places[cell] = Place { address: end, count: totals[cell], first: 0 };
            end += geometry.section_bytes(section, totals[cell] as usize);
        }
        Record::push(&mut index, id, start..end, cells.map(|cell| totals[cell]));
    }
    if index.is_empty() {
        return Ok(None);
    }
    let buffer = plan.context.allocate(end)?;
    for places in places.chunks_mut(plan.partitions()) {
        with_rows().for_each(|id| places[id.index()].address += buffer.address());
    }
    Ok(Some((buffer, index)))
}
