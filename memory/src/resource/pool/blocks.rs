//! The blocks that slabs are split into, each linked to its neighbours so that free ones can merge.

use std::ops::{Index, IndexMut};

pub(super) type BlockId = u32;

/// A range of addresses within one slab.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) before: Option<BlockId>,
    pub(super) after: Option<BlockId>,
    /// The id of the free list that holds it, or `None` while it is allocated.
    pub(super) list: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Blocks {
    blocks: Vec<Block>,
    spare_ids: Vec<BlockId>,
}

impl Blocks {
    pub(super) fn add_slab(&mut self, start: usize, len: usize) -> BlockId {
        self.add(Block { start, len, before: None, after: None, list: None })
    }

    /// Forgets a block that is its whole slab.
    pub(super) fn remove_slab(&mut self, id: BlockId) {
        self.spare_ids.push(id);
    }

    /// Shortens a block to `len`, and returns a new one for the rest.
    pub(super) fn split(&mut self, id: BlockId, len: usize) -> BlockId {
        let whole = self[id];
        let (start, before) = (whole.start + len, Some(id));
        let rest = self.add(Block { start, len: whole.len - len, before, ..whole });
        self[id] = Block { len, after: Some(rest), ..whole };
        if let Some(after) = whole.after {
            self[after].before = Some(rest);
        }
        rest
    }

    /// Merges `next` into `id`, the block before it. So a slab's first block always keeps its id.
    pub(super) fn merge(&mut self, id: BlockId, next: BlockId) {
        let Block { len, after, .. } = self[next];
        self[id].len += len;
        self[id].after = after;
        if let Some(after) = after {
            self[after].before = Some(id);
        }
        self.spare_ids.push(next);
    }

    fn add(&mut self, block: Block) -> BlockId {
        let Some(id) = self.spare_ids.pop() else {
            self.blocks.push(block);
            return (self.blocks.len() - 1) as BlockId;
        };
        self[id] = block;
        id
    }
}

impl Index<BlockId> for Blocks {
    type Output = Block;

    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id as usize]
    }
}

impl IndexMut<BlockId> for Blocks {
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.blocks[id as usize]
    }
}
