//! What the footer and the page index say of one column chunk.

use parquet::basic::{BoundaryOrder, Encoding, PageType, Type as Physical};
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bounds::{Bound, compare};
use super::leaves::LeafType;
use super::page::Page;
use crate::codec::Codec;
use crate::kernels::encode_levels::Order;

pub(super) struct ChunkMetadata {
    pub(super) chunk: ColumnChunkMetaData,
    /// None unless every page with values has bounds.
    pub(super) column_index: Option<ColumnIndexMetaData>,
    pub(super) offset_index: OffsetIndexMetaData,
}

/// For pages that have been stored from `start` on.
pub(super) fn describe(
    leaf: &LeafType,
    codec: Codec,
    all: &[Page],
    start: u64,
) -> Result<ChunkMetadata> {
    let (dictionary, pages) = all.split_at(all[0].is_dictionary.into());
    let sum = |pages: &[Page], of: fn(&Page) -> usize| pages.iter().map(of).sum::<usize>() as i64;
    let stored_bytes = |page: &Page| page.header_len + page.stored_len;
    let (is_string, data_start) = (
        leaf.descriptor.physical_type() == Physical::BYTE_ARRAY,
        start as i64 + sum(dictionary, stored_bytes),
    );

    let (mut offsets, mut at) = (OffsetIndexBuilder::new(), data_start);
    for page in pages {
        offsets.append_row_count(page.rows as i64);
        offsets.append_offset_and_size(at, stored_bytes(page) as i32);
        offsets
            .append_unencoded_byte_array_data_bytes(is_string.then_some(page.string_bytes as i64));
        at += stored_bytes(page) as i64;
    }
    // Readers learn from these whether the dictionary has every value.
    let data_encoding =
        if dictionary.is_empty() { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
    let counts = [
        (PageType::DICTIONARY_PAGE, Encoding::PLAIN, dictionary.len()),
        (PageType::DATA_PAGE, data_encoding, pages.len()),
    ];
    let counts = counts.into_iter().filter(|own| own.2 > 0);
    let counts = counts.map(|(page_type, encoding, count)| PageEncodingStats {
        page_type,
        encoding,
        count: count as i32,
    });
    let has_bounds = leaf.order != Order::UNDEFINED
        && pages.iter().all(|page| page.bounds.is_some() || page.values == 0);
    let chunk = ColumnChunkMetaData::builder(leaf.descriptor.clone())
        .set_compression(codec.stored())
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, data_encoding])
        .set_page_encoding_stats(counts.collect())
        .set_num_values(sum(pages, |page| page.entries))
        .set_dictionary_page_offset(dictionary.first().map(|_| start as i64))
        .set_data_page_offset(data_start)
        .set_total_compressed_size(sum(all, stored_bytes))
        .set_total_uncompressed_size(sum(all, |page| page.header_len + page.len))
        .set_unencoded_byte_array_data_bytes(
            is_string.then(|| sum(pages, |page| page.string_bytes)),
        )
        .set_statistics(statistics(leaf, pages, has_bounds));
    let column_index = has_bounds.then(|| column_index(leaf, pages)).transpose()?;
    Ok(ChunkMetadata { chunk: chunk.build()?, column_index, offset_index: offsets.build() })
}

fn statistics(leaf: &LeafType, pages: &[Page], has_bounds: bool) -> Statistics {
    // A page's bounds are NaN if all its values are, and the same goes for the chunk.
    let has_numbers = |page: &&Page| page.nans < page.values;
    let takes_nans = !pages.iter().any(|page| has_numbers(&page));
    let bounds = pages
        .iter()
        .filter(|page| has_bounds && (takes_nans || has_numbers(page)))
        .flat_map(|page| &page.bounds);
    let by_order = |a: &&Bound, b: &&Bound| compare(leaf.order, a, b);
    let summary = Summary {
        bounds: [
            bounds.clone().map(|own| &own[0]).min_by(by_order),
            bounds.map(|own| &own[1]).max_by(by_order),
        ],
        nulls: pages.iter().map(|page| (page.entries - page.values) as u64).sum(),
        nans: (leaf.order == Order::FLOAT).then(|| pages.iter().map(|page| page.nans as u64).sum()),
        is_signed: leaf.order == Order::SIGNED,
    };
    match leaf.descriptor.physical_type() {
        Physical::BOOLEAN => Statistics::Boolean(summary.typed(|bytes| bytes[0] != 0)),
        Physical::INT32 => Statistics::Int32(summary.typed(bytemuck::pod_read_unaligned)),
        Physical::INT64 => Statistics::Int64(summary.typed(bytemuck::pod_read_unaligned)),
        Physical::FLOAT => Statistics::Float(summary.typed(bytemuck::pod_read_unaligned)),
        Physical::DOUBLE => Statistics::Double(summary.typed(bytemuck::pod_read_unaligned)),
        Physical::BYTE_ARRAY => Statistics::ByteArray(summary.typed(|bytes| bytes.into())),
        _ => Statistics::FixedLenByteArray(summary.typed(|bytes| ByteArray::from(bytes).into())),
    }
}

struct Summary<'a> {
    bounds: [Option<&'a Bound>; 2],
    nulls: u64,
    nans: Option<u64>,
    /// Whether the bounds also suit the old fields, which readers compare as signed numbers.
    is_signed: bool,
}

impl Summary<'_> {
    fn typed<T>(&self, value: impl Fn(&[u8]) -> T) -> ValueStatistics<T> {
        let [min, max] = self.bounds.map(|own| own.map(|bound| value(&bound.bytes)));
        let [is_min_exact, is_max_exact] =
            self.bounds.map(|own| own.is_some_and(|bound| bound.is_exact));
        ValueStatistics::new(min, max, None, Some(self.nulls), false)
            .with_backwards_compatible_min_max(self.is_signed)
            .with_min_is_exact(is_min_exact)
            .with_max_is_exact(is_max_exact)
            .with_nan_count(self.nans)
    }
}

fn column_index(leaf: &LeafType, pages: &[Page]) -> Result<ColumnIndexMetaData> {
    let mut index = ColumnIndexBuilder::new(leaf.descriptor.physical_type());
    for page in pages {
        let [min, max] =
            page.bounds.clone().map(|own| own.map(|bound| bound.bytes)).unwrap_or_default();
        let nans = (leaf.order == Order::FLOAT).then_some(page.nans as i64);
        index.append(page.values == 0, min, max, (page.entries - page.values) as i64, nans);
    }
    let rises = |earlier: &&[Bound; 2], later: &&[Bound; 2]| {
        (0..2).all(|side| compare(leaf.order, &earlier[side], &later[side]).is_le())
    };
    if pages.iter().flat_map(|page| &page.bounds).is_sorted_by(rises) {
        index.set_boundary_order(BoundaryOrder::ASCENDING);
    }
    index.build()
}
