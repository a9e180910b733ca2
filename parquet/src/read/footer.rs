//! Reads a Parquet footer, and corrects what known writers get wrong in it.

use std::sync::Arc;

use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader as Reader,
};
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::essentials::essentials;
use super::estimate::count;
use crate::source::OpenFile;

const MAGIC_BYTES: i64 = 4;
/// More than a dictionary page's header takes.
const MAX_HEADER_BYTES: i64 = 100;
pub(super) const ENCRYPTED: &str = "it is encrypted, and encrypted Parquet is not read";

/// Fails unless the file ends as a plain Parquet file does.
pub(super) fn check_end(file: &OpenFile) -> crate::Result<()> {
    match file.len.checked_sub(4).filter(|&at| at >= 8).and_then(|at| file.read_array(at)) {
        Some([b'P', b'A', b'R', b'1']) => Ok(()),
        Some([b'P', b'A', b'R', b'E']) => Err(file.unreadable(ENCRYPTED)),
        _ => Err(file.unreadable("it is cut short: its footer is missing")),
    }
}

/// `schema` takes the place of the file's own.
pub(super) fn read(file: &OpenFile, schema: Option<TypePtr>) -> Result<ParquetMetaData> {
    let schema = schema.map(|root| Arc::new(SchemaDescriptor::new(root)));
    let options = schema.map(|schema| ParquetMetaDataOptions::new().with_schema(schema));
    let decode = |bytes: &[u8]| Reader::decode_metadata_with_options(bytes, options.as_ref());
    let len = file.read_array(file.len - 8).map_or(0, u32::from_le_bytes);
    let start = (file.len - 8).saturating_sub(len.into());
    let bytes = file.read(start, len as usize)?;
    let footer = decode(&bytes)
        .or_else(|error| essentials(&bytes).and_then(|fewer| decode(&fewer).ok()).ok_or(error))?;
    let (about, mut groups) =
        (footer.file_metadata().clone(), footer.into_builder().take_row_groups());

    let mut starts = Vec::new();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        // Some writers say "no dictionary" with a zero.
        if chunk.dictionary_page_offset().is_some_and(|at| at < MAGIC_BYTES) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
        starts.push(start_of(chunk));
    }
    if omits_dictionary_headers(about.created_by().unwrap_or_default()) {
        starts.push(start as i64);
        starts.sort();
        for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
            let next = starts.get(starts.partition_point(|&at| at <= start_of(chunk)));
            let room = next.map_or(0, |next| next.saturating_sub(start_of(chunk)));
            if (1..MAX_HEADER_BYTES).contains(&room.saturating_sub(chunk.compressed_size())) {
                *chunk = chunk.clone().into_builder().set_total_compressed_size(room).build()?;
            }
        }
    }
    // Some leave the total at zero, and the decoder would then give no rows.
    let rows = groups.iter().map(|group| count(group.num_rows()) as i64);
    let about = FileMetaData::new(
        about.version(),
        rows.fold(0, i64::saturating_add),
        about.created_by().map(str::to_owned),
        about.key_value_metadata().cloned(),
        about.schema_descr_ptr(),
        about.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(about, groups))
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

/// A plain footer may describe encrypted chunks. Those are runs of blocks, each after its length.
pub(super) fn is_encrypted(file: &OpenFile, chunk: &ColumnChunkMetaData) -> bool {
    const NONCE_BYTES: u32 = 12;
    let mut at = count(start_of(chunk)) as u64;
    let end = at + count(chunk.compressed_size()) as u64;
    while at < end {
        match file.read_array(at).map(u32::from_le_bytes) {
            Some(len @ NONCE_BYTES..) => at += 4 + u64::from(len),
            _ => return false,
        }
    }
    at == end && chunk.compressed_size() > 0
}
