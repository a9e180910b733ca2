//! Reads column buffers in host memory by their addresses.

use std::ops::Range;

use crate::layout::{BufferId, Layout, ROWS, SectionId};
use crate::table::TableView;

/// The elements `range` of a column buffer whose element 0 is at `base`.
///
/// # Safety
/// Those elements must be initialised, aligned for `T`, and unchanged for `'a`.
pub(super) unsafe fn elements<'a, T>(base: usize, range: Range<usize>) -> &'a [T] {
    if range.is_empty() {
        return &[];
    }
    let start = base.wrapping_add(range.start * size_of::<T>());
    // SAFETY: the range is not empty, so `start` is the address of an element, and the caller
    // guarantees that the elements are initialised, aligned and unchanged.
    unsafe { std::slice::from_raw_parts(start as *const T, range.len()) }
}

/// # Safety
/// The bit at this bit address must be readable.
#[inline(always)]
pub(super) unsafe fn bit(address: usize) -> bool {
    // SAFETY: this reads the one byte that holds the bit, which the caller guarantees is readable.
    (unsafe { *((address / 8) as *const u8) } >> (address % 8)) & 1 == 1
}

/// An offsets buffer with entries of 4 or 8 bytes.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    base: usize,
    is_wide: bool,
}

impl Offsets {
    pub(super) fn new(base: usize, width: usize) -> Self {
        Offsets { base, is_wide: width == 8 }
    }

    pub(super) fn of(layout: &Layout, table: &TableView, buffer: BufferId) -> Self {
        Self::new(table.base(buffer), table.stride(layout, buffer))
    }

    /// # Safety
    /// The buffer must be in host memory, aligned for its width, and have this entry.
    #[inline(always)]
    pub(super) unsafe fn get(self, index: usize) -> usize {
        // SAFETY: the address is that of entry `index`, which the caller guarantees is readable and
        // aligned.
        unsafe {
            match self.is_wide {
                true => *(self.base.wrapping_add(8 * index) as *const usize),
                false => *(self.base.wrapping_add(4 * index) as *const u32) as usize,
            }
        }
    }
}

/// Sets `bounds` to where each of `rows` starts in a child section, and where the last ends.
///
/// # Safety
/// The table must be valid and in host memory, and `rows` within its range of rows.
pub(super) unsafe fn row_bounds(
    layout: &Layout,
    table: &TableView,
    section: SectionId,
    rows: Range<usize>,
    bounds: &mut Vec<usize>,
) {
    let buffer = layout.parent_of(section);
    let offsets = Offsets::of(layout, table, buffer);
    // SAFETY: the rows' offsets have an entry for each of `rows` and one more, and in a valid table
    // each parent's bound is an entry of its child's offsets.
    unsafe {
        match layout.section_of(buffer) {
            ROWS => {
                bounds.clear();
                bounds.extend((rows.start..rows.end + 1).map(|row| offsets.get(row)));
            }
            parent => {
                row_bounds(layout, table, parent, rows, bounds);
                bounds.iter_mut().for_each(|bound| *bound = offsets.get(*bound));
            }
        }
    }
}
