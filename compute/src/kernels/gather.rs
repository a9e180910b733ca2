//! Gathers values by their indices, and the items of selected lists.

use std::ffi::CStr;
use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use super::{
    ITEMS_PER_TILE, Kernel, PREFETCH_DISTANCE, THREADS, load, load_bit, load_unsigned, prefetch,
    store, store_bits,
};

/// Sets `out[i] = from[indices[i]]` for each `i` below `count`. The indices are u32, and must be
/// within `from`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Gather {
    pub(crate) from: usize,
    pub(crate) indices: usize,
    pub(crate) out: usize,
    pub(crate) count: usize,
    /// The bytes of a value.
    pub(crate) width: u32,
    /// A power of two up to 16 that divides the width and the addresses.
    pub(crate) unit: u32,
}

impl Gather {
    /// # Safety
    /// As for [`Kernel::on_cpu`], and `WIDTH` must be the width.
    #[inline(always)]
    unsafe fn of_width<const WIDTH: usize>(&self, items: Range<usize>) {
        let Gather { from, indices, out, count, .. } = *self;
        for item in items {
            // SAFETY: each of the `count` indices is within `from`, and only this task writes these items
            // of `out`.
            unsafe {
                let index = |item| load::<u32>(indices, item) as usize;
                prefetch(from + WIDTH * index((item + PREFETCH_DISTANCE).min(count - 1)));
                store::<[u8; WIDTH]>(out, item, load(from, index(item)))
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
        (self.count * (self.width / self.unit) as usize).div_ceil(THREADS)
    }

    unsafe fn on_cpu(&self, items: Range<usize>) {
        // SAFETY: each index is within `from`, and only this task writes these items of `out`.
        unsafe {
            let index = |item| load::<u32>(self.indices, item) as usize;
            match self.width as usize {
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

pub(crate) const BUFFERS_PER_GATHER: usize = 8;

/// A column buffer to gather from, and the one to write.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct GatherBuffer {
    pub(crate) from: usize,
    pub(crate) out: usize,
    /// The bytes of a value. Zero stands for bits: `from` is then a bit's address, and `out` has whole
    /// 32-bit words.
    pub(crate) width: usize,
}

/// [`Gather`] for several buffers at once. Each has bits, or aligned values of 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct GatherWords {
    pub(crate) buffers: [GatherBuffer; BUFFERS_PER_GATHER],
    pub(crate) buffer_count: usize,
    pub(crate) indices: usize,
    pub(crate) count: usize,
}

impl Kernel for GatherWords {
    const NAME: &'static CStr = c"gather_words";
    const ITEMS_PER_BLOCK: usize = ITEMS_PER_TILE;

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, items: Range<usize>) {
        let GatherWords { indices, count, .. } = *self;
        for &GatherBuffer { from, out, width } in &self.buffers[..self.buffer_count] {
            // SAFETY: each index is within `from`, only this task writes these items of `out`, and a
            // task starts at a multiple of 32.
            unsafe {
                let bit = |item| load_bit(from + load::<u32>(indices, item) as usize);
                match width as u32 {
                    0 => store_bits(out, items.clone(), bit),
                    width => Gather { from, indices, out, count, width, unit: width }
                        .on_cpu(items.clone()),
                }
            }
        }
    }
}

/// The `count` lists of an array that the u32 `indices` select. [`NONE`](super::NONE) selects an empty one.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SelectedLists {
    pub(crate) offsets: usize,
    /// The offset of item 0.
    pub(crate) first: usize,
    pub(crate) indices: usize,
    /// The `count + 1` prefix sums of the selected lists' lengths.
    pub(crate) out_offsets: usize,
    pub(crate) count: usize,
    /// The bytes of each of the `offsets`, as `out_width` is for `out_offsets`.
    pub(crate) width: u32,
    pub(crate) out_width: u32,
}

impl SelectedLists {
    /// # Safety
    /// The arrays must be allocated, and `list` at most `count`.
    #[inline(always)]
    unsafe fn out_offset(&self, list: usize) -> usize {
        // SAFETY: `out_offsets` has `count + 1` entries.
        unsafe { load_unsigned(self.out_offsets, self.out_width, list) as usize }
    }

    /// The index of a selected list's first item.
    ///
    /// # Safety
    /// The arrays must be allocated, and `list` below `count`.
    #[inline(always)]
    unsafe fn start(&self, list: usize) -> usize {
        // SAFETY: `indices` has `count` entries, each of which is within `offsets`.
        unsafe {
            load_unsigned(self.offsets, self.width, load::<u32>(self.indices, list) as usize)
                as usize
                - self.first
        }
    }
}

/// Copies the selected lists' items, of `width` bytes each, end to end to `out`. Each list must be
/// under 4 GiB.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct GatherItems {
    pub(crate) lists: SelectedLists,
    pub(crate) from: usize,
    pub(crate) out: usize,
    pub(crate) width: usize,
}

impl Kernel for GatherItems {
    const NAME: &'static CStr = c"gather_items";

