//! Prefix sums, in two passes over stretches of the terms.

use std::ffi::CStr;
use std::ops::Range;

use super::{Kernel, NONE, THREADS, load, load_unsigned, store};

/// A stretch is a multiple of this.
pub(crate) const TERMS_PER_ROUND: usize = 4 * THREADS;

/// What each of an array of u32 stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Term {
    Value,
    /// The length of the list that it is the index of.
    Length,
    /// One unless it is [`NONE`].
    IsFound,
    IsMissing,
    /// One if it is its own index.
    IsOwn,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Terms {
    pub(crate) values: usize,
    pub(crate) offsets: usize,
    pub(crate) count: u32,
    pub(crate) per_stretch: u32,
    /// Of an offset.
    pub(crate) width: u32,
    pub(crate) kind: Term,
}

impl Terms {
    /// Never none, so that the leading zero is written.
    pub(crate) fn stretches(&self) -> usize {
        self.count.div_ceil(self.per_stretch).max(1) as usize
    }

    #[inline(always)]
    unsafe fn of(&self, stretch: usize) -> impl Iterator<Item = (usize, u64)> {
        let first = stretch * self.per_stretch as usize;
        // SAFETY: the caller vouches for the arrays.
        (first..(first + self.per_stretch as usize).min(self.count as usize)).map(|index| unsafe {
            let value: u32 = load(self.values, index);
            let offset =
                |after: usize| load_unsigned(self.offsets, self.width, value as usize + after);
            let term = match self.kind {
                Term::Value => value.into(),
                Term::Length => offset(1) - offset(0),
                Term::IsFound => (value != NONE).into(),
                Term::IsMissing => (value == NONE).into(),
                Term::IsOwn => (value as usize == index).into(),
            };
            (index, term)
        })
    }
}

/// Stores each stretch's sum as u64, and then the u32 at `rider` if that is given.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Total {
    pub(crate) terms: Terms,
    pub(crate) sums: usize,
    pub(crate) rider: usize,
}

/// Stores zero and the sum through each term. If `width` is zero, stores the indices of the terms
/// that are one instead, and at `values_out`, if given, their values.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Spread {
    pub(crate) terms: Terms,
    pub(crate) sums: usize,
    pub(crate) out: usize,
    pub(crate) width: usize,
    pub(crate) values_out: usize,
}

impl Kernel for Total {
    const NAME: &'static CStr = c"total";

    fn items(&self) -> usize {
        self.terms.stretches()
    }

    fn blocks(&self) -> usize {
        self.items()
    }

    fn items_per_task(&self) -> usize {
        super::ITEMS_PER_TASK / self.terms.per_stretch as usize
    }

    unsafe fn on_cpu(&self, stretches: Range<usize>) {
        if stretches.start == 0 && self.rider != 0 {
            // SAFETY: the caller's promise.
            unsafe { store::<u64>(self.sums, self.items(), load::<u32>(self.rider, 0).into()) }
        }
        for stretch in stretches {
            // SAFETY: the caller's promise.
            unsafe {
                store::<u64>(self.sums, stretch, self.terms.of(stretch).map(|(_, term)| term).sum())
            }
        }
    }
}

impl Kernel for Spread {
    const NAME: &'static CStr = c"spread";

    fn items(&self) -> usize {
        self.terms.stretches()
    }

    fn blocks(&self) -> usize {
        self.items()
    }

    fn items_per_task(&self) -> usize {
        super::ITEMS_PER_TASK / self.terms.per_stretch as usize
    }

    unsafe fn on_cpu(&self, stretches: Range<usize>) {
        // SAFETY: the caller's promise, and each term has its own entry.
        unsafe {
            let store_sum = |index: usize, sum: u64| match self.width {
                4 => store(self.out, index, sum as u32),
                8 => store(self.out, index, sum),
                _ => {}
            };
            let mut sum = (0..stretches.start).map(|earlier| load::<u64>(self.sums, earlier)).sum();
            if stretches.start == 0 {
                store_sum(0, 0);
            }
            stretches.flat_map(|stretch| self.terms.of(stretch)).for_each(|(index, term)| {
                if self.width == 0 && term != 0 {
                    store(self.out, sum as usize, index as u32);
                    if self.values_out != 0 {
                        store::<u32>(self.values_out, sum as usize, load(self.terms.values, index));
                    }
                }
                sum += term;
                store_sum(index + 1, sum);
            })
        }
    }
}
