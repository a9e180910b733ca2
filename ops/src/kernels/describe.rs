//! Writes several columns' values as one string for each row, which are equal only for equal rows.

use std::ffi::CStr;
use std::ops::Range;

use super::flat::{Keys, Kind};
use super::{Kernel, NONE, load, store};

/// Without `out`, stores the strings' lengths as u32. With it, writes them at their u64 offsets.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Describe {
    pub(crate) columns: Keys,
    pub(crate) lengths: usize,
    pub(crate) offsets: usize,
    pub(crate) out: usize,
    pub(crate) rows: usize,
}

impl Kernel for Describe {
    const NAME: &'static CStr = c"describe";

    fn items(&self) -> usize {
        self.rows
    }

    unsafe fn on_cpu(&self, rows: Range<usize>) {
        for row in rows {
            // SAFETY: the caller's promise, and the offsets come from these same lengths.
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
                    let row = column.entry_of(row);
                    put(&[column.is_valid(row).into()]);
                    match column.kind {
                        _ if !column.is_valid(row) => {}
                        _ if column.is_word() => {
                            put(&column.word(row).to_le_bytes()[..column.width as usize])
                        }
                        Kind::String => {
                            put(&(column.span(row).len() as u32).to_le_bytes());
                            put(column.span(row))
                        }
                        _ => put(column.span(row)),
                    }
                }
                if to.is_none() {
                    store(self.lengths, row, u32::try_from(length).unwrap_or(NONE));
                }
            }
        }
    }
}
