//! Encodes a top-level column of strings with the dictionary that it has.
//!
//! The Parquet crate's encoder makes its own, of the values in the order that it meets them. That
//! would drop unused entries, and change what an ordered dictionary means.

use std::collections::HashMap;
use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::{AnyDictionaryArray, Array, ArrayRef, BinaryViewArray};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use parquet::basic::{Compression as Codec, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

/// Every row group repeats the dictionary, so a larger one is kept whole only if it is ordered.
const MAX_UNORDERED_BYTES: usize = 256 << 10;
const PAGE_ROWS: usize = 1 << 15;
/// The most values in a packed run whose header is one byte.
const RUN_VALUES: usize = 63 * 8;
/// Longer extremes are left out of the footer.
const MAX_STATISTICS_BYTES: usize = 256;

/// One row group's share of the column.
pub(super) struct DictionaryChunk {
    column: ColumnDescPtr,
    codec: Codec,
    values: BinaryViewArray,
    /// Each entry's number in the page, which has no nulls and no repeats.
    codes: Vec<Option<u32>>,
    is_used: Vec<bool>,
    code_bits: u32,
    pages: TrackedWrite<Vec<u8>>,
    dictionary_bytes: i64,
    plain_bytes: usize,
    offsets: OffsetIndexBuilder,
    rows: usize,
    nulls: usize,
}

impl DictionaryChunk {
    /// `None` if the column is better left to the usual encoder.
    pub(super) fn begin(
        field: &Field,
        rows: &ArrayRef,
        column: ColumnDescPtr,
        codec: Codec,
    ) -> Result<Option<Self>> {
        let Some(values) = rows.as_any_dictionary_opt().map(|rows| rows.values()) else {
            return Ok(None);
        };
        let max_bytes = match field.dict_is_ordered() {
            Some(true) => usize::MAX,
            _ => MAX_UNORDERED_BYTES,
        };
        if values.len() == values.null_count() || values.len() > max_bytes / 4 {
            return Ok(None);
        }
        let values = as_bytes(values)?;
        if values.iter().flatten().map(|value| 4 + value.len()).sum::<usize>() > max_bytes {
            return Ok(None);
        }
        let (mut seen, mut plain) = (HashMap::new(), Vec::new());
        let mut code_of = |value| {
            let next = seen.len() as u32;
            *seen.entry(value).or_insert_with_key(|value: &&[u8]| {
                plain.extend((value.len() as u32).to_le_bytes());
                plain.extend(*value);
                next
            })
        };
        let codes = Vec::from_iter(values.iter().map(|value| value.map(&mut code_of)));
        let num_values = seen.len() as u32;
        let mut chunk = DictionaryChunk {
            column,
            codec,
            is_used: vec![false; values.len()],
            values,
            codes,
            code_bits: (num_values - 1).max(1).ilog2() + 1,
            pages: TrackedWrite::new(Vec::new()),
            dictionary_bytes: 0,
            plain_bytes: 0,
            offsets: OffsetIndexBuilder::new(),
            rows: 0,
            nulls: 0,
        };
        let encoding = Encoding::PLAIN;
        let page = |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
        chunk.dictionary_bytes = chunk.add_page(plain, page)?.bytes_written as i64;
        Ok(Some(chunk))
    }

    /// The rows must have the dictionary that it began with.
    pub(super) fn write(&mut self, rows: &ArrayRef) -> Result<()> {
        (0..rows.len()).step_by(PAGE_ROWS).try_for_each(|start| {
            self.write_page(
                rows.slice(start, PAGE_ROWS.min(rows.len() - start)).as_any_dictionary(),
            )
        })
    }

    fn write_page(&mut self, rows: &dyn AnyDictionaryArray) -> Result<()> {
        let (mut levels, mut codes) = (Vec::new(), Vec::new());
        for (row, key) in rows.normalized_keys().into_iter().enumerate() {
            let code = self.codes[key].filter(|_| rows.keys().is_valid(row));
            self.is_used[key] |= code.is_some();
            levels.push(u32::from(code.is_some()));
            codes.extend(code);
        }
        let mut plain = Vec::new();
        if self.column.max_def_level() > 0 {
            let levels = runs(&levels, 1);
            plain.extend((levels.len() as u32).to_le_bytes());
            plain.extend(levels);
        } else if codes.len() < levels.len() {
            let name = self.column.name();
            return Err(ParquetError::General(format!("{name:?} has nulls but is not nullable")));
        }
        plain.push(self.code_bits as u8);
        plain.extend(runs(&codes, self.code_bits));
        let written = self.add_page(plain, |buf| Page::DataPage {
            buf,
            num_values: rows.len() as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.offsets.append_row_count(rows.len() as i64);
        self.offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
        self.rows += rows.len();
        self.nulls += levels.len() - codes.len();
        Ok(())
    }

    fn add_page(&mut self, plain: Vec<u8>, page: impl Fn(Bytes) -> Page) -> Result<PageWriteSpec> {
        let plain_bytes = plain.len();
        let stored = match self.codec {
            Codec::SNAPPY => snap::raw::Encoder::new().compress_vec(&plain)?,
            Codec::ZSTD(level) => zstd::bulk::compress(&plain, level.compression_level())?,
            Codec::LZ4_RAW => lz4_flex::block::compress(&plain),
            _ => plain,
        };
        let page = CompressedPage::new(page(stored.into()), plain_bytes);
        let written = SerializedPageWriter::new(&mut self.pages).write_page(page)?;
        self.plain_bytes += written.uncompressed_size;
        Ok(written)
    }

    pub(super) fn memory_size(&self) -> usize {
        self.pages.bytes_written()
    }

    pub(super) fn close<W: Write + Send>(
        self,
        group: &mut SerializedRowGroupWriter<W>,
    ) -> Result<()> {
        let used =
            self.values.iter().zip(self.is_used).filter_map(|(v, is_used)| v.filter(|_| is_used));
        let used = Vec::from_iter(used);
        let extremes = used.iter().min().zip(used.iter().max());
        let extremes = extremes.filter(|(min, max)| min.len() + max.len() <= MAX_STATISTICS_BYTES);
        let (min, max) =
            extremes.map(|(min, max)| (min.to_vec().into(), max.to_vec().into())).unzip();
        let pages = Bytes::from(self.pages.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(self.codec)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(self.rows as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(self.dictionary_bytes)
            .set_total_compressed_size(pages.len() as i64)
            .set_total_uncompressed_size(self.plain_bytes as i64)
            .set_statistics(Statistics::byte_array(min, max, None, Some(self.nulls as u64), false));
        let chunk = ColumnCloseResult {
            bytes_written: pages.len() as u64,
            rows_written: self.rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(self.offsets.build()),
        };
        group.append_column(&pages, chunk)
    }
}

fn as_bytes(values: &ArrayRef) -> Result<BinaryViewArray> {
    let views = crate::columns::view_of(values.data_type()).expect("other types were refused");
    let views = crate::convert::array(values, &views)?;
    Ok(match views.data_type() {
        DataType::Utf8View => views.as_string_view().clone().to_binary_view(),
        _ => views.as_binary_view().clone(),
    })
}

/// Parquet's mix of repeated and bit-packed runs.
fn runs(values: &[u32], bits: u32) -> Vec<u8> {
    let mut out = Vec::new();
    for run in values.chunks(RUN_VALUES) {
        if run.len() == RUN_VALUES && run.iter().all(|&value| value == run[0]) {
            // The header is twice the count, in two groups of seven bits.
            out.extend([(2 * RUN_VALUES) as u8 | 0x80, ((2 * RUN_VALUES) >> 7) as u8]);
            out.extend(&run[0].to_le_bytes()[..bits.div_ceil(8) as usize]);
            continue;
        }
        let groups = run.len().div_ceil(8);
        out.push((2 * groups + 1) as u8);
        let (mut pending, mut pending_bits) = (0u64, 0);
        for &value in run.iter().chain(&[0; 8]).take(8 * groups) {
            pending |= u64::from(value) << pending_bits;
            pending_bits += bits;
            while pending_bits >= 8 {
                out.push(pending as u8);
                (pending, pending_bits) = (pending >> 8, pending_bits - 8);
            }
        }
    }
    out
}
