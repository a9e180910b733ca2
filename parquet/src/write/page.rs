//! Pages once they are encoded: what is known of them, their headers, and where their bytes are.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::Buffer;

use super::bounds::Bounds;
use crate::kernels::decode_page::Encoding;
use crate::thrift::{STOP, STRUCT, write_next_fields};

/// A table's rows as pages in device memory, ready to be appended to a file.
pub struct RowGroup {
    pub(super) rows: usize,
    /// Each leaf's pages, with that of its dictionary first.
    pub(super) chunks: Vec<Vec<Page>>,
    /// Where all of it lies as a file has it, if the device has compressed it. Otherwise the pages
    /// are still plain.
    pub(super) stored: Option<Range<usize>>,
    pub(super) buffers: Vec<Arc<Buffer>>,
}

impl RowGroup {
    /// How many rows it has.
    pub fn num_rows(&self) -> usize {
        self.rows
    }
}

#[derive(Default)]
pub(super) struct Page {
    /// Where its plain bytes are, until it is compressed.
    pub(super) address: usize,
    pub(super) len: usize,
    /// Once it is compressed, the bytes of its header, and of what follows that.
    pub(super) header_len: usize,
    pub(super) stored_len: usize,
    pub(super) is_dictionary: bool,
    pub(super) encoding: Encoding,
    pub(super) rows: usize,
    /// Values and nulls, or a dictionary's entries.
    pub(super) entries: usize,
    pub(super) values: usize,
    pub(super) nans: usize,
    pub(super) string_bytes: usize,
    pub(super) bounds: Option<Bounds>,
}

impl Page {
    pub(super) fn plain(&self) -> Range<usize> {
        self.address..self.address + self.len
    }

    /// Appends its header, now that its stored length is known.
    pub(super) fn write_header(&mut self, stored_len: usize, out: &mut Vec<u8>) {
        const DATA_PAGE: u32 = 0;
        const DICTIONARY_PAGE: u32 = 2;
        let (start, levels) = (out.len(), Encoding::RLE.0);
        let inner = [self.entries as u32, self.encoding.0, levels, levels];
        // The struct for a type of page is field 5 or 7, which follows field 3.
        let (page_type, step, inner) = match self.is_dictionary {
            true => (DICTIONARY_PAGE, 4, &inner[..2]),
            false => (DATA_PAGE, 2, &inner[..]),
        };
        write_next_fields(&[page_type, self.len as u32, stored_len as u32], out);
        out.push(step << 4 | STRUCT);
        write_next_fields(inner, out);
        out.extend([STOP, STOP]);
        (self.header_len, self.stored_len) = (out.len() - start, stored_len);
    }
}
