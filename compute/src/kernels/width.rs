//! Converts integers or floats to another width.

use std::ffi::CStr;
use std::ops::Range;

use super::flat::{FlatColumn, Kind};
use super::{Kernel, store};

/// Writes the first `count` numbers of `from`, which has no dictionary, to `out` with `width` bytes
/// each.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ChangeWidth {
    pub(crate) from: FlatColumn,
    pub(crate) out: usize,
    pub(crate) count: usize,
    /// Is subtracted from the lowest limb of each integer.
    pub(crate) subtract: u64,
    /// At least 2.
    pub(crate) width: u32,
    /// The lowest limb that a null integer gets.
    pub(crate) for_null: u32,
}

impl Kernel for ChangeWidth {
    const NAME: &'static CStr = c"change_width";

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let ChangeWidth { from, out, .. } = *self;
        for row in rows {
            // SAFETY: `from` holds numbers and has the row, and only this task writes this row of
            // `out`.
            unsafe {
                let low = || match from.is_valid(row) {
                    true => from.limb(row, 0).wrapping_sub(self.subtract),
                    false => self.for_null.into(),
                };
                match (from.kind, self.width as usize) {
                    (Kind::Float, 4) => store(out, row, from.as_double(row) as f32),
                    (Kind::Float, _) => store(out, row, from.as_double(row)),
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
