//! Builds one column chunk's dictionary, with its entries in the order of their first values.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::leaf::{Leaf, Selection, Storing};
use super::{Task, array, array_mut, little_endian};

/// One in this many distinct values is counted, to tell whether they are too many.
const SAMPLING: u64 = 32;
/// Most columns that repeat show it within this many values.
const GLANCE: usize = 4096;
/// A string of up to this many bytes fits in a word, with its length.
const SHORT: usize = 7;
/// Of a long value, only this much at each end is hashed.
const END_BYTES: usize = 128;

/// Leaves `entry_count` as it was if the dictionary would pass either maximum.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct EncodeDictionary {
    /// Not of booleans.
    pub(crate) leaf: Leaf,
    /// A [`Selection`] for each of `page_count`.
    pub(crate) pages: usize,
    /// Gets 4 bytes for each of the pages' values.
    pub(crate) codes: usize,
    /// On a GPU, scratch of 4 bytes for each of [`EncodeDictionary::slots_for`].
    pub(crate) slots: usize,
    /// Gets the leaf's index of each entry.
    pub(crate) entries: usize,
    pub(crate) page_count: u32,
    pub(crate) slot_count: u32,
    pub(crate) max_entries: u32,
    pub(crate) max_bytes: u32,
    pub(crate) entry_count: u32,
    /// Of the dictionary's page.
    pub(crate) entry_bytes: u32,
}

/// A value's hash. Unless it is long, no other value of the leaf has the same.
#[derive(Clone, Copy)]
struct Key {
    hash: u64,
    is_long: bool,
}

/// Every step can be undone.
#[inline(always)]
fn mix(word: u64) -> u64 {
    let product = word.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ product >> 32
}

impl Key {
    #[inline(always)]
    fn of_number(number: u64) -> Self {
        Key { hash: mix(number), is_long: false }
    }

    /// Of the first `len` bytes.
    #[inline(always)]
    fn of_bytes(len: usize, rest: &[u8]) -> Self {
        let hash_of = |bytes: &[u8]| FxBuildHasher.hash_one(bytes);
        // The top byte keeps the words of short and long values apart.
        let word = match len {
            ..=SHORT => little_endian(rest) & !(u64::MAX << (8 * len)) | (len as u64) << 56,
            _ if len <= 2 * END_BYTES => hash_of(&rest[..len]) | 1 << 63,
            _ => {
                (mix(hash_of(&rest[..END_BYTES]) ^ len as u64)
                    ^ hash_of(&rest[len - END_BYTES..len]))
                    | 1 << 63
            }
        };
        Key { hash: mix(word), is_long: len > SHORT }
    }
}

impl EncodeDictionary {
    /// A GPU's table is at most half full, even with a whole tile of new values.
    pub(crate) fn slots_for(max_entries: usize) -> usize {
        (2 * (max_entries + 1024)).next_power_of_two()
    }

    /// # Safety
    /// As for [`Task::run_on_cpu`], and `key` must be that of the leaf's value at an index.
    #[inline(always)]
    unsafe fn build(&mut self, key: impl Fn(usize) -> Key) -> Option<()> {
        // Only values that are made to collide get this far, and they are written plain.
        const MAX_COLLISIONS_PER_VALUE: usize = 16;
        let (leaf, max_entries) = (self.leaf, self.max_entries as usize);
        // SAFETY: the task gives these arrays, and the pages select values of the leaf.
        unsafe {
            let pages: &[Selection] = array(self.pages, self.page_count as usize);
            let count: usize = pages.iter().map(|page| page.count as usize).sum();
            let hashes = || pages.iter().flat_map(|page| page.iter()).map(|index| key(index).hash);
            // The first rows say too little: a daily snapshot repeats no id until its second day.
            let sampled = if count < 8 * max_entries { count } else { 2 * max_entries };
            if count >= 4 * GLANCE
                && has_more_distinct(hashes().take(GLANCE), GLANCE / 2)
                && has_more_distinct(hashes().take(sampled), max_entries + max_entries / 8)
            {
                return None;
            }
            let mut codes = array_mut::<u32>(self.codes, count);
            let entries = array_mut::<u32>(self.entries, max_entries);
            let (mut table, mut bytes, mut collisions) = (HashTable::<(u64, u32)>::new(), 0, 0);
            for page in pages {
                for (index, code) in page.iter().zip(codes.split_off_mut(..page.count as usize)?) {
                    let Key { hash, is_long } = key(index);
                    let is_it = |&(theirs, code): &(u64, u32)| {
                        theirs == hash
                            && (!is_long || {
                                let is_equal = leaf.bytes(entries[code as usize] as usize)
                                    == leaf.bytes(index);
                                collisions += usize::from(!is_equal);
                                is_equal
                            })
                    };
                    if let Some(entry) = table.find(hash, is_it) {
                        *code = entry.1;
                        continue;
                    }
                    bytes += match leaf.storing {
                        Storing::STRINGS => 4 + leaf.bytes(index).len(),
                        _ => leaf.stored_width as usize,
                    };
                    (bytes <= self.max_bytes as usize
                        && collisions <= MAX_COLLISIONS_PER_VALUE * count)
                        .then_some(())?;
                    (*code, *entries.get_mut(table.len())?) = (table.len() as u32, index as u32);
                    // Growing in few steps moves few entries.
                    if table.len() == table.capacity() {
                        table.reserve((7 * table.len()).min(max_entries - table.len()), |entry| {
                            entry.0
                        });
                    }
                    table.insert_unique(hash, (hash, *code), |entry| entry.0);
                }
            }
            (self.entry_count, self.entry_bytes) = (table.len() as u32, bytes as u32);
        }
        Some(())
    }
}

/// An estimate. A value is sampled by its hash, so wherever it repeats, it is seen to.
#[inline(always)]
fn has_more_distinct(hashes: impl Iterator<Item = u64>, than: usize) -> bool {
    let mut seen = FxHashSet::default();
    let mut sample = hashes.filter(|&hash| hash < u64::MAX / SAMPLING);
    sample.any(|hash| seen.insert(hash) && seen.len() * SAMPLING as usize > than)
}

impl Task for EncodeDictionary {
    unsafe fn run_on_cpu(&mut self) {
        let leaf = self.leaf;
        // SAFETY: the caller vouches for the task's addresses, and each key reads the leaf's own width.
        unsafe {
            match (leaf.storing, leaf.width) {
                (Storing::STRINGS, _) => self.build(|index| {
                    let (len, rest) = leaf.string(index);
                    Key::of_bytes(len, rest)
                }),
                (_, 4) => self.build(|index| {
                    Key::of_number((leaf.data as *const u32).add(index).read_unaligned().into())
                }),
                (_, 8) => self.build(|index| {
                    Key::of_number((leaf.data as *const u64).add(index).read_unaligned())
                }),
                (_, width) => self.build(|index| Key::of_bytes(width as usize, leaf.bytes(index))),
            };
        }
    }
}
