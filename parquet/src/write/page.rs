//! Pages once they are encoded: what is known of them, their headers, and where their bytes are.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::Buffer;

use super::bounds::Bounds;
use crate::kernels::decode_page::Encoding;
use crate::thrift::Output;

/// The types of page, by Parquet's numbers.
pub(super) const DATA_PAGE: u32 = 0;
pub(super) const DICTIONARY_PAGE: u32 = 2;
/// A page's sizes are signed 32-bit numbers, also after a codec has made it longer.
pub(super) const MAX_PAGE_BYTES: usize = 1750 << 20;

/// A table's rows as pages in device memory, ready to be appended to a file.
pub struct RowGroup {
    pub(super) rows: usize,
    pub(super) chunks: Vec<EncodedChunk>,
    /// Where the device's pages lie as a file has them, if it has compressed them. Otherwise they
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

/// One leaf's pages.
pub(super) struct EncodedChunk {
    pub(super) whole_dictionary: Option<Arc<DictionaryPage>>,
    /// Those on the device, with that of any other dictionary first.
    pub(super) pages: Vec<Page>,
}

/// That of a dictionary which every row group repeats. It is made once, on the host.
pub(super) struct DictionaryPage {
    pub(super) page: Page,
    /// With its header.
    pub(super) stored: Vec<u8>,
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
    pub(super) string_bytes: usize,
    pub(super) bounds: Option<Bounds>,
}

impl Page {
    pub(super) fn plain(&self) -> Range<usize> {
        self.address..self.address + self.len
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.header_len + self.stored_len
    }

    /// Appends its header, now that its stored length is known.
    pub(super) fn write_header(&mut self, stored_len: usize, out: &mut Vec<u8>) {
        let (start, levels) = (out.len(), Encoding::RLE.0);
        let mut header = Output::after(0, out);
        let (page_type, field) =
            if self.is_dictionary { (DICTIONARY_PAGE, 7) } else { (DATA_PAGE, 5) };
        header.i32(1, page_type).i32(2, self.len as u32).i32(3, stored_len as u32);
        let mut inner = header.structure(field);
        inner.i32(1, self.entries as u32).i32(2, self.encoding.0);
        if !self.is_dictionary {
            inner.i32(3, levels).i32(4, levels);
        }
        inner.end();
        header.end();
        (self.header_len, self.stored_len) = (out.len() - start, stored_len);
    }
}
