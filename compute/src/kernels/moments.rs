//! Computes variances from sums of deviations and of their squares.
//!
//! The deviations are from a center near the mean, so the sums stay small however far the values are from
//! zero. The sum of the deviations corrects for what the center misses of the mean.

use std::ffi::CStr;
use std::ops::Range;

use super::flat::{FlatColumn, Kind};
use super::{Kernel, load, store, store_bits};

/// The addresses of four arrays of f64. An entry of each describes one set of values.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Moments {
    pub(crate) counts: usize,
    pub(crate) centers: usize,
    /// The sum of the values' deviations from the center.
    pub(crate) sums: usize,
    /// The sum of those deviations' squares.
    pub(crate) squares: usize,
}

/// Writes each row's moments about its group's mean to `out`. They can then be added up by group.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Recenter {
    /// Numbers of at most 128 bits, which are read unless `from` is given.
    pub(crate) values: FlatColumn,
    /// The rows' moments about other centers, or all zero.
    pub(crate) from: Moments,
    pub(crate) out: Moments,
    pub(crate) group_ids: usize,
    /// An f64 for each group. If the address is zero, every center is zero.
    pub(crate) group_counts: usize,
    /// The sum of each group's values, as f64.
    pub(crate) group_sums: usize,
    pub(crate) rows: usize,
}

impl Recenter {
    /// A number less `center`. An integer is split in two, so that none of its bits are rounded away.
    ///
    /// # Safety
    /// `values` must be live, and have the entry.
    unsafe fn deviation(&self, entry: usize, center: f64) -> f64 {
        // SAFETY: the column has the entry, which is read as its kind says.
        let (is_negative, [low, top]) = unsafe {
            if self.values.kind == Kind::Float {
                return self.values.as_double(entry) - center;
            }
            self.values.magnitude(entry)
        };
        let sign = if is_negative { -1.0 } else { 1.0 };
        let high = top as f64 * 2f64.powi(64) + (low >> 32 << 32) as f64;
        (sign * high - center) + sign * f64::from(low as u32)
    }
}

impl Kernel for Recenter {
    const NAME: &'static CStr = c"recenter";

    fn items(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let Recenter { values, from, out, .. } = *self;
        for row in rows {
            let [mut center, mut count, mut sum, mut squares] = [0.0; 4];
            // SAFETY: each array that is given has an entry for the row or its group, and only this task
            // writes this row of `out`.
            unsafe {
                if self.group_counts != 0 {
                    let group = load::<u32>(self.group_ids, row) as usize;
                    let group_count: f64 = load(self.group_counts, group);
                    if group_count > 0.0 {
                        center = load::<f64>(self.group_sums, group) / group_count;
                    }
                }
                if from.counts == 0 {
                    if values.is_valid(values.entry_of(row)) {
                        (count, sum) = (1.0, self.deviation(values.entry_of(row), center));
                        squares = sum * sum;
                    }
                } else if load::<f64>(from.counts, row) > 0.0 {
                    let (shift, old) =
                        (load::<f64>(from.centers, row) - center, load::<f64>(from.sums, row));
                    count = load(from.counts, row);
                    sum = old + count * shift;
                    squares = load::<f64>(from.squares, row) + shift * (old + sum);
                }
                store(out.counts, row, count);
                store(out.centers, row, center);
                store(out.sums, row, sum);
                store(out.squares, row, squares);
            }
        }
    }
}

/// Writes each row's sample variance or standard deviation as f64, which is null for fewer than two values.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FinalizeVariance {
    pub(crate) moments: Moments,
    pub(crate) out: usize,
    /// The address of a bitmap of whole 32-bit words.
    pub(crate) validity: usize,
    /// What the values must be divided by, to undo a decimal's scale.
    pub(crate) scale: f64,
    pub(crate) rows: u32,
    pub(crate) is_stddev: u32,
}

impl Kernel for FinalizeVariance {
    const NAME: &'static CStr = c"finalize_variance";

    fn items(&self) -> usize {
        self.rows as usize
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        let FinalizeVariance { moments, scale, .. } = *self;
        // SAFETY: every array has an entry for each row, and a task's rows are whole words of the bitmap.
        unsafe {
            store_bits(self.validity, rows.clone(), |row| load::<f64>(moments.counts, row) > 1.0);
            for row in rows {
                let (count, sum): (f64, f64) = (load(moments.counts, row), load(moments.sums, row));
                let squares = load::<f64>(moments.squares, row) - sum * (sum / count);
                let variance =
                    if count <= 1.0 || squares < 0.0 { 0.0 } else { squares / (count - 1.0) };
                let is_stddev = self.is_stddev != 0;
                store(
                    self.out,
                    row,
                    if is_stddev { variance.sqrt() } else { variance / scale } / scale,
                );
            }
        }
    }
}
