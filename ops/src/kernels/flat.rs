//! Columns without children: hashing, comparing and ordering their values.
//!
//! Every unsafe method here needs the column to be live, and the row within it.

use std::cmp::Ordering;
use std::hash::Hasher;

use arrow_array::ArrowPrimitiveType;
use arrow_array::types::Float16Type;
use bytemuck::NoUninit;
use rustc_hash::FxHasher;

use super::{load, load_bit, load_unsigned};

pub(crate) const INLINE_KEYS: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, NoUninit)]
#[repr(u32)]
pub(crate) enum Kind {
    /// Every row is null.
    #[default]
    Null,
    Bits,
    Signed,
    Unsigned,
    Float,
    Fixed,
    String,
}

#[derive(Clone, Copy, Default, NoUninit)]
#[repr(C)]
pub(crate) struct Flat {
    /// The first row's value, bit or offset.
    pub(crate) values: usize,
    /// The first row's bit, or zero if there are no nulls.
    pub(crate) validity: usize,
    /// Where a string's offsets count from.
    pub(crate) bytes: usize,
    /// If given, the column is a dictionary's entries, and this has the entry of each row as u32.
    pub(crate) entries: usize,
    pub(crate) kind: Kind,
    /// Of a value or an offset, and 1 for bits.
    pub(crate) width: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Keys {
    pub(crate) first: [Flat; INLINE_KEYS],
    pub(crate) others: usize,
    pub(crate) count: u32,
    pub(crate) nulls_match: u32,
}

impl Flat {
    /// What the other methods take for a row.
    #[inline(always)]
    pub(super) unsafe fn entry_of(&self, row: usize) -> usize {
        // SAFETY: the caller's promise.
        if self.entries == 0 { row } else { (unsafe { load::<u32>(self.entries, row) }) as usize }
    }
    #[inline(always)]
    pub(super) unsafe fn is_valid(&self, row: usize) -> bool {
        // SAFETY: the caller's promise.
        self.kind != Kind::Null && (self.validity == 0 || unsafe { load_bit(self.validity + row) })
    }

    #[inline(always)]
    pub(super) fn is_word(&self) -> bool {
        self.kind < Kind::Fixed && self.width <= 8
    }

    /// Word `index` of a number, extended by its sign if it has one.
    #[inline(always)]
    pub(super) unsafe fn limb(&self, row: usize, index: usize) -> u64 {
        if self.kind == Kind::Bits {
            // SAFETY: the caller's promise.
            return unsafe { load_bit(self.values + row) }.into();
        }
        let (limbs, own) = (self.width.div_ceil(8) as usize, self.width.min(8));
        // SAFETY: the caller's promise.
        let stored = unsafe {
            load_unsigned(self.values + row * self.width as usize, own, index.min(limbs - 1))
        };
        let extended = (stored << (64 - 8 * own)) as i64 >> (64 - 8 * own);
        match (self.kind == Kind::Signed, index < limbs) {
            (true, true) => extended as u64,
            (true, false) => (extended >> 63) as u64,
            (false, true) => stored,
            (false, false) => 0,
        }
    }

    /// Equal for equal keys.
    #[inline(always)]
    pub(super) unsafe fn word(&self, row: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.kind {
                Kind::Bits => load_bit(self.values + row).into(),
                Kind::Float if self.real(row) == 0.0 => 0,
                Kind::Float if self.real(row).is_nan() => u64::MAX,
                _ => load_unsigned(self.values, self.width, row),
            }
        }
    }

