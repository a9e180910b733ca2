//! Gives numbers another width.

use std::ffi::CStr;
use std::ops::Range;

use super::flat::{Flat, Kind};
use super::{Kernel, store};

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Widen {
    pub(crate) from: Flat,
    pub(crate) out: usize,
    pub(crate) count: usize,
    /// From the low word of an integer.
    pub(crate) subtract: u64,
    /// At least 2.
    pub(crate) width: u32,
    /// The low word that a null integer gets.
    pub(crate) for_null: u32,
}

impl Kernel for Widen {
    const NAME: &'static CStr = c"widen";

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let Widen { from, out, .. } = *self;
        for row in rows {
            // SAFETY: the caller's promise.
            unsafe {
                let low = || match from.is_valid(row) {
                    true => from.limb(row, 0).wrapping_sub(self.subtract),
                    false => self.for_null.into(),
                };
                match (from.kind, self.width as usize) {
                    (Kind::Float, 4) => store(out, row, from.real(row) as f32),
                    (Kind::Float, _) => store(out, row, from.real(row)),
                    (_, 2) => store(out, row, low() as u16),
                    (_, 4) => store(out, row, low() as u32),
                    (_, width) => (0..width / 8).for_each(|limb| {
                        store(
                            out + row * width,
                            limb,
                            if limb == 0 { low() } else { from.limb(row, limb) },
                        )
                    }),
                }
            }
        }
    }
}
