//! Works out which rows have equal keys, from what an [insert](super::hash_table::Insert) left.

use std::ffi::CStr;
use std::ops::Range;

use super::{ITEMS_PER_TILE, Kernel, load, store};

/// Writes a u32 for each row: the first row of its key, or the number of keys that appear before that.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FindFirstRows {
    pub(crate) first_flags: usize,
    pub(crate) earlier_rows: usize,
    /// Zero to write rows. Otherwise the number of flags that are set before each of their words, as u32.
    pub(crate) ranks: usize,
    pub(crate) out: usize,
    pub(crate) rows: usize,
}

impl Kernel for FindFirstRows {
    const NAME: &'static CStr = c"find_first_rows";
    const ITEMS_PER_BLOCK: usize = ITEMS_PER_TILE;

    fn items(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        for row in rows {
            // SAFETY: each row has a flag, and an earlier row if that is not set. Only this task writes
            // these rows of `out`.
            unsafe {
                let (mut first, flags) =
                    (row, |row: usize| load::<u32>(self.first_flags, row / 32));
                while flags(first) >> (first % 32) & 1 == 0 {
                    first = load::<u32>(self.earlier_rows, first) as usize;
                }
                let below = (flags(first) & !(u32::MAX << (first % 32))).count_ones();
                let found = match self.ranks {
                    0 => first as u32,
                    ranks => load::<u32>(ranks, first / 32) + below,
                };
                store(self.out, row, found);
            }
        }
    }
}

/// Lists the indices of the bits that are set in `count` 32-bit words, as u32.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ListSetBits {
    pub(crate) words: usize,
    /// The number of bits that are set before each word, as u32.
    pub(crate) ranks: usize,
    pub(crate) out: usize,
    pub(crate) count: usize,
}

impl Kernel for ListSetBits {
    const NAME: &'static CStr = c"list_set_bits";

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, words: Range<usize>) {
        for index in words {
            // SAFETY: each word has a rank, and the ranks give each set bit its own entry of `out`.
            unsafe {
                let (mut word, rank) =
                    (load::<u32>(self.words, index), load::<u32>(self.ranks, index));
                for position in rank..rank + word.count_ones() {
                    store(self.out, position as usize, 32 * index as u32 + word.trailing_zeros());
                    word &= word - 1;
                }
            }
        }
    }
}

/// Sorts rows by their representatives, in two launches. All arrays have a u32 for each row.
///
/// If `out` is zero, adds each row to its representative's count. Otherwise writes each key's rows
/// to `out` in any order, and changes the counts. `offsets` must then be the prefix sums of the
/// counts.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ListRowsByKey {
    pub(crate) representatives: usize,
    pub(crate) counts: usize,
    pub(crate) offsets: usize,
    pub(crate) out: usize,
    pub(crate) rows: usize,
}

impl Kernel for ListRowsByKey {
    const NAME: &'static CStr = c"list_rows_by_key";

    fn items(&self) -> usize {
        self.rows
    }

    fn items_per_task(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        for row in rows.rev() {
            // SAFETY: a representative is a row, the offsets leave each key room for its count, and
            // there is only one task.
            unsafe {
                let representative = load::<u32>(self.representatives, row) as usize;
                let count: u32 = load(self.counts, representative);
                if self.out == 0 {
                    store(self.counts, representative, count + 1);
                } else {
                    store(self.counts, representative, count - 1);
                    store(
                        self.out,
                        (load::<u32>(self.offsets, representative) + count - 1) as usize,
                        row as u32,
                    );
                }
            }
        }
    }
}
