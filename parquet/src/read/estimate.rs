//! Estimates the memory that reading a row group takes, before reading it.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::Type;
use parquet::column::page::PageReader;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::checked_file::CheckedFile;

/// Most writers keep a page and a dictionary near 1 MiB each. For a larger column chunk, a page
/// header is read to find out.
const USUAL_DECODER_BYTES: usize = 2 << 20;
const HEADER_BYTES: u64 = 4 << 10;
/// The size of a string's view, which is larger than an offset.
const BYTES_PER_STRING: usize = 16;

/// The estimated memory for some columns of a row group.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowGroupSize {
    /// Its rows.
    pub rows: usize,
    /// The bytes of a page and a dictionary of each column, which any reader must hold.
    pub decoder_bytes: usize,
    /// The bytes of all its rows in Arrow.
    pub bytes: usize,
}

/// The estimated sizes of the dictionaries in a column's chunks, for a column that is an Arrow
/// dictionary array.
#[derive(Clone, Copy, Default)]
pub struct DictionarySizes {
    largest: usize,
    /// Leaves out small dictionaries, which mostly repeat each other's entries.
    sum: usize,
}

impl DictionarySizes {
    const SMALL_BYTES: usize = 64 << 10;
    /// The writer would rebuild a larger dictionary anyway.
    const MAX_BYTES: usize = 256 << 10;
    const MAX_SUM: usize = 32 << 20;

    /// Estimates a chunk's dictionary as its size less two bytes for each index. Wider indices only
    /// occur in dictionaries that are large anyway.
    pub(super) fn of(chunk: &ColumnChunkMetaData) -> Self {
        Self::of_one(
            clamp_count(chunk.uncompressed_size())
                .saturating_sub(2 * clamp_count(chunk.num_values())),
        )
    }

    /// The sizes for a single dictionary of `largest` bytes.
    pub fn of_one(largest: usize) -> Self {
        DictionarySizes { largest, sum: if largest > Self::SMALL_BYTES { largest } else { 0 } }
    }

    /// Adds the dictionaries of other column chunks.
    pub fn add(&mut self, other: Self) {
        (self.largest, self.sum) =
            (self.largest.max(other.largest), self.sum.saturating_add(other.sum));
    }

    /// Whether merging the dictionaries would cost more than it saves. All ranks must agree, so
    /// this does not depend on memory limits.
    pub fn are_large(&self) -> bool {
        self.largest > Self::MAX_BYTES || self.sum > Self::MAX_SUM
    }
}

pub(super) fn size_of_chunks<'a>(
    file: &Arc<CheckedFile>,
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
    rows: usize,
) -> Result<RowGroupSize> {
    let (mut size, mut largest) = (RowGroupSize { rows, ..RowGroupSize::default() }, 0);
    for chunk in chunks {
        let decoder = decoder_bytes(file, chunk, rows)?;
        largest = decoder.min(clamp_count(chunk.compressed_size())).max(largest);
        size.decoder_bytes = size.decoder_bytes.saturating_add(decoder);
        size.bytes = size.bytes.saturating_add(decoded_bytes(chunk));
    }
    // The page that is being decompressed is also held in its compressed form.
    size.decoder_bytes = size.decoder_bytes.saturating_add(largest);
    Ok(size)
}

/// Whether the footer lacks the decoded size of a chunk's strings, which a dictionary can make far
/// larger than the file.
pub(super) fn lacks_decoded_size(chunk: &ColumnChunkMetaData) -> bool {
    chunk.column_type() == Type::BYTE_ARRAY && chunk.unencoded_byte_array_data_bytes().is_none()
}

/// Where the page headers are that [`size_of_chunks`] reads for a chunk.
pub(super) fn probed_ranges(chunk: &ColumnChunkMetaData) -> impl Iterator<Item = Range<u64>> {
    let starts =
        [super::footer::start_of(chunk), chunk.data_page_offset()].map(|at| clamp_count(at) as u64);
    let is_large = clamp_count(chunk.uncompressed_size()) > USUAL_DECODER_BYTES;
    starts.into_iter().filter(move |_| is_large).map(|at| at..at + HEADER_BYTES)
}

/// Estimates the bytes of a chunk's dictionary and first data page.
fn decoder_bytes(
    file: &Arc<CheckedFile>,
    chunk: &ColumnChunkMetaData,
    rows: usize,
) -> Result<usize> {
    let bytes = clamp_count(chunk.uncompressed_size());
    if bytes <= USUAL_DECODER_BYTES {
        return Ok(bytes);
    }
    let share = |part: usize, whole: i64| {
        (bytes as f64 * part as f64 / clamp_count(whole).max(1) as f64) as usize
    };
    let stored = chunk
        .dictionary_page_offset()
        .map_or(0, |at| clamp_count(chunk.data_page_offset().saturating_sub(at)));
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
    let values = clamp_count(chunk.num_values());
    let width = match chunk.column_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE | Type::INT96 => 8,
        Type::FIXED_LEN_BYTE_ARRAY => clamp_count(chunk.column_descr().type_length().into()),
        Type::BYTE_ARRAY => {
            // Strings of unknown size are read as views of their pages.
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size());
            return clamp_count(text).saturating_add(values.saturating_mul(BYTES_PER_STRING));
        }
    };
    let is_decimal = chunk.column_descr().type_precision() > 0;
    values.saturating_mul(if is_decimal { width.max(16) } else { width })
}

/// Converts a count or size from a footer, which may be any number if the footer is damaged.
pub(super) fn clamp_count(number: i64) -> usize {
    number.clamp(0, 1 << 48) as usize
}
