//! The small tables that a slice's kernels read. They go in one copy, since each stalls the stream.

use bytemuck::{NoUninit, cast_slice};
use gpushuffle_memory::Buffer;

use crate::Result;
use crate::backend::Plan;

const ALIGNMENT: usize = 16;

/// Where a table lies among the others.
#[derive(Clone, Copy)]
pub(super) struct TableId(usize);

pub(super) struct Tables(Vec<u8>);

pub(super) struct Uploaded(Buffer);

impl Tables {
    /// The outlines of the packed sections.
    pub(super) const OUTLINES: TableId = TableId(0);

    pub(super) fn new(plan: &Plan) -> Self {
        let mut tables = Tables(Vec::new());
        tables.push(&plan.layout.packed.outlines);
        tables
    }

    pub(super) fn push(&mut self, entries: &[impl NoUninit]) -> TableId {
        let start = self.0.len().next_multiple_of(ALIGNMENT);
        self.0.resize(start, 0);
        self.0.extend_from_slice(cast_slice(entries));
        TableId(start)
    }

    pub(super) fn upload(self, plan: &Plan) -> Result<Uploaded> {
        Ok(Uploaded(plan.context.upload(self.0.len(), &[(0, &self.0)])?))
    }
}

impl Uploaded {
    pub(super) fn address(&self, table: TableId) -> usize {
        self.0.address() + table.0
    }
}
