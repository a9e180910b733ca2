//! Casts between numbers where a value may have no equal in the new type: between integers and floats,
//! between signed and unsigned integers, and between units of time.

use std::ffi::CStr;
use std::ops::Range;

use super::flat::{FlatColumn, Kind};
use super::{Kernel, NONE, store};

/// Writes `count` numbers of `from` to `out`, with `width` bytes each. The column has no dictionary, and
/// values of at most 8 bytes. It may hold floats only if `out` gets integers.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ExactCast {
    pub(crate) from: FlatColumn,
    pub(crate) out: usize,
    /// A u32 for each row, which is set to [`NONE`] if the row's value has no equal.
    pub(crate) marks: usize,
    pub(crate) count: usize,
    /// An integer result is the value divided by `divisor`, times this.
    pub(crate) multiplier: u64,
    pub(crate) divisor: u64,
    /// The largest magnitudes that an integer may have before it is multiplied.
    pub(crate) max_positive: u64,
    pub(crate) max_negative: u64,
    pub(crate) width: u32,
    /// Whether `out` gets floats, of 4 or 8 bytes.
    pub(crate) is_float: u32,
}

impl ExactCast {
    /// The bits of the new value, if there is an equal one.
    ///
    /// # Safety
    /// The column must be live, and have the row.
    unsafe fn cast(&self, row: usize) -> Option<u64> {
        // SAFETY: the column has the row, which is read as its kind says.
        let (is_negative, [magnitude]) = unsafe {
            if self.from.kind == Kind::Float {
                let value = self.from.as_double(row);
                let is_whole = value.abs() < 2f64.powi(64) && value == value.trunc();
                is_whole.then_some((value < 0.0, [value.abs() as u64]))?
            } else {
                self.from.magnitude(row)
            }
        };
        if self.is_float != 0 {
            let value = if is_negative { -(magnitude as f64) } else { magnitude as f64 };
            let (bits, digits) = match self.width {
                4 => ((value as f32).to_bits().into(), f32::MANTISSA_DIGITS),
                _ => (value.to_bits(), f64::MANTISSA_DIGITS),
            };
            return (magnitude.leading_zeros() + magnitude.trailing_zeros() + digits >= 64)
                .then_some(bits);
        }
        let whole = magnitude / self.divisor;
        let max = if is_negative { self.max_negative } else { self.max_positive };
        let scaled =
            (whole * self.divisor == magnitude && whole <= max).then(|| whole * self.multiplier)?;
        Some(if is_negative { scaled.wrapping_neg() } else { scaled })
    }
}

impl Kernel for ExactCast {
    const NAME: &'static CStr = c"exact_cast";

    fn items(&self) -> usize {
        self.count
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        for row in rows {
            // SAFETY: the column has the row, and only this task writes this row of `out` and `marks`.
            unsafe {
                let bits = if self.from.is_valid(row) { self.cast(row) } else { Some(0) };
                if bits.is_none() {
                    store(self.marks, row, NONE);
                }
                match (self.width, bits.unwrap_or(0)) {
                    (1, bits) => store(self.out, row, bits as u8),
                    (2, bits) => store(self.out, row, bits as u16),
                    (4, bits) => store(self.out, row, bits as u32),
                    (_, bits) => store(self.out, row, bits),
                }
            }
        }
    }
}
