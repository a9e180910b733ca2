//! Builds and probes a hash table that holds each key's first row, its *representative*.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::flat::Keys;
use super::{Kernel, NONE, THREADS, load, store};

/// How many rows are hashed before their slots are read, so that the cache misses overlap.
const BATCH: usize = 32;
const WARP: usize = 32;

/// The table's `count` u32 slots. Each is [`NONE`], or has a row in the bits of `row_mask` and a
/// *tag* from the row's hash in the others. At least one is always free.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Slots {
    pub(crate) address: usize,
    pub(crate) count: u32,
    pub(crate) row_mask: u32,
}

impl Slots {
    /// The slots that a hash may be in, in order.
    ///
    /// # Safety
    /// The slots must stay allocated, and be accessed only atomically, while the iterator is used.
    #[inline(always)]
    unsafe fn probe_sequence(&self, hash: u64) -> impl Iterator<Item = &AtomicU32> {
        let home = ((hash >> 32) * u64::from(self.count)) as usize >> 32;
        // SAFETY: each slot is below `count`, and all threads access the slots atomically.
        (home..self.count as usize).chain(0..home).map(|slot| unsafe { atomic(self.address, slot) })
    }

    #[inline(always)]
    fn tag(&self, hash: u64) -> u32 {
        hash as u32 & !self.row_mask
    }

    /// # Safety
    /// The slots must be allocated and accessed only atomically, and the keys must be live and have
    /// the rows.
    #[inline(always)]
    unsafe fn for_each_hash(
        &self,
        keys: &Keys,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, Option<u64>),
    ) {
        for first in rows.clone().step_by(BATCH) {
            let (rows, mut hashes) = (first..rows.end.min(first + BATCH), [None; BATCH]);
            // SAFETY: the keys have the rows, and the slots are only read, atomically.
            unsafe {
                hashes.iter_mut().zip(rows.clone()).for_each(|(hash, row)| *hash = keys.hash(row));
                let homes =
                    hashes.iter().flatten().filter_map(|&hash| self.probe_sequence(hash).next());
                std::hint::black_box(homes.fold(0, |seen, slot| seen ^ slot.load(Relaxed)));
            }
            rows.zip(hashes).for_each(|(row, hash)| visit(row, hash));
        }
    }
}

/// # Safety
/// The entry must be aligned, stay allocated for `'a`, and be accessed only atomically meanwhile.
#[inline(always)]
unsafe fn atomic<'a>(array: usize, index: usize) -> &'a AtomicU32 {
    // SAFETY: the entry is an aligned u32 that is allocated, and no thread accesses it without
    // atomics.
    unsafe { AtomicU32::from_ptr((array as *mut u32).add(index)) }
}

/// Puts the first row of each key in the slots, which start free and outnumber the rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Insert {
    pub(crate) keys: Keys,
    pub(crate) slots: Slots,
    /// A u32 that goes from [`NONE`] to zero if two rows have the same key.
    pub(crate) has_duplicates: usize,
    pub(crate) rows: usize,
}

impl Kernel for Insert {
    const NAME: &'static CStr = c"insert";

    fn items(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let (Insert { keys, slots, .. }, mut has_duplicates) = (self, false);
        // SAFETY: the keys have the rows, the slots hold only rows of these keys, and all tasks
        // access the slots and `has_duplicates` atomically.
        unsafe {
            slots.for_each_hash(keys, rows, |row, hash| {
                let Some(hash) = hash else { return };
                let new_value = slots.tag(hash) | row as u32;
                for slot in slots.probe_sequence(hash) {
                    let occupant = match slot.load(Relaxed) {
                        NONE => match slot.compare_exchange(NONE, new_value, Relaxed, Relaxed) {
                            Ok(_) => return,
                            Err(occupant) => occupant,
                        },
                        occupant => occupant,
                    };
                    if occupant ^ new_value <= slots.row_mask
                        && keys.equal(row, keys, (occupant & slots.row_mask) as usize)
                    {
                        if new_value < occupant {
                            slot.fetch_min(new_value, Relaxed);
                        }
                        has_duplicates = true;
                        return;
                    }
                }
            });
            if has_duplicates {
                atomic(self.has_duplicates, 0).store(0, Relaxed);
            }
        }
    }
}

/// Looks `keys` up in slots that were filled from `build_keys`, whose columns must have the same
/// kinds and widths.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Probe {
    pub(crate) keys: Keys,
    pub(crate) build_keys: Keys,
    pub(crate) slots: Slots,
    /// Gets a u32 for each row: the representative of the build rows that it matches, or [`NONE`].
    pub(crate) matches: usize,
    /// If not zero, has a u32 for each build row, and gets a zero at each representative that is
    /// matched.
    pub(crate) match_flags: usize,
    pub(crate) rows: u32,
    /// Whether the keys are the build keys. A row with a null that matches nothing then represents
    /// itself.
    pub(crate) is_self_probe: u32,
}

impl Kernel for Probe {
    const NAME: &'static CStr = c"probe";

    fn items(&self) -> usize {
        self.rows as usize
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let (Probe { keys, build_keys, slots, .. }, is_self_probe) =
            (self, self.is_self_probe != 0);
        // SAFETY: the keys have the rows, the slots hold only build rows, `match_flags` is written
        // atomically, and only this task writes these rows of `matches`.
        unsafe {
            slots.for_each_hash(keys, rows, |row, hash| {
                let found = hash.and_then(|hash| {
                    let occupants = slots
                        .probe_sequence(hash)
                        .map(|slot| slot.load(Relaxed))
                        .take_while(|&occupant| occupant != NONE);
                    let tagged =
                        occupants.filter(|occupant| occupant & !slots.row_mask == slots.tag(hash));
                    tagged.map(|occupant| occupant & slots.row_mask).find(|&build_row| {
                        (is_self_probe && build_row as usize == row)
                            || keys.equal(row, build_keys, build_row as usize)
                    })
                });
                if let Some(representative) = found.filter(|_| self.match_flags != 0) {
                    atomic(self.match_flags, representative as usize).store(0, Relaxed);
                }
                store(
                    self.matches,
                    row,
                    found.unwrap_or(if is_self_probe { row as u32 } else { NONE }),
                );
            })
        }
    }
}

/// The same kernel with a warp for each row. On a GPU its hashes differ, so a table that is built
/// this way must be probed this way.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct LongKeys<K>(pub(crate) K);

/// A kernel that has a version for [`LongKeys`].
pub(crate) trait KeyKernel: Kernel {
    const LONG_NAME: &'static CStr;
}

impl KeyKernel for Insert {
    const LONG_NAME: &'static CStr = c"insert_long";
}

impl KeyKernel for Probe {
    const LONG_NAME: &'static CStr = c"probe_long";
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
        // SAFETY: the wrapper has the inner kernel's argument, and so its conditions.
        unsafe { self.0.on_cpu(rows) }
    }
}

/// Sorts rows by their representatives, in two launches. All arrays have a u32 for each row.
///
/// If `out` is zero, adds each row to its representative's count. Otherwise writes each key's rows
/// to `out` in any order, and counts down again. `offsets` must then be the prefix sums of the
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
