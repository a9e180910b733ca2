//! Turns a page's levels into its share of one array's validity and list offsets.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::decoded::{PageLevels, run_of};
use super::fault::Fault;
use super::{Task, array, array_mut};

/// The arrays have room for the elements that measuring found at this depth, from `first` on.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct DecodeStructure {
    pub(crate) levels: PageLevels,
    /// Whole 32-bit words, with every bit set before.
    pub(crate) validity: usize,
    pub(crate) offsets: usize,
    pub(crate) first: usize,
    pub(crate) first_item: usize,
    /// Zero unless every list must have this size.
    pub(crate) list_size: u32,
    /// How many lists the array is within.
    pub(crate) depth: u8,
    /// The definition levels from which an entry has an element, one that is not null, and an item.
    pub(crate) exists_from: u8,
    pub(crate) valid_from: u8,
    pub(crate) item_from: u8,
    pub(crate) offset_width: u32,
    /// Whether it also writes the offset after its last element's.
    pub(crate) is_last: u32,
    pub(crate) fault: Fault,
    pub(crate) padding: u32,
}

impl DecodeStructure {
    /// # Safety
    /// The element must be this page's, or the one after the last page's.
    unsafe fn store_offset(&mut self, element: usize, item: usize) {
        let address = self.offsets + element * self.offset_width as usize;
        // SAFETY: no other task writes that offset.
        unsafe {
            match self.offset_width {
                4 => array_mut(address, 1)[0] = item as u32,
                _ => array_mut(address, 1)[0] = item,
            }
        }
        if self.list_size != 0 && item != element * self.list_size as usize {
            self.fault = Fault::BAD_LIST_SIZE;
        }
    }
}

impl Task for DecodeStructure {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: the page has been measured.
        let levels = unsafe { self.levels.on_host() };
        let (mut element, mut item, mut entry) = (self.first, self.first_item, 0);
        while entry < levels.len {
            let (repetition, definition) = (levels.repetition(entry), levels.definition(entry));
            if repetition > self.depth {
                // Measuring has found that every entry which repeats a list has an item in it.
                let run = run_of(repetition, &levels.repetitions[entry..]);
                item += if repetition == self.depth + 1 { run } else { 0 };
                entry += run;
                continue;
            }
            if definition >= self.exists_from {
                if self.validity != 0 && definition < self.valid_from {
                    // SAFETY: the bitmap has this word, which other tasks change only atomically.
                    let word: &[AtomicU32] = unsafe { array(self.validity + element / 32 * 4, 1) };
                    word[0].fetch_and(!(1 << (element % 32)), Relaxed);
                }
                if self.offsets != 0 {
                    // SAFETY: measuring has counted this element by the same rule.
                    unsafe { self.store_offset(element, item) };
                }
                element += 1;
            }
            item += usize::from(definition >= self.item_from);
            entry += 1;
        }
        if self.offsets != 0 && self.is_last != 0 {
            // SAFETY: there is one more offset than elements.
            unsafe { self.store_offset(element, item) };
        }
    }
}
