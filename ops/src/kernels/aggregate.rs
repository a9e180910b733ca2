//! Sums and extremes by group.

use std::cmp::Ordering;
use std::ffi::CStr;
use std::ops::Range;

use super::flat::{Flat, Kind, OnIntegers};
use super::{Kernel, load, store, store_bits};

/// Adds each valid value, or one if it `counts`, to a sum of `limbs` words. There are `copies` of
/// each group's sum, so that threads seldom meet.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Sum {
    pub(crate) column: Flat,
    /// Each row's group. If absent, the rows are copies of the sums.
    pub(crate) groups: usize,
    pub(crate) out: usize,
    pub(crate) rows: u32,
    pub(crate) group_count: u32,
    pub(crate) copies: u32,
    pub(crate) limbs: u32,
    pub(crate) counts: u32,
}

impl Kernel for Sum {
    const NAME: &'static CStr = c"sum";

    fn items(&self) -> usize {
        self.rows as usize
    }

    fn items_per_task(&self) -> usize {
        self.rows.div_ceil(self.copies) as usize
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let (column, groups, limbs) = (self.column, self.group_count as usize, self.limbs as usize);
        let copy = self.out + rows.start / self.items_per_task() * groups * limbs * 8;
        // SAFETY: the caller's promise, and each task has a copy to itself.
        unsafe {
            if self.groups != 0 && self.counts != 0 && column.entries == 0 {
                for row in rows.filter(|&row| column.is_valid(row)) {
                    let group = load::<u32>(self.groups, row) as usize;
                    store(copy, group, load::<u64>(copy, group) + 1);
                }
                return;
            }
            let integers = IntegerSums { sum: self, copy, rows: rows.clone() };
            if self.groups != 0 && limbs >= 2 && column.with_integers(integers) {
                return;
            }
            for row in rows.filter(|&row| column.is_valid(column.entry_of(row))) {
                let group = if self.groups == 0 {
                    row % groups
                } else {
                    load::<u32>(self.groups, row) as usize
                };
                let (sum, row) = (copy + group * limbs * 8, column.entry_of(row));
                if self.counts != 0 {
                    store(sum, 0, load::<u64>(sum, 0) + 1);
                } else if column.kind == Kind::Float {
                    store(sum, 0, load::<f64>(sum, 0) + column.real(row));
                } else {
                    (0..limbs).fold(0, |carry, limb| {
                        let total = u128::from(load::<u64>(sum, limb))
                            + u128::from(column.limb(row, limb))
                            + carry;
                        store(sum, limb, total as u64);
                        total >> 64
                    });
                }
            }
        }
    }
}

/// One task's share of a [`Sum`] of two or more words.
struct IntegerSums<'a> {
    sum: &'a Sum,
    copy: usize,
    rows: Range<usize>,
}

impl OnIntegers for IntegerSums<'_> {
    #[inline(always)]
    unsafe fn run(self, value: impl Fn(usize) -> i128) {
        let (Sum { column, groups, .. }, limbs) = (*self.sum, self.sum.limbs as usize);
        // SAFETY: each row has a group, and the task has its copy of the sums to itself.
        unsafe {
            for row in self.rows.filter(|&row| column.is_valid(row)) {
                let (sum, value) =
                    (self.copy + load::<u32>(groups, row) as usize * limbs * 8, value(row));
                let (low, carries) = load::<u128>(sum, 0).overflowing_add(value as u128);
                store(sum, 0, low);
                // The higher words get the carry and the value's sign, which mostly cancel.
                let mut rest = i128::from(carries) - i128::from(value < 0);
                for limb in 2..if rest == 0 { 0 } else { limbs } {
                    rest += i128::from(load::<u64>(sum, limb));
                    store(sum, limb, rest as u64);
                    rest >>= 64;
                }
            }
        }
    }
}

/// Replaces each group's `best` row by any valid one that is lower, or higher.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Best {
    pub(crate) column: Flat,
    pub(crate) groups: usize,
    pub(crate) best: usize,
    pub(crate) rows: u32,
    pub(crate) is_max: u32,
}