    #[inline(always)]
    pub(super) unsafe fn real(&self, row: usize) -> f64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.width {
                8 => load(self.values, row),
                4 => load::<f32>(self.values, row).into(),
                _ => load::<<Float16Type as ArrowPrimitiveType>::Native>(self.values, row).into(),
            }
        }
    }

    #[inline(always)]
    pub(super) unsafe fn span(&self, row: usize) -> &[u8] {
        let width = self.width as usize;
        // SAFETY: the caller's promise.
        unsafe {
            let offset = |row| load_unsigned(self.values, self.width, row) as usize;
            let (address, len) = match self.kind {
                Kind::String => {
                    (self.bytes.wrapping_add(offset(row)), offset(row + 1) - offset(row))
                }
                _ => (self.values + row * width, width),
            };
            if len == 0 { &[] } else { std::slice::from_raw_parts(address as *const u8, len) }
        }
    }

    /// Of floats, -0 is below +0, and every NaN is highest.
    #[inline(always)]
    pub(super) unsafe fn compare(&self, row: usize, other: usize) -> Ordering {
        // SAFETY: the caller's promise.
        unsafe {
            let real = |row| if self.real(row).is_nan() { f64::NAN } else { self.real(row) };
            let top = self.width.div_ceil(8).saturating_sub(1) as usize;
            let sign = |index| u64::from(index == top && self.kind == Kind::Signed) << 63;
            let limbs = |row| (0..=top).rev().map(move |index| self.limb(row, index) ^ sign(index));
            match self.kind {
                Kind::Fixed | Kind::String => self.span(row).cmp(self.span(other)),
                Kind::Float => real(row).total_cmp(&real(other)),
                _ => limbs(row).cmp(limbs(other)),
            }
        }
    }
}

/// Work on a column of integers, which is compiled for each of their types.
pub(super) trait OnIntegers {
    /// # Safety
    /// `value` reads a row, which must be within the column.
    unsafe fn run(self, value: impl Fn(usize) -> i128);
}

impl Flat {
    /// Does the work if the column has integers of 4 or 8 bytes and no dictionary, and says so.
    /// That is several times faster than asking for its kind at each row.
    #[inline(always)]
    pub(super) unsafe fn with_integers(&self, work: impl OnIntegers) -> bool {
        let values = self.values;
        // SAFETY: each type has the column's width, and the work reads only rows within it.
        unsafe {
            match (self.kind, self.width, self.entries) {
                (Kind::Signed, 4, 0) => work.run(|row| load::<i32>(values, row).into()),
                (Kind::Signed, 8, 0) => work.run(|row| load::<i64>(values, row).into()),
                (Kind::Unsigned, 4, 0) => work.run(|row| load::<u32>(values, row).into()),
                (Kind::Unsigned, 8, 0) => work.run(|row| load::<u64>(values, row).into()),
                _ => return false,
            }
        }
        true
    }
}

impl Keys {
    #[inline(always)]
    pub(super) unsafe fn get(&self, index: usize) -> &Flat {
        // SAFETY: `others` has the columns that are not inline, and the caller vouches for it.
        self.first
            .get(index)
            .unwrap_or_else(|| unsafe { &*(self.others as *const Flat).add(index - INLINE_KEYS) })
    }

    /// `None` if the row can match nothing.
    #[inline(always)]
    pub(super) unsafe fn hash(&self, row: usize) -> Option<u64> {
        let mut hash = 0u64;
        for index in 0..self.count as usize {
            // SAFETY: the caller's promise.
            let word = unsafe {
                let row = self.get(index).entry_of(row);
                match self.get(index) {
                    key if !key.is_valid(row) => (self.nulls_match != 0).then_some(0x5bd1_e995)?,
                    key if key.is_word() => key.word(row),
                    key => {
                        let mut hasher = FxHasher::default();
                        hasher.write(key.span(row));
                        hasher.finish()
                    }
                }
            };
            hash = (hash ^ word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            hash = (hash ^ hash >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        }
        Some(hash)
    }

    #[inline(always)]
    pub(super) unsafe fn equal(&self, row: usize, other: &Keys, other_row: usize) -> bool {
        // SAFETY: the caller's promise.
        (0..self.count as usize).all(|index| unsafe {
            let (ours, theirs) = (self.get(index), other.get(index));
            let (row, other_row) = (ours.entry_of(row), theirs.entry_of(other_row));
            match (ours.is_valid(row), theirs.is_valid(other_row)) {
                (true, true) if ours.is_word() => ours.word(row) == theirs.word(other_row),
                (true, true) => ours.span(row) == theirs.span(other_row),
                (ours, theirs) => ours == theirs,
            }
        })
    }
}
