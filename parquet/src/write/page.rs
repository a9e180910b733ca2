//! Encoded pages and row groups: their counts, their headers, and where their bytes are.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::{Buffer, Context};

use super::bounds::Bounds;
use crate::kernels::decode_page::Encoding;
use crate::thrift::Output;

/// Values of Parquet's `PageType` enum.
pub(super) const DATA_PAGE: u32 = 0;
pub(super) const DICTIONARY_PAGE: u32 = 2;
/// A page's sizes must fit signed 32-bit numbers, even after a codec has made it longer.
pub(super) const MAX_PAGE_BYTES: usize = 1750 << 20;

/// A table's rows as pages in device memory, ready to be appended to a file.
pub struct RowGroup {
    /// The context on whose device the pages are.
    pub(super) context: Context,
    pub(super) rows: usize,
    pub(super) chunks: Vec<EncodedChunk>,
    /// If the device has compressed the pages, the addresses at which they lie with their headers
    /// in file order. Otherwise they are still uncompressed.
    pub(super) stored: Option<Range<usize>>,
    pub(super) buffers: Vec<Arc<Buffer>>,
}

impl RowGroup {
    /// How many rows it has.
    pub fn num_rows(&self) -> usize {
        self.rows
    }
}

/// The pages of one column chunk.
pub(super) struct EncodedChunk {
    pub(super) whole_dictionary: Option<Arc<DictionaryPage>>,
    /// The pages on the device. A dictionary page that the kernels built comes first.
    pub(super) pages: Vec<Page>,
}

/// The page of an Arrow dictionary that every row group repeats. It is encoded once, on the host.
pub(super) struct DictionaryPage {
    pub(super) page: Page,
    /// Its header and its compressed bytes.
    pub(super) stored: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Page {
    /// The address and length of its uncompressed bytes. The address is only valid until it is
    /// compressed.
    pub(super) address: usize,
    pub(super) uncompressed_len: usize,
    /// After compression, the lengths of its header and of its body.
    pub(super) header_len: usize,
    pub(super) compressed_len: usize,
    pub(super) is_dictionary: bool,
    pub(super) encoding: Encoding,
    pub(super) rows: usize,
    /// The header's `num_values`: a data page's values and nulls, or a dictionary page's entries.
    pub(super) entries: usize,
    pub(super) values: usize,
    pub(super) string_bytes: usize,
    pub(super) bounds: Option<Bounds>,
}

impl Page {
    pub(super) fn dictionary(entries: usize) -> Self {
        Page { is_dictionary: true, entries, ..Page::default() }
    }

    pub(super) fn uncompressed(&self) -> Range<usize> {
        self.address..self.address + self.uncompressed_len
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.header_len + self.compressed_len
    }

    /// Appends the page's header, now that its compressed length is known.
    pub(super) fn write_header(&mut self, compressed_len: usize, out: &mut Vec<u8>) {
        let (start, levels) = (out.len(), Encoding::RLE.0);
        let mut header = Output::after(0, out);
        let (page_type, field) =
            if self.is_dictionary { (DICTIONARY_PAGE, 7) } else { (DATA_PAGE, 5) };
        header.i32(1, page_type).i32(2, self.uncompressed_len as u32).i32(3, compressed_len as u32);
        let mut inner = header.structure(field);
        inner.i32(1, self.entries as u32).i32(2, self.encoding.0);
        if !self.is_dictionary {
            inner.i32(3, levels).i32(4, levels);
        }
        inner.end();
        header.end();
        (self.header_len, self.compressed_len) = (out.len() - start, compressed_len);
    }
}
