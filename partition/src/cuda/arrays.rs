//! Gathers the small arrays that a slice's kernels read into one upload, because each upload stalls
//! the stream.

use bytemuck::{NoUninit, cast_slice};
use gpushuffle_memory::Buffer;

use crate::Result;
use crate::backend::Plan;

const ALIGNMENT: usize = 16;

/// An array's byte offset in the upload.
#[derive(Clone, Copy)]
pub(super) struct ArrayId(usize);

pub(super) struct KernelArrays(Vec<u8>);

pub(super) struct UploadedArrays(Buffer);

impl KernelArrays {
    /// The geometry of each packed section, which is always the first array.
    pub(super) const GEOMETRIES: ArrayId = ArrayId(0);

    pub(super) fn new(plan: &Plan) -> Self {
        let mut arrays = KernelArrays(Vec::new());
        arrays.push(&plan.layout.packed.sections);
        arrays
    }

    pub(super) fn push(&mut self, entries: &[impl NoUninit]) -> ArrayId {
        let start = self.0.len().next_multiple_of(ALIGNMENT);
        self.0.resize(start, 0);
        self.0.extend_from_slice(cast_slice(entries));
        ArrayId(start)
    }

    pub(super) fn upload(self, plan: &Plan) -> Result<UploadedArrays> {
        Ok(UploadedArrays(plan.context.upload(self.0.len(), &[(0, &self.0)])?))
    }
}

impl UploadedArrays {
    pub(super) fn address(&self, array: ArrayId) -> usize {
        self.0.address() + array.0
    }
}
