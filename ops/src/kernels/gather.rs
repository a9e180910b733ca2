//! Copies chosen elements, and finds the items of chosen lists.

use std::ffi::CStr;
use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use super::{Kernel, THREADS, load, load_bit, load_unsigned, store, store_bits};

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Gather {
    pub(crate) from: usize,
    pub(crate) indices: usize,
    pub(crate) out: usize,
    pub(crate) count: usize,
    /// Zero for bits.
    pub(crate) width: u32,
    /// A power of two up to 16 that divides the width and the addresses.
    pub(crate) unit: u32,
}

impl Gather {
    #[inline(always)]
    unsafe fn of_width<const WIDTH: usize>(&self, items: Range<usize>) {
        for item in items {
            // SAFETY: the caller's promise.
            unsafe {
                let index = load::<u32>(self.indices, item) as usize;
                store::<[u8; WIDTH]>(self.out, item, load(self.from, index))
            }
        }
    }
}

impl Kernel for Gather {
    const NAME: &'static CStr = c"gather";

    fn items(&self) -> usize {
        self.count
    }

    fn blocks(&self) -> usize {
        (self.count * (self.width / self.unit).max(1) as usize).div_ceil(THREADS)
    }

    unsafe fn on_cpu(&self, items: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            let index = |item| load::<u32>(self.indices, item) as usize;
            match self.width as usize {
                0 => store_bits(self.out, items, |item| load_bit(self.from + index(item))),
                1 => self.of_width::<1>(items),
                2 => self.of_width::<2>(items),
                4 => self.of_width::<4>(items),
                8 => self.of_width::<8>(items),
                16 => self.of_width::<16>(items),
                width => items.for_each(|item| {
                    let (from, to) = (self.from + index(item) * width, self.out + item * width);
                    copy_nonoverlapping(from as *const u8, to as *mut u8, width)
                }),
            }
        }
    }
}

/// Chosen lists of an array, and the prefix sums of their lengths.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Lists {
    pub(crate) offsets: usize,
    /// The offset of item 0.
    pub(crate) first: usize,
    pub(crate) indices: usize,
    pub(crate) sums: usize,
    pub(crate) count: usize,
    pub(crate) width: u32,
    pub(crate) sum_width: u32,
}

impl Lists {
    #[inline(always)]
    unsafe fn sum(&self, list: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { load_unsigned(self.sums, self.sum_width, list) as usize }
    }

    #[inline(always)]
    unsafe fn start(&self, list: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            load_unsigned(self.offsets, self.width, load::<u32>(self.indices, list) as usize)
                as usize
                - self.first
        }
    }
}

/// Copies the lists' items, which have one width. Each list is under 4 GiB.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct GatherRuns {
    pub(crate) lists: Lists,
    pub(crate) from: usize,
    pub(crate) out: usize,
    pub(crate) width: usize,
}

impl Kernel for GatherRuns {
    const NAME: &'static CStr = c"gather_runs";

    fn items(&self) -> usize {
        self.lists.count
    }

    unsafe fn on_cpu(&self, chosen: Range<usize>) {
        let GatherRuns { lists, from, out, width } = *self;
        for list in chosen {
            // SAFETY: the caller's promise.
            unsafe {
                let (from, to) = (from + lists.start(list) * width, out + lists.sum(list) * width);
                copy_nonoverlapping(
                    from as *const u8,
                    to as *mut u8,
                    (lists.sum(list + 1) - lists.sum(list)) * width,
                )
            }
        }
    }
}

/// Stores the indices of `count` of the lists' items after the first `skip`, and if `owners` is
/// given, which of the chosen lists each is in.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Expand {
    pub(crate) lists: Lists,
    pub(crate) skip: usize,
    pub(crate) count: usize,
    pub(crate) out: usize,
    pub(crate) owners: usize,
}

impl Kernel for Expand {
    const NAME: &'static CStr = c"expand";

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, outputs: Range<usize>) {
        let (lists, mut list, mut last) = (self.lists, 0, self.lists.count - 1);
        // SAFETY: the caller's promise, and the positions are below the last sum.
        unsafe {
            while list < last {
                let middle = list.midpoint(last);
                if lists.sum(middle + 1) <= self.skip + outputs.start {
                    list = middle + 1
                } else {
                    last = middle
                }
            }
            for output in outputs {
                let position = self.skip + output;
                while lists.sum(list + 1) <= position {
                    list += 1;
                }
                store(self.out, output, (lists.start(list) + position - lists.sum(list)) as u32);
                if self.owners != 0 {
                    store(self.owners, output, list as u32);
                }
            }
        }
    }
}
