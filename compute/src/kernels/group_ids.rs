//! Gives each row its group's id in one pass, on one core. There is no GPU version.
//!
//! Its hash table grows with the groups, and so stays in the cache while they are few. The table of
//! [`super::hash_table`] is sized by the rows, since many threads fill it at once.

use super::flat::{IntegerTask, Keys};
use super::{NONE, load, store};

/// Slots that are read ahead of their use, so that the cache misses overlap.
const BATCH: usize = 32;
const INITIAL_SLOTS: usize = 1 << 10;

/// Groups are numbered in the order of their first rows.
pub(crate) struct AssignGroupIds {
    pub(crate) keys: Keys,
    pub(crate) rows: usize,
    /// Gets each row's group, as `first_rows` gets each group's first row. Both have room for a u32
    /// for every row.
    pub(crate) group_ids: usize,
    pub(crate) first_rows: usize,
    /// Scratch of [`AssignGroupIds::max_slots`] times 8 bytes, of which it touches only what it needs.
    pub(crate) slots: usize,
    /// Starts at zero, and becomes the number of groups.
    pub(crate) count: usize,
}

impl AssignGroupIds {
    pub(crate) fn max_slots(rows: usize) -> usize {
        rows + rows / 2 + 1
    }

    /// # Safety
    /// The fields must be as documented, and on the host. The keys must be live and have `rows`
    /// rows, and their nulls must match.
    pub(crate) unsafe fn run(&mut self) {
        let (keys, first) = (self.keys, self.keys.inline_columns[0]);
        // SAFETY: the keys are live, and `assign` hashes and compares only rows below `rows`.
        unsafe {
            if keys.count != 1 || !first.with_integers(&mut *self) {
                let hash = |row| (keys.hash(row).unwrap_or(0) >> 32) as u32;
                self.assign(hash, |row, first_row| keys.equal(row, &keys, first_row));
            }
        }
    }

    /// A slot holds a group's id above 32 bits of its key's hash, which also choose the home slot.
    ///
    /// # Safety
    /// The arrays must be as documented, and on the host.
    #[inline(always)]
    unsafe fn assign(
        &mut self,
        hash: impl Fn(usize) -> u32,
        is_equal: impl Fn(usize, usize) -> bool,
    ) {
        const FREE: u64 = u64::MAX;
        let (first_rows, max_slots) = (self.first_rows, Self::max_slots(self.rows));
        let home = |hash: u32, len: usize| (hash as usize * len) >> 32;
        let next = |slot: usize, len: usize| if slot + 1 == len { 0 } else { slot + 1 };
        // SAFETY: the scratch has `max_slots` slots, of which one is always free, and there are no
        // more groups than rows.
        unsafe {
            let (slots, mut len) =
                (std::slice::from_raw_parts_mut(self.slots as *mut u64, max_slots), 0);
            for first in (0..self.rows).step_by(BATCH) {
                if len < max_slots && 2 * (self.count + BATCH) > len {
                    len = (4 * len).max(INITIAL_SLOTS).min(max_slots);
                    slots[..len].fill(FREE);
                    for group in 0..self.count {
                        let hash = hash(load::<u32>(first_rows, group) as usize);
                        let mut slot = home(hash, len);
                        while slots[slot] != FREE {
                            slot = next(slot, len);
                        }
                        slots[slot] = (group as u64) << 32 | u64::from(hash);
                    }
                }
                let (rows, mut hashes) = (first..self.rows.min(first + BATCH), [0; BATCH]);
                hashes.iter_mut().zip(rows.clone()).for_each(|(hashed, row)| *hashed = hash(row));
                std::hint::black_box(
                    hashes.iter().fold(0, |seen, &hashed| seen ^ slots[home(hashed, len)]),
                );
                for (row, hash) in rows.zip(hashes) {
                    let mut slot = home(hash, len);
                    let group = loop {
                        let group = (slots[slot] >> 32) as u32;
                        if group == NONE {
                            slots[slot] = (self.count as u64) << 32 | u64::from(hash);
                            store(first_rows, self.count, row as u32);
                            self.count += 1;
                            break self.count as u32 - 1;
                        } else if slots[slot] as u32 == hash
                            && is_equal(row, load::<u32>(first_rows, group as usize) as usize)
                        {
                            break group;
                        }
                        slot = next(slot, len);
                    };
                    store(self.group_ids, row, group);
                }
            }
        }
    }
}

impl IntegerTask for &mut AssignGroupIds {
    #[inline(always)]
    unsafe fn run(self, value: impl Fn(usize) -> i128) {
        let column = self.keys.inline_columns[0];
        // SAFETY: `assign` hashes and compares only rows of the column.
        unsafe {
            let key = |row| column.is_valid(row).then(|| value(row) as u64);
            let hash = |row| {
                let word = key(row).unwrap_or(0x5bd1_e995).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                ((word ^ word >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
            };
            self.assign(hash, |row, first_row| key(row) == key(first_row));
        }
    }
}
