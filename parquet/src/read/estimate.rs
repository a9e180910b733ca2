//! Estimates the memory that reading a row group takes, before reading it.

use std::sync::Arc;

use parquet::basic::Type;
use parquet::column::page::PageReader;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::checked_pages::CheckedPages;

/// Most writers keep a page and a dictionary near 1 MiB each. A larger chunk is looked into.
const USUAL_DECODER_BYTES: usize = 2 << 20;
/// A string's view, which is more than its offset.
const BYTES_PER_STRING: usize = 16;

/// What a footer says of some columns of a row group.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowGroupSize {
    /// Its rows.
    pub rows: usize,
    /// A page and a dictionary of each column, which any reader holds.
    pub decoder_bytes: usize,
    /// All its rows, as Arrow.
    pub bytes: usize,
}

/// What the footers show of the entries in a column's chunks, if it is a dictionary array.
#[derive(Clone, Copy, Default)]
pub struct DictionarySizes {
    largest: usize,
    /// Without the small ones, which mostly repeat each other.
    sum: usize,
}

impl DictionarySizes {
    const SMALL_BYTES: usize = 64 << 10;
    /// The writer rebuilds a larger one anyway.
    const MAX_BYTES: usize = 256 << 10;
    const MAX_SUM: usize = 32 << 20;

    /// An index takes two bytes at most, unless there are many entries anyway.
    pub(super) fn of(chunk: &ColumnChunkMetaData) -> Self {
        Self::of_one(count(chunk.uncompressed_size()).saturating_sub(2 * count(chunk.num_values())))
    }

    /// Those of one dictionary of so many bytes.
    pub fn of_one(largest: usize) -> Self {
        DictionarySizes { largest, sum: if largest > Self::SMALL_BYTES { largest } else { 0 } }
    }

    /// Adds those of other chunks.
    pub fn add(&mut self, other: Self) {
        (self.largest, self.sum) =
            (self.largest.max(other.largest), self.sum.saturating_add(other.sum));
    }

    /// Whether merging them would cost more than it saves. All ranks must agree, so no limit decides.
    pub fn are_large(&self) -> bool {
        self.largest > Self::MAX_BYTES || self.sum > Self::MAX_SUM
    }
}

pub(super) fn size_of_chunks<'a>(
    file: &Arc<CheckedPages>,
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
    rows: usize,
) -> Result<RowGroupSize> {
    let (mut size, mut largest) = (RowGroupSize { rows, ..RowGroupSize::default() }, 0);
    for chunk in chunks {
        let decoder = decoder_bytes(file, chunk, rows)?;
        largest = decoder.min(count(chunk.compressed_size())).max(largest);
        size.decoder_bytes = size.decoder_bytes.saturating_add(decoder);
        size.bytes = size.bytes.saturating_add(decoded_bytes(chunk));
    }
    // One page at a time is also there compressed.
    size.decoder_bytes = size.decoder_bytes.saturating_add(largest);
    Ok(size)
}

/// Whether a dictionary may hide strings that are far larger than the file.
pub(super) fn hides_its_size(chunk: &ColumnChunkMetaData) -> bool {
    chunk.column_type() == Type::BYTE_ARRAY && chunk.unencoded_byte_array_data_bytes().is_none()
}

/// The dictionary and the first page.
fn decoder_bytes(
    file: &Arc<CheckedPages>,
    chunk: &ColumnChunkMetaData,
    rows: usize,
) -> Result<usize> {
    let bytes = count(chunk.uncompressed_size());
    if bytes <= USUAL_DECODER_BYTES {
        return Ok(bytes);
    }
    let share = |part: usize, whole: i64| {
        (bytes as f64 * part as f64 / count(whole).max(1) as f64) as usize
    };
    let stored = chunk
        .dictionary_page_offset()
        .map_or(0, |at| count(chunk.data_page_offset().saturating_sub(at)));
    let mut pages = SerializedPageReader::new(file.clone(), chunk, rows, None)?;
    if pages.peek_next_page()?.is_some_and(|page| page.is_dict) {
        pages.skip_next_page()?;
    }
    let values = pages.peek_next_page()?.and_then(|page| page.num_levels).unwrap_or(0);
    let found =
        share(stored, chunk.compressed_size()).saturating_add(share(values, chunk.num_values()));
    Ok(found.clamp(USUAL_DECODER_BYTES / 2, bytes))
}

fn decoded_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let values = count(chunk.num_values());
    let width = match chunk.column_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE | Type::INT96 => 8,
        Type::FIXED_LEN_BYTE_ARRAY => count(chunk.column_descr().type_length().into()),
        Type::BYTE_ARRAY => {
            // Strings of unknown size are read as views of their pages.
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size());
            return count(text).saturating_add(values.saturating_mul(BYTES_PER_STRING));
        }
    };
    let is_decimal = chunk.column_descr().type_precision() > 0;
    values.saturating_mul(if is_decimal { width.max(16) } else { width })
}

/// A damaged footer can hold any number.
pub(super) fn count(number: i64) -> usize {
    number.clamp(0, 1 << 48) as usize
}
