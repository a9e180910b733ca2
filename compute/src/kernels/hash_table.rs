//! Builds and probes a hash table that holds each key's first row, its *representative*.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::flat::Keys;
use super::{Kernel, NONE, THREADS, store};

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

/// Puts the first row of each key among `start..end` in the slots, which start free and outnumber those
/// rows. A row with a null that matches nothing counts as the first of a key of its own.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Insert {
    pub(crate) keys: Keys,
    pub(crate) slots: Slots,
    /// A bit for each row in whole 32-bit words. It starts as zero, and ends as one for a first row. Threads
    /// only flip these bits, which gives the same in any order.
    pub(crate) first_flags: usize,
    /// If not zero, has a u32 for each row. Each but a first row gets an earlier row of its key.
    pub(crate) earlier_rows: usize,
    /// If not zero, a u32 that goes from [`NONE`] to zero if two rows have the same key.
    pub(crate) has_duplicates: usize,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

/// The kernels take whole words of flags, so their first item is the last multiple of 32 up to `start`.
fn rows_of(start: u32, items: Range<usize>) -> Range<usize> {
    let (start, base) = (start as usize, start as usize / WARP * WARP);
    start.max(base + items.start)..base + items.end
}

impl Insert {
    /// Returns the row that had the key's slot, if one did. The earlier of the two has it now.
    ///
    /// # Safety
    /// As for [`Kernel::on_cpu`], and `hash` must be the row's.
    #[inline(always)]
    unsafe fn insert(&self, row: usize, hash: u64) -> Option<usize> {
        let (Insert { keys, slots, .. }, new_value) = (self, self.slots.tag(hash) | row as u32);
        // SAFETY: the keys have the row, and the slots hold only rows of these keys.
        unsafe {
            for slot in slots.probe_sequence(hash) {
                let mut occupant = match slot.load(Relaxed) {
                    NONE => slot.compare_exchange(NONE, new_value, Relaxed, Relaxed).err()?,
                    occupant => occupant,
                };
                if occupant ^ new_value <= slots.row_mask
                    && keys.equal(row, keys, (occupant & slots.row_mask) as usize)
                {
                    if new_value < occupant {
                        occupant = slot.fetch_min(new_value, Relaxed);
                    }
                    return Some((occupant & slots.row_mask) as usize);
                }
            }
        }
        unreachable!("a slot is always free")
    }
}

impl Kernel for Insert {
    const NAME: &'static CStr = c"insert";

    fn items(&self) -> usize {
        self.end as usize - self.start as usize / WARP * WARP
    }

    unsafe fn on_cpu(&self, items: Range<usize>) {
        let (rows, mut flags, mut has_duplicates) = (rows_of(self.start, items), 0, false);
        // SAFETY: the keys have the rows, and all tasks access the slots, the flags and `has_duplicates`
        // atomically. A row loses its slot to at most one other, so only one task writes its earlier row.
        unsafe {
            let flip =
                |row: usize, bits| atomic(self.first_flags, row / WARP).fetch_xor(bits, Relaxed);
            self.slots.for_each_hash(&self.keys, rows.clone(), |row, hash| {
                let other = hash.and_then(|hash| self.insert(row, hash));
                if let Some(other) = other {
                    has_duplicates = true;
                    if self.earlier_rows != 0 {
                        store(self.earlier_rows, row.max(other), row.min(other) as u32);
                    }
                    if row < other {
                        flip(other, 1 << (other % WARP));
                    }
                }
                flags |= u32::from(other.is_none_or(|other| row < other)) << (row % WARP);
                if (row + 1) % WARP == 0 || row + 1 == rows.end {
                    flip(row, std::mem::take(&mut flags));
                }
            });
            if has_duplicates && self.has_duplicates != 0 {
                atomic(self.has_duplicates, 0).store(0, Relaxed);
            }
        }
    }
}

/// Looks the rows `start..end` of `keys` up in slots that were filled from `build_keys`, whose columns must
/// have the same kinds and widths.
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
    /// One u32, which gets a zero if a row matches nothing.
    pub(crate) has_misses: usize,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

impl Kernel for Probe {
    const NAME: &'static CStr = c"probe";

    fn items(&self) -> usize {
        self.end as usize - self.start as usize / WARP * WARP
    }

    unsafe fn on_cpu(&self, items: Range<usize>) {
        let (Probe { keys, build_keys, slots, .. }, mut has_misses) = (self, false);
        // SAFETY: the keys have the rows, the slots hold only build rows, both kinds of flag are written
        // atomically, and only this task writes these rows of `matches`.
        unsafe {
            slots.for_each_hash(keys, rows_of(self.start, items), |row, hash| {
                let found = hash.and_then(|hash| {
                    let occupants = slots
                        .probe_sequence(hash)
                        .map(|slot| slot.load(Relaxed))
                        .take_while(|&occupant| occupant != NONE);
                    let tagged =
                        occupants.filter(|occupant| occupant & !slots.row_mask == slots.tag(hash));
                    let mut build_rows = tagged.map(|occupant| occupant & slots.row_mask);
                    build_rows.find(|&build_row| keys.equal(row, build_keys, build_row as usize))
                });
                if let Some(representative) = found.filter(|_| self.match_flags != 0) {
                    atomic(self.match_flags, representative as usize).store(0, Relaxed);
                }
                has_misses |= found.is_none();
                store(self.matches, row, found.unwrap_or(NONE));
            });
            if has_misses {
                atomic(self.has_misses, 0).store(0, Relaxed);
            }
        }
    }
}

/// A kernel that has versions for [`LongKeys`] and [`IntegerKeys`]. On a GPU their hashes differ, so a
/// table must be probed by the version that built it.
pub(crate) trait KeyKernel: Kernel {
    const LONG_NAME: &'static CStr;
    const INTEGERS_NAME: &'static CStr;
}

impl KeyKernel for Insert {
    const LONG_NAME: &'static CStr = c"insert_long";
    const INTEGERS_NAME: &'static CStr = c"insert_integers";
}

impl KeyKernel for Probe {
    const LONG_NAME: &'static CStr = c"probe_long";
    const INTEGERS_NAME: &'static CStr = c"probe_integers";
}

/// The same kernel with a warp for each row.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct LongKeys<K>(pub(crate) K);

impl<K: KeyKernel> Kernel for LongKeys<K> {
    const NAME: &'static CStr = K::LONG_NAME;
    const ITEMS_PER_BLOCK: usize = THREADS / WARP;

    fn items(&self) -> usize {
        self.0.items()
    }

    fn items_per_task(&self) -> usize {
        self.0.items_per_task() / WARP
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        // SAFETY: the wrapper has the inner kernel's argument, and so its conditions.
        unsafe { self.0.on_cpu(rows) }
    }
}

/// The same kernel for one key column of 4-byte or 8-byte integers, without a dictionary.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct IntegerKeys<K>(pub(crate) K);

impl<K: KeyKernel> Kernel for IntegerKeys<K> {
    const NAME: &'static CStr = K::INTEGERS_NAME;

    fn items(&self) -> usize {
        self.0.items()
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        // SAFETY: the wrapper has the inner kernel's argument, and so its conditions.
        unsafe { self.0.on_cpu(rows) }
    }
}
