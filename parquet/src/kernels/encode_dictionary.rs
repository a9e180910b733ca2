//! Builds one column chunk's dictionary, with its entries in order of first appearance. A value's
//! code is the index of its entry.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable};
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::leaf::{Leaf, Selection, ToPhysical};
use super::{Task, array, array_mut, little_endian};

/// One in this many distinct values is counted, to estimate whether there are too many for a
/// dictionary.
const SAMPLING: u64 = 32;
/// Most columns that have repeats show them within this many values.
const FIRST_SAMPLE: usize = 4096;
/// A string of up to this many bytes fits in a word, with its length.
const SHORT: usize = 7;
/// Of a long value, only this much at each end is hashed.
const END_BYTES: usize = 128;

/// If the dictionary would pass `max_entries` or `max_bytes`, `entry_count` is left unchanged.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct EncodeDictionary {
    /// Must not be boolean.
    pub(crate) leaf: Leaf,
    /// An array of `page_count` [`Selection`]s.
    pub(crate) pages: usize,
    /// Output: a 4-byte code for each of the pages' values.
    pub(crate) codes: usize,
    /// On a GPU, the hash table: [`EncodeDictionary::slots_for`] slots of 4 bytes.
    pub(crate) slots: usize,
    /// Output: for each dictionary entry, the 4-byte index of its value in the leaf.
    pub(crate) entries: usize,
    pub(crate) page_count: u32,
    pub(crate) slot_count: u32,
    pub(crate) max_entries: u32,
    pub(crate) max_bytes: u32,
    pub(crate) entry_count: u32,
    /// Output: the size of the dictionary page.
    pub(crate) entry_bytes: u32,
}

/// A value's hash. For a value that is not long, equal hashes mean equal values.
#[derive(Clone, Copy)]
struct Key {
    hash: u64,
    is_long: bool,
}

/// A bijection, so distinct words get distinct hashes.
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

    /// Hashes the first `len` bytes of `rest`.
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
    /// Keeps a GPU's hash table at most half full, even after a whole tile of new values.
    pub(crate) fn slots_for(max_entries: usize) -> usize {
        (2 * (max_entries + 1024)).next_power_of_two()
    }

    /// Returns `None` if the chunk should not have a dictionary. `key` hashes the leaf's value at
    /// an index.
    ///
    /// # Safety
    /// The task's arrays must be host memory of the sizes that its fields document, and the pages
    /// must select only indices within the leaf.
    #[inline(always)]
    unsafe fn build(&mut self, key: impl Fn(usize) -> Key) -> Option<()> {
        // Only values that were crafted to collide reach this limit, and they are written as PLAIN.
        const MAX_COLLISIONS_PER_VALUE: usize = 16;
        let (leaf, max_entries) = (self.leaf, self.max_entries as usize);
        // SAFETY: `pages`, `codes` and `entries` get the lengths that the fields document, and only
        // this task writes the last two. Every index given to the leaf comes from the pages, which
        // select within it.
        unsafe {
            let pages: &[Selection] = array(self.pages, self.page_count as usize);
            let count: usize = pages.iter().map(|page| page.count as usize).sum();
            let hashes = || pages.iter().flat_map(|page| page.iter()).map(|index| key(index).hash);
            // The first rows alone can mislead: a daily snapshot repeats no id until its second
            // day.
            let sampled = if count < 8 * max_entries { count } else { 2 * max_entries };
            if count >= 4 * FIRST_SAMPLE
                && has_more_distinct(hashes().take(FIRST_SAMPLE), FIRST_SAMPLE / 2)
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
                    let is_match = |&(other, code): &(u64, u32)| {
                        other == hash
                            && (!is_long || {
                                let is_equal = leaf.bytes(entries[code as usize] as usize)
                                    == leaf.bytes(index);
                                collisions += usize::from(!is_equal);
                                is_equal
                            })
                    };
                    if let Some(entry) = table.find(hash, is_match) {
                        *code = entry.1;
                        continue;
                    }
                    bytes += match leaf.conversion {
                        ToPhysical::STRINGS => 4 + leaf.bytes(index).len(),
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

/// Estimates whether there are more than `than` distinct values. Sampling by hash picks either all
/// of a value's repeats or none.
#[inline(always)]
fn has_more_distinct(hashes: impl Iterator<Item = u64>, than: usize) -> bool {
    let mut seen = FxHashSet::default();
    let mut sample = hashes.filter(|&hash| hash < u64::MAX / SAMPLING);
    sample.any(|hash| seen.insert(hash) && seen.len() * SAMPLING as usize > than)
}

impl Task for EncodeDictionary {
    unsafe fn run_on_cpu(&mut self) {
        let leaf = self.leaf;
        // SAFETY: `build` needs the task's arrays, which `run_on_cpu` requires. It calls each
        // closure only with indices within the leaf, and each reads a value of the width that its
        // arm matches.
        unsafe {
            match (leaf.conversion, leaf.width) {
                (ToPhysical::STRINGS, _) => self.build(|index| {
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
