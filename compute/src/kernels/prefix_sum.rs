//! Computes prefix sums in two launches: the first adds up each segment of the addends, and the
//! second scans each segment, starting from the sum of those before it.

use std::ffi::CStr;
use std::ops::Range;

use super::{Kernel, NONE, PREFETCH_DISTANCE, THREADS, load, load_unsigned, prefetch, store};

/// How many addends a block scans at once. A segment's length is a multiple of this.
pub(crate) const ADDENDS_PER_ROUND: usize = 4 * THREADS;

/// What each entry of an array of u32 adds to the sum.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Addend {
    /// The entry itself.
    Value,
    /// The length of the list whose index the entry is, or zero for [`NONE`].
    ListLength,
    /// One unless the entry is [`NONE`].
    IsRow,
    /// One if the entry is [`NONE`].
    IsNone,
    /// One unless the entry equals its own index.
    IsOtherIndex,
    /// The number of its bits that are set.
    SetBits,
}

/// The `count` u32 entries at `values`, and how to add them up.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Addends {
    pub(crate) values: usize,
    /// For [`Addend::ListLength`], the offsets of the lists, which the entries must be within.
    pub(crate) offsets: usize,
    pub(crate) count: u32,
    pub(crate) per_segment: u32,
    /// The bytes of an offset.
    pub(crate) width: u32,
    pub(crate) kind: Addend,
}

impl Addends {
    /// At least one, so that the leading zero is written even without addends.
    pub(crate) fn segments(&self) -> usize {
        self.count.div_ceil(self.per_segment).max(1) as usize
    }

    /// The index and the value of each addend of a segment.
    ///
    /// # Safety
    /// The arrays must be as documented while the iterator is used.
    #[inline(always)]
    unsafe fn in_segment(&self, segment: usize) -> impl Iterator<Item = (usize, u64)> {
        let first = segment * self.per_segment as usize;
        // SAFETY: the index is below `count`, and offsets are read only for entries that are
        // indices of lists.
        (first..(first + self.per_segment as usize).min(self.count as usize)).map(|index| unsafe {
            let value: u32 = load(self.values, index);
            let offset =
                |after: usize| load_unsigned(self.offsets, self.width, value as usize + after);
            let addend = match self.kind {
                Addend::Value => value.into(),
                Addend::ListLength if value == NONE => 0,
                Addend::ListLength => {
                    let ahead = (index + PREFETCH_DISTANCE).min(self.count as usize - 1);
                    let list = load::<u32>(self.values, ahead) as usize;
                    prefetch(self.offsets + list * self.width as usize);
                    offset(1) - offset(0)
                }
                Addend::IsRow => (value != NONE).into(),
                Addend::IsNone => (value == NONE).into(),
                Addend::SetBits => value.count_ones().into(),
                Addend::IsOtherIndex => (value as usize != index).into(),
            };
            (index, addend)
        })
    }
}

/// Stores each segment's sum in `sums` as u64.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SumSegments {
    pub(crate) addends: Addends,
    pub(crate) sums: usize,
}

/// Stores the prefix sums in `out`, from zero to the total, with `width` bytes each. `sums` must be
/// from [`SumSegments`].
///
/// If `width` is zero, each addend must be zero or one, and `out` gets the u32 indices of the ones
/// instead. Unless `values_out` is zero, it then gets their entries.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ScanSegments {
    pub(crate) addends: Addends,
    pub(crate) sums: usize,
    pub(crate) out: usize,
    pub(crate) width: usize,
    pub(crate) values_out: usize,
}

impl Kernel for SumSegments {
    const NAME: &'static CStr = c"sum_segments";
    const ITEMS_PER_BLOCK: usize = 1;

    fn items(&self) -> usize {
        self.addends.segments()
    }

    fn items_per_task(&self) -> usize {
        super::ITEMS_PER_TASK / self.addends.per_segment as usize
    }

    unsafe fn on_cpu(&self, segments: Range<usize>) {
        for segment in segments {
            // SAFETY: `sums` has an entry for each segment, and only this task has this segment.
            unsafe {
                let sum: u64 = self.addends.in_segment(segment).map(|(_, addend)| addend).sum();
                store(self.sums, segment, sum);
            }
        }
    }
}

impl Kernel for ScanSegments {
    const NAME: &'static CStr = c"scan_segments";
    const ITEMS_PER_BLOCK: usize = 1;

    fn items(&self) -> usize {
        self.addends.segments()
    }

    fn items_per_task(&self) -> usize {
        super::ITEMS_PER_TASK / self.addends.per_segment as usize
    }

    unsafe fn on_cpu(&self, segments: Range<usize>) {
        // SAFETY: `sums` has an entry for each segment, and each addend writes only its own entry
        // of the outputs.
        unsafe {
            let store_sum = |index: usize, sum: u64| match self.width {
                4 => store(self.out, index, sum as u32),
                8 => store(self.out, index, sum),
                _ => {}
            };
            let mut sum = (0..segments.start).map(|earlier| load::<u64>(self.sums, earlier)).sum();
            if segments.start == 0 {
                store_sum(0, 0);
            }
            let addends = segments.flat_map(|segment| self.addends.in_segment(segment));
            addends.for_each(|(index, addend)| {
                if self.width == 0 && addend != 0 {
                    store(self.out, sum as usize, index as u32);
                    if self.values_out != 0 {
                        let value: u32 = load(self.addends.values, index);
                        store(self.values_out, sum as usize, value);
                    }
                }
                sum += addend;
                store_sum(index + 1, sum);
            })
        }
    }
}
