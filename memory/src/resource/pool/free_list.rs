//! Free blocks, found by size and joined with their neighbours.
//!
//! Sizes fall into narrow classes, and a bitmap finds the next class that has any. Most classes
//! hold one block, and a crowded one keeps its others in a tree.

use std::collections::BTreeSet;

use super::blocks::{BlockId, Blocks};

const CLASSES_PER_DOUBLING: usize = 64;

/// No two of its blocks are neighbours.
#[derive(Debug)]
pub(super) struct FreeList {
    number: u64,
    len: usize,
    /// Which doublings of the size have blocks.
    occupied: u64,
    doublings: [Option<Box<Doubling>>; usize::BITS as usize],
}

/// A block's length and id.
type Entry = (usize, BlockId);

#[derive(Debug)]
struct Doubling {
    /// Which classes have a block, and which have more than one.
    occupied: u64,
    crowded: u64,
    smallest: [Entry; CLASSES_PER_DOUBLING],
    others: [BTreeSet<Entry>; CLASSES_PER_DOUBLING],
}

impl Doubling {
    fn new() -> Box<Self> {
        let (smallest, others) = ([(0, 0); _], [const { BTreeSet::new() }; _]);
        Box::new(Doubling { occupied: 0, crowded: 0, smallest, others })
    }

    /// The smallest block of at least `len` bytes, which is a length of this class.
    fn best_fit(&self, class: usize, len: usize) -> Option<BlockId> {
        if has(self.occupied, class) && self.smallest[class].0 >= len {
            return Some(self.smallest[class].1);
        }
        if has(self.crowded, class)
            && let Some(&(_, id)) = self.others[class].range((len, 0)..).next()
        {
            return Some(id);
        }
        next_after(self.occupied, class).map(|class| self.smallest[class].1)
    }

    fn add(&mut self, class: usize, mut entry: Entry) {
        if has(self.occupied, class) {
            self.others[class].insert(entry.max(self.smallest[class]));
            self.crowded |= 1 << class;
            entry = entry.min(self.smallest[class]);
        }
        self.smallest[class] = entry;
        self.occupied |= 1 << class;
    }

    fn remove(&mut self, class: usize, entry: Entry) {
        if !has(self.crowded, class) {
            self.occupied &= !(1 << class);
            return;
        }
        let others = &mut self.others[class];
        if entry == self.smallest[class] {
            self.smallest[class] = others.pop_first().expect("the class is crowded");
        } else {
            others.remove(&entry);
        }
        self.crowded &= !(u64::from(others.is_empty()) << class);
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let classes = (0..CLASSES_PER_DOUBLING).filter(|&class| has(self.occupied, class));
        classes.flat_map(|class| self.others[class].iter().chain([&self.smallest[class]]))
    }
}

impl FreeList {
    /// No other list of the same blocks may have this number.
    pub(super) fn new(number: u64) -> Self {
        FreeList { number, len: 0, occupied: 0, doublings: [const { None }; _] }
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
        let own = Some(self.number);
        if let Some(after) = blocks[id].after.filter(|&after| blocks[after].list == own) {
            self.remove(after, blocks);
            blocks.join(id, after);
        }
        if let Some(before) = blocks[id].before.filter(|&before| blocks[before].list == own) {
            self.remove(before, blocks);
            blocks.join(before, id);
            id = before;
        }
        self.add(id, blocks);
    }

    pub(super) fn absorb(&mut self, mut other: FreeList, blocks: &mut Blocks) {
        if other.len > self.len {
            std::mem::swap(self, &mut other);
        }
        other.ids().for_each(|id| self.insert(id, blocks));
    }

    /// Removes the block if it is here and is its whole slab, and says whether it was.
    pub(super) fn take_slab(&mut self, id: BlockId, blocks: &mut Blocks) -> bool {
        let is_unused = blocks[id].list == Some(self.number) && blocks[id].after.is_none();
        if is_unused {
            self.remove(id, blocks);
        }
        is_unused
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = BlockId> {
        self.doublings.iter().flatten().flat_map(|doubling| doubling.entries()).map(|&(_, id)| id)
    }

    fn best_fit(&self, len: usize) -> Option<BlockId> {
        let (index, class) = class_of(len);
        let own = self.doublings[index].as_ref().and_then(|own| own.best_fit(class, len));
        own.or_else(|| self.doublings[next_after(self.occupied, index)?].as_ref()?.best_fit(0, 0))
    }

    fn add(&mut self, id: BlockId, blocks: &mut Blocks) {
        let (index, class) = class_of(blocks[id].len);
        self.doublings[index].get_or_insert_with(Doubling::new).add(class, (blocks[id].len, id));
        self.occupied |= 1 << index;
        self.len += 1;
        blocks[id].list = Some(self.number);
    }

    fn remove(&mut self, id: BlockId, blocks: &mut Blocks) {
        let (index, class) = class_of(blocks[id].len);
        let doubling = self.doublings[index].as_mut().expect("the block was added");
        doubling.remove(class, (blocks[id].len, id));
        self.occupied &= !(u64::from(doubling.occupied == 0) << index);
        self.len -= 1;
        blocks[id].list = None;
    }
}

fn has(bits: u64, bit: usize) -> bool {
    bits >> bit & 1 == 1
}

fn next_after(bits: u64, bit: usize) -> Option<usize> {
    let above = bits & !1 << bit;
    (above != 0).then(|| above.trailing_zeros() as usize)
}

/// The position of a length's highest bit, and the bits that follow it.
fn class_of(len: usize) -> (usize, usize) {
    let doubling = len.ilog2();
    (doubling as usize, (len >> (doubling - CLASSES_PER_DOUBLING.ilog2())) % CLASSES_PER_DOUBLING)
}
