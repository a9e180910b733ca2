//! Typed access to lanes in host memory.

use std::ops::Range;

use crate::layout::{LaneId, Layout, ROWS, SectionId};
use crate::table::View;

/// The elements `range` of a lane whose element 0 is at `origin`.
///
/// # Safety
/// They must be initialised, aligned for `T`, and unchanged for `'a`.
pub(super) unsafe fn elements<'a, T>(origin: usize, range: Range<usize>) -> &'a [T] {
    if range.is_empty() {
        return &[];
    }
    let start = origin.wrapping_add(range.start * size_of::<T>());
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start as *const T, range.len()) }
}

/// # Safety
/// The bit at this bit address must be readable.
#[inline(always)]
pub(super) unsafe fn bit(address: usize) -> bool {
    // SAFETY: the caller's promise.
    (unsafe { *((address / 8) as *const u8) } >> (address % 8)) & 1 == 1
}

/// An offsets lane of either width.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    origin: usize,
    is_wide: bool,
}

impl Offsets {
    pub(super) fn new(origin: usize, width: usize) -> Self {
        Offsets { origin, is_wide: width == 8 }
    }

    pub(super) fn of(layout: &Layout, table: &View, lane: LaneId) -> Self {
        Self::new(table.origin(lane), table.stride(layout, lane))
    }

    /// # Safety
    /// The entry must be within the lane.
    #[inline(always)]
    pub(super) unsafe fn get(self, index: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_wide {
                true => *(self.origin.wrapping_add(8 * index) as *const usize),
                false => *(self.origin.wrapping_add(4 * index) as *const u32) as usize,
            }
        }
    }
}

/// Sets `bounds` to where each of `rows` starts in a child section, and where the last ends.
///
/// # Safety
/// The table's lanes must be live, and `rows` within its range.
pub(super) unsafe fn row_bounds(
    layout: &Layout,
    table: &View,
    section: SectionId,
    rows: Range<usize>,
    bounds: &mut Vec<usize>,
) {
    let lane = layout.parent_of(section);
    let offsets = Offsets::of(layout, table, lane);
    // SAFETY: rows, and the offsets of a valid table, are within the lanes that they index.
    unsafe {
        match layout.lanes[lane].section {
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