    fn items(&self) -> usize {
        self.lists.count
    }

    unsafe fn on_cpu(&self, selected: Range<usize>) {
        let GatherItems { lists, from, out, width } = *self;
        let mut sources = [0; 8 * PREFETCH_DISTANCE];
        for first in selected.clone().step_by(sources.len()) {
            let batch = first..selected.end.min(first + sources.len());
            // SAFETY: the list's items are within `from`, and `out_offsets` gives each list its own
            // range of `out`.
            unsafe {
                let bytes = |list| (lists.out_offset(list + 1) - lists.out_offset(list)) * width;
                // A copy branches on its length, so its cache misses would not overlap those of the next.
                for (source, list) in sources.iter_mut().zip(batch.clone()) {
                    *source = from + lists.start(list) * width;
                }
                for (&source, list) in sources.iter().zip(batch.clone()) {
                    prefetch(source);
                    prefetch(source + bytes(list));
                }
                for (&source, list) in sources.iter().zip(batch) {
                    let to = out + lists.out_offset(list) * width;
                    copy_nonoverlapping(source as *const u8, to as *mut u8, bytes(list))
                }
            }
        }
    }
}

/// Goes through the selected lists' items in order, and stores in `out` the u32 indices of `count`
/// of them, after the first `skip`. There must be that many.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ExpandLists {
    pub(crate) lists: SelectedLists,
    pub(crate) skip: usize,
    pub(crate) count: usize,
    pub(crate) out: usize,
    /// If not zero, gets for each of those items which of the selected lists it is in, as u32.
    pub(crate) list_ids: usize,
    /// If not zero, the items are this array of u32, and `out` gets them in place of their indices.
    pub(crate) values: usize,
}

impl Kernel for ExpandLists {
    const NAME: &'static CStr = c"expand_lists";
    const ITEMS_PER_BLOCK: usize = ITEMS_PER_TILE;

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, outputs: Range<usize>) {
        let (lists, mut list, mut last) = (self.lists, 0, self.lists.count - 1);
        // SAFETY: each position is below the last of `out_offsets`, so `list` stays below their
        // count, and only this task writes these outputs.
        unsafe {
            while list < last {
                let middle = list.midpoint(last);
                if lists.out_offset(middle + 1) <= self.skip + outputs.start {
                    list = middle + 1
                } else {
                    last = middle
                }
            }
            for output in outputs {
                let position = self.skip + output;
                while lists.out_offset(list + 1) <= position {
                    list += 1;
                }
                let item = lists.start(list) + position - lists.out_offset(list);
                store(
                    self.out,
                    output,
                    if self.values == 0 { item as u32 } else { load(self.values, item) },
                );
                if self.list_ids != 0 {
                    store(self.list_ids, output, list as u32);
                }
            }
        }
    }
}
