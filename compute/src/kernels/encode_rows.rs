//! Encodes each row of several columns as one string, so that a nested key can be hashed as a flat
//! one. Two strings are equal only if their rows are.

use std::ffi::CStr;
use std::ops::Range;

use super::flat::{Keys, Kind};
use super::{Kernel, NONE, load, store};

/// If `out` is zero, stores each string's length in `lengths` as u32. Otherwise writes the strings
/// to `out`, at `offsets`, which must be the u64 prefix sums of those lengths.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct EncodeRows {
    pub(crate) columns: Keys,
    pub(crate) lengths: usize,
    pub(crate) offsets: usize,
    pub(crate) out: usize,
    pub(crate) rows: usize,
}

impl Kernel for EncodeRows {
    const NAME: &'static CStr = c"encode_rows";

    fn items(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        for row in rows {
            // SAFETY: every column has the row, and the offsets leave each string the length that
            // this same code measured.
            unsafe {
                let (to, mut length) =
                    ((self.out != 0).then(|| self.out + load::<usize>(self.offsets, row)), 0);
                let mut put = |bytes: &[u8]| {
                    to.inspect(|to| {
                        ((to + length) as *mut u8).copy_from(bytes.as_ptr(), bytes.len())
                    });
                    length += bytes.len();
                };
                for column in (0..self.columns.count as usize).map(|index| self.columns.get(index))
                {
                    let entry = column.entry_of(row);
                    put(&[column.is_valid(entry).into()]);
                    match column.kind {
                        _ if !column.is_valid(entry) => {}
                        _ if column.is_word() => {
                            put(&column.word(entry).to_le_bytes()[..column.width as usize])
                        }
                        Kind::String => {
                            put(&(column.bytes_of(entry).len() as u32).to_le_bytes());
                            put(column.bytes_of(entry))
                        }
                        _ => put(column.bytes_of(entry)),
                    }
                }
                if to.is_none() {
                    store(self.lengths, row, u32::try_from(length).unwrap_or(NONE));
                }
            }
        }
    }
}
