//! Rewrites the indices of one dictionary as those of another.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice};
use gpushuffle_memory::internal::upload_into;
use gpushuffle_memory::{Buffer, Context, Spillable};
use rustc_hash::FxHashMap;

use super::Merged;
use crate::Result;
use crate::backend::{Backend, Plan};
use crate::table::unsigned;

const INDICES_PER_TASK: usize = 1 << 14;

/// The new index for each old one.
pub(crate) struct Remap {
    on_host: Buffer,
    on_device: Spillable,
}

/// A remap for each of a layout's dictionaries whose indices change.
#[derive(Clone)]
pub(crate) struct Remaps(Option<Arc<[Option<Arc<Remap>>]>>);

/// A range of indices on the device, and where their remapped copies go, which may be the same.
pub(crate) struct Indices {
    pub(crate) remap: Arc<Remap>,
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) count: usize,
    pub(crate) width: usize,
}

/// A back end's unit of remapping. `remap.cuh` has the same struct.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RemapTask {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) mapping: usize,
    pub(crate) mapping_len: usize,
    pub(crate) count: u32,
    pub(crate) width: u32,
}

impl Remap {
    pub(super) fn new(context: &Context, mapping: &[u32]) -> Result<Arc<Self>> {
        let bytes = cast_slice(mapping);
        let mut on_host = context.allocate_host(bytes.len())?;
        on_host.write(0, bytes)?;
        let on_device = context.spillable(context.upload(bytes.len(), &[(0, bytes)])?)?;
        Ok(Arc::new(Remap { on_host, on_device }))
    }

    fn mapping(&self) -> &[u32] {
        cast_slice(self.on_host.as_slice().expect("it is host memory"))
    }

    pub(crate) fn len(&self) -> usize {
        self.mapping().len()
    }

    pub(crate) fn get(&self, index: usize) -> usize {
        new_index(self.mapping(), index)
    }

    pub(crate) fn apply(&self, indices: &mut [u8], width: usize) {
        remap_on_host(self.mapping(), indices, width)
    }
}

/// An index out of range maps to zero, because the index under a null may be anything.
fn new_index(mapping: &[u32], index: usize) -> usize {
    mapping.get(index).map_or(0, |&new_index| new_index as usize)
}

pub(crate) fn remap_on_host(mapping: &[u32], indices: &mut [u8], width: usize) {
    fn of_width<const WIDTH: usize>(mapping: &[u32], indices: &mut [u8]) {
        for index in indices.as_chunks_mut::<WIDTH>().0 {
            let new = new_index(mapping, unsigned(index)).to_le_bytes();
            index.copy_from_slice(&new[..WIDTH]);
        }
    }
    match width {
        1 => of_width::<1>(mapping, indices),
        2 => of_width::<2>(mapping, indices),
        4 => of_width::<4>(mapping, indices),
        _ => of_width::<8>(mapping, indices),
    }
}

impl Remaps {
    pub(crate) const NONE: Self = Remaps(None);

    pub(crate) fn of_merged(merged: &[Arc<Merged>]) -> Self {
        let has_any = merged.iter().any(|merged| merged.remap.is_some());
        Remaps(has_any.then(|| merged.iter().map(|merged| merged.remap.clone()).collect()))
    }

    pub(crate) fn of(&self, dict_id: usize) -> Option<&Remap> {
        self.shared(dict_id).map(|remap| &**remap)
    }

    pub(crate) fn shared(&self, dict_id: usize) -> Option<&Arc<Remap>> {
        self.0.as_ref()?[dict_id].as_ref()
    }

    pub(super) fn followed_by(&self, context: &Context, next: &Self, count: usize) -> Result<Self> {
        let both = |dict_id: usize| match (self.shared(dict_id), next.shared(dict_id)) {
            (Some(first), Some(next)) => {
                let mapping = first.mapping().iter().map(|&at| next.get(at as usize) as u32);
                Remap::new(context, &Vec::from_iter(mapping)).map(Some)
            }
            (first, next) => Ok(first.or(next).cloned()),
        };
        Ok(Remaps(Some((0..count).map(both).collect::<Result<_>>()?)))
    }
}

/// Remaps any number of ranges in one launch.
///
/// # Safety
/// The indices must be ready, their destinations disjoint and used by nothing else, and both must
/// stay allocated in the order of the plan's stream. The remaps must be of the plan's context.
pub(crate) unsafe fn remap_on_device(
    plan: &Plan,
    backend: &dyn Backend,
    all: &[Indices],
) -> Result<()> {
    let count: usize = all.iter().map(|indices| indices.count.div_ceil(INDICES_PER_TASK)).sum();
    if count == 0 {
        return Ok(());
    }
    let (mut ranges, mut range_of) = (Vec::new(), FxHashMap::default());
    for Indices { remap, .. } in all {
        range_of.entry(Arc::as_ptr(remap)).or_insert_with(|| {
            ranges.push((&remap.on_device, 0..remap.on_device.len()));
            ranges.len() - 1
        });
    }
    // Allocated first, because what has been fetched cannot be spilled to make room.
    let mut buffer = plan.context.allocate(count * size_of::<RemapTask>())?;
    let fetched = plan.context.fetch(&ranges)?;
    let mut tasks = Vec::with_capacity(count);
    for Indices { remap, from, to, count, width } in all {
        tasks.extend((0..*count).step_by(INDICES_PER_TASK).map(|done| RemapTask {
            from: from + done * width,
            to: to + done * width,
            mapping: fetched.addresses()[range_of[&Arc::as_ptr(remap)]],
            mapping_len: remap.len(),
            count: (count - done).min(INDICES_PER_TASK) as u32,
            width: *width as u32,
        }));
    }
    upload_into(&plan.context, &mut buffer, &[(0, cast_slice(&tasks))])?;
    // SAFETY: the tasks cut the caller's ranges into disjoint pieces. The tasks and the fetched
    // mappings are freed in the stream's order.
    unsafe { backend.remap(plan, buffer.address(), count) }
}
