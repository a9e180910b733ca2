//! A hash table of the first row of each key, which is called its leader.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::flat::Keys;
use super::{Kernel, NONE, THREADS, load, store};

/// Hashes taken before their slots are read, so that the cache misses overlap.
const BATCH: usize = 32;
const WARP: usize = 32;

/// Each is [`NONE`], or a row under `row_mask` and some bits of its hash above. One is always free.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Slots {
    pub(crate) address: usize,
    pub(crate) count: u32,
    pub(crate) row_mask: u32,
}

impl Slots {
    /// The slots that a hash may be in, in order.
    #[inline(always)]
    unsafe fn path(&self, hash: u64) -> impl Iterator<Item = &AtomicU32> {
        let home = ((hash >> 32) * u64::from(self.count)) as usize >> 32;
        // SAFETY: the caller vouches for the slots.
        (home..self.count as usize).chain(0..home).map(|slot| unsafe { atomic(self.address, slot) })
    }

    #[inline(always)]
    fn tag(&self, hash: u64) -> u32 {
        hash as u32 & !self.row_mask
    }

    #[inline(always)]
    unsafe fn for_each_hash(
        &self,
        keys: &Keys,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, Option<u64>),
    ) {
        for first in rows.clone().step_by(BATCH) {
            let (rows, mut hashes) = (first..rows.end.min(first + BATCH), [None; BATCH]);
            // SAFETY: the caller vouches for the keys and the slots.
            unsafe {
                hashes.iter_mut().zip(rows.clone()).for_each(|(hash, row)| *hash = keys.hash(row));
                let homes = hashes.iter().flatten().filter_map(|&hash| self.path(hash).next());
                std::hint::black_box(homes.fold(0, |seen, slot| seen ^ slot.load(Relaxed)));
            }
            rows.zip(hashes).for_each(|(row, hash)| visit(row, hash));
        }
    }
}

/// # Safety
/// The entry must be live, and other threads touch it only atomically.
#[inline(always)]
unsafe fn atomic<'a>(array: usize, index: usize) -> &'a AtomicU32 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU32::from_ptr((array as *mut u32).add(index)) }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Insert {
    pub(crate) keys: Keys,
    pub(crate) slots: Slots,
    /// Goes from [`NONE`] to zero if two rows have one key.
    pub(crate) has_repeats: usize,
    pub(crate) rows: usize,
}

impl Kernel for Insert {
    const NAME: &'static CStr = c"insert";

    fn items(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let (Insert { keys, slots, .. }, mut has_repeats) = (self, false);
        // SAFETY: the caller's promise, and the slots hold only rows of these keys.
        unsafe {
            slots.for_each_hash(keys, rows, |row, hash| {
                let Some(hash) = hash else { return };
                let own = slots.tag(hash) | row as u32;
                for slot in slots.path(hash) {
                    let held = match slot.load(Relaxed) {
                        NONE => match slot.compare_exchange(NONE, own, Relaxed, Relaxed) {
                            Ok(_) => return,
                            Err(held) => held,
                        },
                        held => held,
                    };
                    if held ^ own <= slots.row_mask
                        && keys.equal(row, keys, (held & slots.row_mask) as usize)
                    {
                        if own < held {
                            slot.fetch_min(own, Relaxed);
                        }
                        has_repeats = true;
                        return;
                    }
                }
            });
            if has_repeats {
                atomic(self.has_repeats, 0).store(0, Relaxed);
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Find {
    pub(crate) keys: Keys,
    pub(crate) inserted: Keys,
    pub(crate) slots: Slots,
    /// Gets each row's leader among the inserted, or [`NONE`].
    pub(crate) found: usize,
    /// If given, gets a zero at each leader that is found.
    pub(crate) hits: usize,
    pub(crate) rows: u32,
    /// The keys are the inserted ones, and a row that can match nothing leads itself.
    pub(crate) finds_itself: u32,
}

impl Kernel for Find {
    const NAME: &'static CStr = c"find";

    fn items(&self) -> usize {
        self.rows as usize
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let (Find { keys, inserted, slots, .. }, finds_itself) = (self, self.finds_itself != 0);
        // SAFETY: the caller's promise, and the slots hold only inserted rows.
        unsafe {
            slots.for_each_hash(keys, rows, |row, hash| {
                let found = hash.and_then(|hash| {
                    let held = slots
                        .path(hash)
                        .map(|slot| slot.load(Relaxed))
                        .take_while(|&held| held != NONE);
                    let tagged = held.filter(|held| held & !slots.row_mask == slots.tag(hash));
                    tagged.map(|held| held & slots.row_mask).find(|&other| {
                        (finds_itself && other as usize == row)
                            || keys.equal(row, inserted, other as usize)
                    })
                });
                if let Some(leader) = found.filter(|_| self.hits != 0) {
                    atomic(self.hits, leader as usize).store(0, Relaxed);
                }
                store(
                    self.found,
                    row,
                    found.unwrap_or(if finds_itself { row as u32 } else { NONE }),
                );
            })
        }
    }
}

/// The same work with a warp for each row. On a GPU its hashes differ, so a table is filled and
/// searched in one way.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct LongKeys<K>(pub(crate) K);

pub(crate) trait KeyKernel: Kernel {
    const LONG_NAME: &'static CStr;
}

impl KeyKernel for Insert {
    const LONG_NAME: &'static CStr = c"insert_long";
}

impl KeyKernel for Find {
    const LONG_NAME: &'static CStr = c"find_long";
}

impl<K: KeyKernel> Kernel for LongKeys<K> {
    const NAME: &'static CStr = K::LONG_NAME;

    fn items(&self) -> usize {
        self.0.items()
    }

    fn blocks(&self) -> usize {
        self.items().div_ceil(THREADS / WARP)
    }

    fn items_per_task(&self) -> usize {
        self.0.items_per_task() / WARP
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        // SAFETY: the argument and its conditions are those of the inner kernel.
        unsafe { self.0.on_cpu(rows) }
    }
}

/// Without `members`, counts each leader's rows. With them, lists those rows from its start, in
/// any order, and counts down again.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Enlist {
    pub(crate) leaders: usize,
    pub(crate) counts: usize,
    pub(crate) starts: usize,
    pub(crate) members: usize,
    pub(crate) rows: usize,
}

impl Kernel for Enlist {
    const NAME: &'static CStr = c"enlist";

    fn items(&self) -> usize {
        self.rows
    }

    fn items_per_task(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        for row in rows.rev() {
            // SAFETY: the caller's promise, and there is only this task.
            unsafe {
                let leader = load::<u32>(self.leaders, row) as usize;
                let count: u32 = load(self.counts, leader);
                if self.members == 0 {
                    store(self.counts, leader, count + 1);
                } else {
                    store(self.counts, leader, count - 1);
                    store(
                        self.members,
                        (load::<u32>(self.starts, leader) + count - 1) as usize,
                        row as u32,
                    );
                }
            }
        }
    }
}