impl Kernel for Best {
    const NAME: &'static CStr = c"best";

    fn items(&self) -> usize {
        self.rows as usize
    }

    fn items_per_task(&self) -> usize {
        self.items()
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let better = if self.is_max != 0 { Ordering::Greater } else { Ordering::Less };
        // SAFETY: the caller's promise, and there is only this task.
        unsafe {
            let column = self.column;
            if column.with_integers((self, rows.clone())) {
                return;
            }
            for row in rows.filter(|&row| column.is_valid(column.entry_of(row))) {
                let group = load::<u32>(self.groups, row) as usize;
                let rival = column.entry_of(load::<u32>(self.best, group) as usize);
                if !column.is_valid(rival) || column.compare(column.entry_of(row), rival) == better
                {
                    store(self.best, group, row as u32);
                }
            }
        }
    }
}

impl OnIntegers for (&Best, Range<usize>) {
    #[inline(always)]
    unsafe fn run(self, value: impl Fn(usize) -> i128) {
        let (&Best { column, groups, best, is_max, .. }, rows) = self;
        // SAFETY: each row has a group, whose best is a row of the column.
        unsafe {
            for row in rows.filter(|&row| column.is_valid(row)) {
                let group = load::<u32>(groups, row) as usize;
                let rival = load::<u32>(best, group) as usize;
                let is_better =
                    if is_max != 0 { value(row) > value(rival) } else { value(row) < value(rival) };
                store(
                    best,
                    group,
                    if is_better || !column.is_valid(rival) { row } else { rival } as u32,
                );
            }
        }
    }
}

/// Turns sums into results of `width` bytes, which are null where the count is zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Finish {
    pub(crate) sums: Flat,
    /// If absent, no result is null.
    pub(crate) counts: usize,
    pub(crate) out: usize,
    pub(crate) validity: usize,
    /// Becomes one if the size of an integer sum is over the most for its sign.
    pub(crate) overflows: usize,
    pub(crate) most: [u64; 2],
    pub(crate) most_negative: [u64; 2],
    /// Zero for sums. Means are divided by it, after the count.
    pub(crate) scale: f64,
    pub(crate) rows: u32,
    pub(crate) width: u32,
}

impl Finish {
    unsafe fn row(&self, row: usize, count: u64) {
        const LIMBS: usize = 4;
        let (sums, count) = (self.sums, count.max(1) as f64);
        // SAFETY: the caller's promise, and there is only this task.
        unsafe {
            if sums.kind == Kind::Float {
                return store(
                    self.out,
                    row,
                    sums.real(row) / if self.scale == 0.0 { 1.0 } else { count },
                );
            }
            let (is_negative, mut carry) = (sums.limb(row, LIMBS) != 0, true);
            let size: [u64; LIMBS] = std::array::from_fn(|limb| {
                let (stored, negated) =
                    (sums.limb(row, limb), (!sums.limb(row, limb)).wrapping_add(carry.into()));
                carry &= negated == 0;
                if is_negative { negated } else { stored }
            });
            if self.scale != 0.0 {
                let sum = size.iter().rfold(0.0, |sum, &limb| sum * 2f64.powi(64) + limb as f64);
                return store(
                    self.out,
                    row,
                    if is_negative { -sum } else { sum } / count / self.scale,
                );
            }
            let [low, high] = if is_negative { self.most_negative } else { self.most };
            if size.iter().rev().gt(&[0, 0, high, low]) {
                store(self.overflows, 0, 1u32);
            }
            let width = self.width as usize;
            (0..width / 8)
                .for_each(|limb| store(self.out + row * width, limb, sums.limb(row, limb)));
        }
    }
}

impl Kernel for Finish {
    const NAME: &'static CStr = c"finish";

    fn items(&self) -> usize {
        self.rows as usize
    }

    fn items_per_task(&self) -> usize {
        self.items()
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            let count = |row| if self.counts == 0 { 1 } else { load::<u64>(self.counts, row) };
            store_bits(self.validity, rows.clone(), |row| count(row) > 0);
            rows.for_each(|row| self.row(row, count(row)));
        }
    }
}
