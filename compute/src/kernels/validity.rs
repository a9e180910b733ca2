//! Combines validity bitmaps.

use std::ffi::CStr;
use std::ops::Range;

use super::{Kernel, load_bit, store_bits};

/// Sets the bits that are set in both of two bitmaps, which are given by the addresses of their first bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct IntersectBits {
    pub(crate) left: usize,
    pub(crate) right: usize,
    /// The address of a bitmap of whole 32-bit words.
    pub(crate) out: usize,
    pub(crate) count: usize,
}

impl Kernel for IntersectBits {
    const NAME: &'static CStr = c"intersect_bits";

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, bits: Range<usize>) {
        // SAFETY: all three have `count` bits, and a task's bits are whole words of `out`.
        unsafe {
            store_bits(self.out, bits, |at| load_bit(self.left + at) && load_bit(self.right + at))
        }
    }
}
