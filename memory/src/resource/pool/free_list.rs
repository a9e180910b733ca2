//! A best-fit free list that merges neighbouring blocks.
//!
//! Block lengths are indexed in two levels: a group for each power of two, split into 64 bins. A
//! bitmap at each level finds the next bin that is not empty. Most bins hold one block, so the
//! smallest is stored inline, and any others in a tree.

use std::collections::BTreeSet;

use super::blocks::{BlockId, Blocks};

const BINS_PER_GROUP: usize = 64;

/// A set of free blocks. No two are neighbours, because `insert` merges those.
#[derive(Debug)]
pub(super) struct FreeList {
    list_id: u64,
    len: usize,
    /// A bit for each group that has blocks.
    occupied: u64,
    groups: [Option<Box<BinGroup>>; usize::BITS as usize],
}

/// A block's length and id.
type Entry = (usize, BlockId);

/// The bins for lengths from one power of two up to the next.
#[derive(Debug)]
struct BinGroup {
    /// A bit for each bin that has a block.
    occupied: u64,
    /// A bit for each bin that has more than one.
    has_others: u64,
    smallest: [Entry; BINS_PER_GROUP],
    others: [BTreeSet<Entry>; BINS_PER_GROUP],
}

impl BinGroup {
    fn new() -> Box<Self> {
        let (smallest, others) = ([(0, 0); _], [const { BTreeSet::new() }; _]);
        Box::new(BinGroup { occupied: 0, has_others: 0, smallest, others })
    }

    /// The group's smallest block of at least `len` bytes. `bin` is the bin that `len` falls in.
    fn best_fit(&self, bin: usize, len: usize) -> Option<BlockId> {
        if has_bit(self.occupied, bin) && self.smallest[bin].0 >= len {
            return Some(self.smallest[bin].1);
        }
        if has_bit(self.has_others, bin)
            && let Some(&(_, id)) = self.others[bin].range((len, 0)..).next()
        {
            return Some(id);
        }
        next_bit(self.occupied, bin).map(|bin| self.smallest[bin].1)
    }

    fn add(&mut self, bin: usize, mut entry: Entry) {
        if has_bit(self.occupied, bin) {
            self.others[bin].insert(entry.max(self.smallest[bin]));
            self.has_others |= 1 << bin;
            entry = entry.min(self.smallest[bin]);
        }
        self.smallest[bin] = entry;
        self.occupied |= 1 << bin;
    }

    fn remove(&mut self, bin: usize, entry: Entry) {
        if !has_bit(self.has_others, bin) {
            self.occupied &= !(1 << bin);
            return;
        }
        let others = &mut self.others[bin];
        if entry == self.smallest[bin] {
            self.smallest[bin] = others.pop_first().expect("the bin has more than one block");
        } else {
            others.remove(&entry);
        }
        self.has_others &= !(u64::from(others.is_empty()) << bin);
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let bins = (0..BINS_PER_GROUP).filter(|&bin| has_bit(self.occupied, bin));
        bins.flat_map(|bin| self.others[bin].iter().chain([&self.smallest[bin]]))
    }
}

impl FreeList {
    /// `list_id` must be unique among the lists that share one [`Blocks`].
    pub(super) fn new(list_id: u64) -> Self {
        FreeList { list_id, len: 0, occupied: 0, groups: [const { None }; _] }
    }

    /// Cuts `len` bytes from the smallest block that has them.
    pub(super) fn take(&mut self, len: usize, blocks: &mut Blocks) -> Option<BlockId> {
        let id = self.best_fit(len)?;
        self.remove(id, blocks);
        if blocks[id].len > len {
            let rest = blocks.split(id, len);
            self.add(rest, blocks);
        }
        Some(id)
    }

    pub(super) fn has_room_for(&self, len: usize) -> bool {
        self.best_fit(len).is_some()
    }

    pub(super) fn insert(&mut self, mut id: BlockId, blocks: &mut Blocks) {
        let this_list = Some(self.list_id);
        if let Some(after) = blocks[id].after.filter(|&after| blocks[after].list == this_list) {
            self.remove(after, blocks);
            blocks.merge(id, after);
        }
        if let Some(before) = blocks[id].before.filter(|&before| blocks[before].list == this_list) {
            self.remove(before, blocks);
            blocks.merge(before, id);
            id = before;
        }
        self.add(id, blocks);
    }

    pub(super) fn merge_from(&mut self, mut other: FreeList, blocks: &mut Blocks) {
        if other.len > self.len {
            std::mem::swap(self, &mut other);
        }
        other.ids().for_each(|id| self.insert(id, blocks));
    }

    /// Removes the block if it is here and is its whole slab, and says whether it was.
    pub(super) fn take_slab(&mut self, id: BlockId, blocks: &mut Blocks) -> bool {
        let is_unused = blocks[id].list == Some(self.list_id) && blocks[id].after.is_none();
        if is_unused {
            self.remove(id, blocks);
        }
        is_unused
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = BlockId> {
        self.groups.iter().flatten().flat_map(|group| group.entries()).map(|&(_, id)| id)
    }

    fn best_fit(&self, len: usize) -> Option<BlockId> {
        let (index, bin) = bin_of(len);
        let near = self.groups[index].as_ref().and_then(|group| group.best_fit(bin, len));
        near.or_else(|| self.groups[next_bit(self.occupied, index)?].as_ref()?.best_fit(0, 0))
    }

    fn add(&mut self, id: BlockId, blocks: &mut Blocks) {
        let (index, bin) = bin_of(blocks[id].len);
        self.groups[index].get_or_insert_with(BinGroup::new).add(bin, (blocks[id].len, id));
        self.occupied |= 1 << index;
        self.len += 1;
        blocks[id].list = Some(self.list_id);
    }

    fn remove(&mut self, id: BlockId, blocks: &mut Blocks) {
        let (index, bin) = bin_of(blocks[id].len);
        let group = self.groups[index].as_mut().expect("the block was added");
        group.remove(bin, (blocks[id].len, id));
        self.occupied &= !(u64::from(group.occupied == 0) << index);
        self.len -= 1;
        blocks[id].list = None;
    }
}

fn has_bit(bits: u64, bit: usize) -> bool {
    bits >> bit & 1 == 1
}

fn next_bit(bits: u64, bit: usize) -> Option<usize> {
    let above = bits & !1 << bit;
    (above != 0).then(|| above.trailing_zeros() as usize)
}

/// A length's group and bin: the position of its highest bit, and the six bits below that.
fn bin_of(len: usize) -> (usize, usize) {
    let group = len.ilog2();
    (group as usize, (len >> (group - BINS_PER_GROUP.ilog2())) % BINS_PER_GROUP)
}
