//! Decodes a page's levels into its part of one Arrow array's validity bitmap and list offsets.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::measured_page::{PageLevels, run_len};
use super::task_error::TaskError;
use super::{Task, array, array_mut};

/// `validity` and `offsets` must have room, from element `first` on, for the elements that
/// [`MeasurePage`](super::decode_page::MeasurePage) counted at this depth.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct DecodeStructure {
    pub(crate) levels: PageLevels,
    /// A bitmap of whole 32-bit words, with every bit set beforehand.
    pub(crate) validity: usize,
    pub(crate) offsets: usize,
    pub(crate) first: usize,
    pub(crate) first_item: usize,
    /// The size of a fixed-size list, or zero for any other array.
    pub(crate) list_size: u32,
    /// How many lists enclose the array.
    pub(crate) depth: u8,
    /// The lowest definition levels at which an entry has an element of this array, a non-null
    /// element, and a list item.
    pub(crate) element_level: u8,
    pub(crate) valid_level: u8,
    pub(crate) item_level: u8,
    pub(crate) offset_width: u32,
    /// Whether this is the array's last page, which also writes the final offset.
    pub(crate) is_last: u32,
    pub(crate) error: TaskError,
    pub(crate) padding: u32,
}

impl DecodeStructure {
    /// # Safety
    /// `offsets` must be in host memory. `element` must be one of this page's, or for the last page
    /// the one after those.
    unsafe fn store_offset(&mut self, element: usize, item: usize) {
        let address = self.offsets + element * self.offset_width as usize;
        // SAFETY: the offset must be in the array and written by this task alone. The array has one
        // more offset than elements, and each element belongs to one page.
        unsafe {
            match self.offset_width {
                4 => array_mut(address, 1)[0] = item as u32,
                _ => array_mut(address, 1)[0] = item,
            }
        }
        if self.list_size != 0 && item != element * self.list_size as usize {
            self.error = TaskError::BAD_LIST_SIZE;
        }
    }
}

impl Task for DecodeStructure {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: `on_host` needs the levels that `MeasurePage` expanded, which `run_on_cpu`
        // requires `levels` to be.
        let levels = unsafe { self.levels.on_host() };
        let (mut element, mut item, mut entry) = (self.first, self.first_item, 0);
        while entry < levels.len {
            let (repetition, definition) = (levels.repetition(entry), levels.definition(entry));
            if repetition > self.depth {
                // `MeasurePage` has checked that every entry which continues a list has an item in
                // it.
                let run = run_len(repetition, &levels.repetitions[entry..]);
                item += if repetition == self.depth + 1 { run } else { 0 };
                entry += run;
                continue;
            }
            if definition >= self.element_level {
                if self.validity != 0 && definition < self.valid_level {
                    // SAFETY: the word must be in the bitmap, which has whole words for all the
                    // elements that were counted. Other tasks share it, but only through atomics.
                    let word: &[AtomicU32] = unsafe { array(self.validity + element / 32 * 4, 1) };
                    word[0].fetch_and(!(1 << (element % 32)), Relaxed);
                }
                if self.offsets != 0 {
                    // SAFETY: the element must be this page's. `MeasurePage` counted the page's
                    // elements by the same test of the levels.
                    unsafe { self.store_offset(element, item) };
                }
                element += 1;
            }
            item += usize::from(definition >= self.item_level);
            entry += 1;
        }
        if self.offsets != 0 && self.is_last != 0 {
            // SAFETY: this is the last page, so it may write the offset after its last element.
            unsafe { self.store_offset(element, item) };
        }
    }
}
