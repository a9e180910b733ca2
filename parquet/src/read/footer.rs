//! Reads a Parquet footer, and corrects what known writers get wrong in it.

use std::ops::Range;
use std::sync::Arc;

use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader as Reader,
};
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::estimate::clamp_count;
use super::strip_footer::strip_footer;
use crate::source::{CUT_SHORT, OpenFile};

const MAGIC_BYTES: i64 = 4;
/// More than a dictionary page's header takes.
const MAX_HEADER_BYTES: i64 = 100;
pub(super) const ENCRYPTED: &str = "it is encrypted, and encrypted Parquet is not read";

/// The footer's byte range. Fails unless the file ends as an unencrypted Parquet file does.
pub(super) fn locate(file: &OpenFile) -> crate::Result<Range<u64>> {
    let end = file.len.saturating_sub(8);
    match file.read_array::<8>(end).filter(|_| end >= MAGIC_BYTES as u64) {
        Some([len @ .., b'P', b'A', b'R', b'1']) => {
            let start = end.checked_sub(u32::from_le_bytes(len).into());
            Ok(start.ok_or_else(|| file.unreadable(CUT_SHORT))?..end)
        }
        Some([.., b'P', b'A', b'R', b'E']) => Err(file.unreadable(ENCRYPTED)),
        _ => Err(file.unreadable("it is cut short: its footer is missing")),
    }
}

/// Reads and decodes the footer. If `schema` is given, it replaces the file's.
pub(super) fn read(
    file: &OpenFile,
    range: &Range<u64>,
    schema: Option<TypePtr>,
) -> Result<ParquetMetaData> {
    let schema = schema.map(|root| Arc::new(SchemaDescriptor::new(root)));
    let options = schema.map(|schema| ParquetMetaDataOptions::new().with_schema(schema));
    let decode = |bytes: &[u8]| Reader::decode_metadata_with_options(bytes, options.as_ref());
    let Range { start, end } = *range;
    let bytes = file.read(start, (end - start) as usize)?;
    let footer = decode(&bytes)
        .or_else(|error| strip_footer(&bytes).and_then(|fewer| decode(&fewer).ok()).ok_or(error))?;
    let (metadata, mut groups) =
        (footer.file_metadata().clone(), footer.into_builder().take_row_groups());

    let mut starts = Vec::new();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        // Some writers say "no dictionary" with a zero.
        if chunk.dictionary_page_offset().is_some_and(|at| at < MAGIC_BYTES) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
        starts.push(start_of(chunk));
    }
    if omits_dictionary_headers(metadata.created_by().unwrap_or_default()) {
        starts.push(start as i64);
        starts.sort();
        for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
            let next = starts.get(starts.partition_point(|&at| at <= start_of(chunk)));
            let gap = next.map_or(0, |next| next.saturating_sub(start_of(chunk)));
            if (1..MAX_HEADER_BYTES).contains(&gap.saturating_sub(chunk.compressed_size())) {
                *chunk = chunk.clone().into_builder().set_total_compressed_size(gap).build()?;
            }
        }
    }
    // Some writers leave the total of rows at zero, and the `parquet` crate would then read none.
    let rows = groups.iter().map(|group| clamp_count(group.num_rows()) as i64);
    let metadata = FileMetaData::new(
        metadata.version(),
        rows.fold(0, i64::saturating_add),
        metadata.created_by().map(str::to_owned),
        metadata.key_value_metadata().cloned(),
        metadata.schema_descr_ptr(),
        metadata.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(metadata, groups))
}

/// Before 1.2.9, parquet-mr left a dictionary page's header out of its chunk's size.
pub(super) fn omits_dictionary_headers(writer: &str) -> bool {
    let Some(rest) = writer.strip_prefix("parquet-mr") else { return false };
    let numbers = rest.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse::<u32>().ok());
    !rest.contains("version") || numbers.take(3).lt([1, 2, 9])
}

pub(super) fn start_of(chunk: &ColumnChunkMetaData) -> i64 {
    chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())
}

/// Whether a chunk looks encrypted, which it may be under a plaintext footer. It is then a series
/// of blocks, each with a length prefix.
pub(super) fn is_encrypted(file: &OpenFile, chunk: &ColumnChunkMetaData) -> bool {
    const NONCE_BYTES: u32 = 12;
    let mut at = clamp_count(start_of(chunk)) as u64;
    let end = at + clamp_count(chunk.compressed_size()) as u64;
    while at < end {
        match file.read_array(at).map(u32::from_le_bytes) {
            Some(len @ NONCE_BYTES..) => at += 4 + u64::from(len),
            _ => return false,
        }
    }
    at == end && chunk.compressed_size() > 0
}
