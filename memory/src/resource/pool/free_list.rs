//! Free blocks, found by size and joined with their neighbours.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

/// A range of addresses within one slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Block {
    pub(super) len: usize,
    pub(super) start: usize,
}

impl Block {
    fn end(self) -> usize {
        self.start + self.len
    }
}

/// The length of each slab, by its address.
pub(super) type Slabs = FxHashMap<usize, usize>;

/// No two of its blocks touch, except across the edge of a slab.
#[derive(Debug, Default)]
pub(super) struct FreeList {
    by_len: BTreeSet<Block>,
    len_by_start: FxHashMap<usize, usize>,
    start_by_end: FxHashMap<usize, usize>,
}

impl FreeList {
    /// Cuts `len` bytes from the smallest block that has them, the lowest among equals.
    pub(super) fn take(&mut self, len: usize) -> Option<usize> {
        let block = *self.by_len.range(Block { len, start: 0 }..).next()?;
        self.remove(block);
        if block.len > len {
            self.add(Block { len: block.len - len, start: block.start + len });
        }
        Some(block.start)
    }

    pub(super) fn has_room_for(&self, len: usize) -> bool {
        self.by_len.last().is_some_and(|largest| largest.len >= len)
    }

    pub(super) fn insert(&mut self, mut block: Block, slabs: &Slabs) {
        if let Some(&start) = self.start_by_end.get(&block.start)
            && !slabs.contains_key(&block.start)
        {
            let before = Block { len: block.start - start, start };
            self.remove(before);
            block = Block { len: before.len + block.len, start };
        }
        if let Some(&len) = self.len_by_start.get(&block.end())
            && !slabs.contains_key(&block.end())
        {
            self.remove(Block { len, start: block.end() });
            block.len += len;
        }
        self.add(block);
    }

    pub(super) fn absorb(&mut self, mut other: FreeList, slabs: &Slabs) {
        if other.by_len.len() > self.by_len.len() {
            std::mem::swap(self, &mut other);
        }
        other.by_len.into_iter().for_each(|block| self.insert(block, slabs));
    }

    /// Removes the block if it is free as a whole, and says whether it was.
    pub(super) fn take_exact(&mut self, block: Block) -> bool {
        let free = self.by_len.contains(&block);
        if free {
            self.remove(block);
        }
        free
    }

    #[cfg(test)]
    pub(super) fn blocks(&self) -> impl Iterator<Item = Block> {
        self.by_len.iter().copied()
    }

    fn add(&mut self, block: Block) {
        self.by_len.insert(block);
        self.len_by_start.insert(block.start, block.len);
        self.start_by_end.insert(block.end(), block.start);
    }

    fn remove(&mut self, block: Block) {
        self.by_len.remove(&block);
        self.len_by_start.remove(&block.start);
        self.start_by_end.remove(&block.end());
    }
}
