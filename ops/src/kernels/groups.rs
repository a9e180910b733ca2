//! Numbers a table's groups in one pass, on one core.
//!
//! Its hash table grows with the groups, and so stays in the cache while they are few. The kernels'
//! table is sized by the rows, since many threads fill it at once.

use super::flat::{Keys, OnIntegers};
use super::{NONE, load, store};

/// Slots that are read ahead of their use, so that the cache misses overlap.
const BATCH: usize = 32;
const FIRST_SLOTS: usize = 1 << 10;

/// Groups are numbered in the order of their first rows.
pub(crate) struct NumberGroups {
    pub(crate) keys: Keys,
    pub(crate) rows: usize,
    /// Gets each row's group, and each group's first row. Both have room for every row.
    pub(crate) of_row: usize,
    pub(crate) heads: usize,
    /// Scratch of [`NumberGroups::most_slots`] times 8 bytes, of which it touches only what it needs.
    pub(crate) slots: usize,
    pub(crate) count: usize,
}

impl NumberGroups {
    pub(crate) fn most_slots(rows: usize) -> usize {
        rows + rows / 2 + 1
    }

    /// # Safety
    /// The arrays must be as described, and the keys must have so many rows, all on the host. Their
    /// nulls must match.
    pub(crate) unsafe fn run(&mut self) {
        let (keys, first) = (self.keys, self.keys.first[0]);
        // SAFETY: the caller vouches for the keys, and only their rows are hashed and compared.
        unsafe {
            if keys.count != 1 || !first.with_integers(&mut *self) {
                let hash = |row| (keys.hash(row).unwrap_or(0) >> 32) as u32;
                self.number(hash, |row, head| keys.equal(row, &keys, head));
            }
        }
    }

    /// A slot has a group above 32 bits of its hash. Those also say where it belongs.
    #[inline(always)]
    unsafe fn number(
        &mut self,
        hash: impl Fn(usize) -> u32,
        is_equal: impl Fn(usize, usize) -> bool,
    ) {
        const FREE: u64 = u64::MAX;
        let (heads, most) = (self.heads, Self::most_slots(self.rows));
        let home = |hash: u32, len: usize| (hash as usize * len) >> 32;
        let next = |slot: usize, len: usize| if slot + 1 == len { 0 } else { slot + 1 };
        // SAFETY: there is room for `most` slots, of which one is always free, and for a head of each row.
        unsafe {
            let (all, mut len) = (std::slice::from_raw_parts_mut(self.slots as *mut u64, most), 0);
            for first in (0..self.rows).step_by(BATCH) {
                if len < most && 2 * (self.count + BATCH) > len {
                    len = (4 * len).max(FIRST_SLOTS).min(most);
                    all[..len].fill(FREE);
                    for group in 0..self.count {
                        let hash = hash(load::<u32>(heads, group) as usize);
                        let mut slot = home(hash, len);
                        while all[slot] != FREE {
                            slot = next(slot, len);
                        }
                        all[slot] = (group as u64) << 32 | u64::from(hash);
                    }
                }
                let (rows, mut hashes) = (first..self.rows.min(first + BATCH), [0; BATCH]);
                hashes.iter_mut().zip(rows.clone()).for_each(|(own, row)| *own = hash(row));
                std::hint::black_box(
                    hashes.iter().fold(0, |seen, &own| seen ^ all[home(own, len)]),
                );
                for (row, hash) in rows.zip(hashes) {
                    let mut slot = home(hash, len);
                    let group = loop {
                        let group = (all[slot] >> 32) as u32;
                        if group == NONE {
                            all[slot] = (self.count as u64) << 32 | u64::from(hash);
                            store(heads, self.count, row as u32);
                            self.count += 1;
                            break self.count as u32 - 1;
                        } else if all[slot] as u32 == hash
                            && is_equal(row, load::<u32>(heads, group as usize) as usize)
                        {
                            break group;
                        }
                        slot = next(slot, len);
                    };
                    store(self.of_row, row, group);
                }
            }
        }
    }
}

impl OnIntegers for &mut NumberGroups {
    #[inline(always)]
    unsafe fn run(self, value: impl Fn(usize) -> i128) {
        let column = self.keys.first[0];
        // SAFETY: only rows of the column are hashed and compared.
        unsafe {
            let key = |row| column.is_valid(row).then(|| value(row) as u64);
            let hash = |row| {
                let word = key(row).unwrap_or(0x5bd1_e995).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                ((word ^ word >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
            };
            self.number(hash, |row, head| key(row) == key(head));
        }
    }
}
