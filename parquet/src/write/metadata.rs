//! Encodes one column chunk's metadata and page index, with the field numbers of `parquet.thrift`.

use parquet::basic::Type as Physical;

use super::bounds::{Bound, Bounds, compare};
use super::leaves::LeafType;
use super::page::{DATA_PAGE, DICTIONARY_PAGE, EncodedChunk, Page};
use crate::codec::Codec;
use crate::kernels::decode_page::Encoding;
use crate::kernels::encode_levels::Order;
use crate::thrift::{BINARY, FALSE, I32, I64, Output, STRUCT, TRUE, write_binary, write_integer};

/// A column chunk whose pages have been written.
pub(super) struct StoredChunk<'a> {
    leaf: &'a LeafType,
    dictionary: Option<&'a Page>,
    pages: &'a [Page],
    /// Its offset in the file.
    start: usize,
}

impl<'a> StoredChunk<'a> {
    pub(super) fn new(leaf: &'a LeafType, chunk: &'a EncodedChunk, start: usize) -> Self {
        let (head, pages) = chunk.pages.split_at(chunk.pages[0].is_dictionary.into());
        let dictionary = chunk.whole_dictionary.as_ref().map(|whole| &whole.page).or(head.first());
        StoredChunk { leaf, dictionary, pages, start }
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.dictionary.into_iter().chain(self.pages).map(Page::stored_bytes).sum()
    }

    pub(super) fn uncompressed_bytes(&self) -> usize {
        let pages = self.dictionary.into_iter().chain(self.pages);
        pages.map(|page| page.header_len + page.uncompressed_len).sum()
    }

    fn data_start(&self) -> usize {
        self.start + self.dictionary.map_or(0, Page::stored_bytes)
    }

    fn has_strings(&self) -> bool {
        self.leaf.descriptor.physical_type() == Physical::BYTE_ARRAY
    }

    /// Whether every page that has values has bounds.
    fn has_bounds(&self) -> bool {
        self.leaf.order != Order::UNDEFINED
            && self.pages.iter().all(|page| page.bounds.is_some() || page.values == 0)
    }

    fn bounds(&self) -> impl Iterator<Item = &'a Bounds> {
        self.pages.iter().flat_map(|page| &page.bounds)
    }

    /// Writes Thrift's `ColumnMetaData`.
    pub(super) fn write_metadata(&self, codec: Codec, out: &mut Vec<u8>) {
        let (descriptor, encoding) = (&self.leaf.descriptor, self.pages[0].encoding);
        let encodings = [Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY];
        let encodings = &encodings[..2 + usize::from(self.dictionary.is_some())];
        let mut fields = Output::after(0, out);
        fields
            .i32(1, descriptor.physical_type() as u32)
            .list((2, I32), encodings, |encoding, out| write_integer(encoding.0 as usize, out))
            .list((3, BINARY), descriptor.path().parts(), |name, out| {
                write_binary(name.as_bytes(), out)
            })
            .i32(4, codec.number())
            .i64(5, self.pages.iter().map(|page| page.entries).sum())
            .i64(6, self.uncompressed_bytes())
            .i64(7, self.stored_bytes())
            .i64(9, self.data_start());
        if self.dictionary.is_some() {
            fields.i64(11, self.start);
        }
        self.write_statistics(fields.structure(12));
        // From `encoding_stats`, readers learn whether the dictionary has every value.
        let counts =
            [(DICTIONARY_PAGE, Encoding::PLAIN, 1), (DATA_PAGE, encoding, self.pages.len())];
        let counts = &counts[usize::from(self.dictionary.is_none())..];
        fields.list((13, STRUCT), counts, |&(page_type, encoding, count), out| {
            Output::after(0, out).i32(1, page_type).i32(2, encoding.0).i32(3, count as u32).end()
        });
        if self.has_strings() {
            let string_bytes = self.pages.iter().map(|page| page.string_bytes).sum();
            fields.structure(16).i64(1, string_bytes).end();
        }
        fields.end();
    }

    fn write_statistics(&self, mut out: Output<'_>) {
        let order = self.leaf.order;
        let by_order = |a: &&Bound, b: &&Bound| compare(order, a, b);
        let min = self.bounds().map(|both| &both[0]).min_by(by_order);
        let max = self.bounds().map(|both| &both[1]).max_by(by_order);
        let bounds = min.zip(max).filter(|_| self.has_bounds());
        // Readers compare the deprecated `min` and `max` fields as signed numbers.
        if let Some((min, max)) = bounds.filter(|_| order == Order::SIGNED) {
            out.binary(1, &max.bytes).binary(2, &min.bytes);
        }
        out.i64(3, self.pages.iter().map(nulls).sum());
        if let Some((min, max)) = bounds {
            out.binary(5, &max.bytes).binary(6, &min.bytes);
            out.bool(7, max.is_exact).bool(8, min.is_exact);
            // Floats have bounds only if none is NaN, so `nan_count` is zero.
            if order == Order::FLOAT {
                out.i64(9, 0);
            }
        }
        out.end();
    }

    /// Writes Thrift's `ColumnIndex`, or nothing if a page lacks its bounds.
    pub(super) fn write_column_index(&self, out: &mut Vec<u8>) {
        if !self.has_bounds() {
            return;
        }
        let order = self.leaf.order;
        let bound = |side: usize| {
            move |page: &Page, out: &mut Vec<u8>| {
                write_binary(page.bounds.as_ref().map_or(&[], |both| &both[side].bytes), out)
            }
        };
        let is_ascending = self.bounds().is_sorted_by(|earlier, later| {
            (0..2).all(|side| compare(order, &earlier[side], &later[side]).is_le())
        });
        let mut index = Output::after(0, out);
        index
            .list((1, TRUE), self.pages, |page, out| {
                out.push(if page.values == 0 { TRUE } else { FALSE })
            })
            .list((2, BINARY), self.pages, bound(0))
            .list((3, BINARY), self.pages, bound(1))
            .i32(4, is_ascending.into())
            .list((5, I64), self.pages, |page, out| write_integer(nulls(page), out));
        if order == Order::FLOAT {
            index.list((8, I64), self.pages, |_, out| write_integer(0, out));
        }
        index.end();
    }

    /// Writes Thrift's `OffsetIndex`.
    pub(super) fn write_offset_index(&self, out: &mut Vec<u8>) {
        let (mut index, mut offset, mut row) = (Output::after(0, out), self.data_start(), 0);
        index.list((1, STRUCT), self.pages, |page, out| {
            let len = page.stored_bytes();
            Output::after(0, out).i64(1, offset).i32(2, len as u32).i64(3, row).end();
            (offset, row) = (offset + len, row + page.rows);
        });
        let descriptor = &self.leaf.descriptor;
        // cuDF reads fixed-size binaries as strings. Without these sizes it takes their pages for
        // empty, and writes out of bounds.
        let is_fixed_binary = descriptor.physical_type() == Physical::FIXED_LEN_BYTE_ARRAY
            && self.leaf.order != Order::DECIMAL;
        if self.has_strings() {
            index.list((2, I64), self.pages, |page, out| write_integer(page.string_bytes, out));
        } else if is_fixed_binary {
            let width = descriptor.type_length() as usize;
            index.list((2, I64), self.pages, |page, out| write_integer(page.values * width, out));
        }
        index.end();
    }
}

fn nulls(page: &Page) -> usize {
    page.entries - page.values
}
