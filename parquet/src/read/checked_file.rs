//! The `parquet` crate's view of a file. It refuses page headers that would make that crate
//! allocate without bound.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::source::{OpenFile, Region};
use crate::thrift::{Input, STRUCT};

/// A page may pass the size that the footer gives its column chunk by this much, since some writers
/// get their totals wrong.
pub(super) const SIZE_SLACK: i64 = 64 << 20;
/// Thrift's compact header for an i32 field that directly follows the previous field.
const NEXT_I32: u8 = 0x15;
const DICTIONARY_PAGE: i64 = 2;

#[derive(Clone)]
pub(super) struct CheckedFile {
    file: OpenFile,
    max_page_bytes: i64,
}

impl CheckedFile {
    pub(super) fn new(file: &OpenFile, footer: &ParquetMetaData) -> Self {
        let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
        let largest = chunks.map(|chunk| chunk.uncompressed_size()).fold(0, i64::max);
        CheckedFile { file: file.clone(), max_page_bytes: largest.saturating_add(SIZE_SLACK) }
    }
}

impl Length for CheckedFile {
    fn len(&self) -> u64 {
        self.file.len
    }
}

impl ChunkReader for CheckedFile {
    type T = CheckedHeader;

    fn get_read(&self, start: u64) -> Result<CheckedHeader> {
        let bytes = BufReader::with_capacity(1024, self.file.region(start..self.file.len));
        Ok(CheckedHeader { bytes, unchecked: Some(self.max_page_bytes) })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.file.read(start, length)?.into())
    }
}

/// Reads a page header, and checks it on the first read. Checking earlier would be wrong, since the
/// `parquet` crate also opens readers that it never uses.
pub(super) struct CheckedHeader {
    bytes: BufReader<Region>,
    /// The most bytes that the page may have, until that is checked.
    unchecked: Option<i64>,
}

impl Read for CheckedHeader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(max_bytes) = self.unchecked.take()
            && is_plausible(self.bytes.fill_buf()?, max_bytes) == Some(false)
        {
            return Err(io::Error::other("a page's header is damaged"));
        }
        self.bytes.read(out)
    }
}

/// Whether the page's size and a dictionary's count of entries are believable. Returns `None` if
/// the header is not laid out as writers do it, and leaves that to the `parquet` crate.
fn is_plausible(mut header: &[u8], max_bytes: i64) -> Option<bool> {
    let header = &mut header;
    let (kind, bytes, _stored) = (next_i32(header)?, next_i32(header)?, next_i32(header)?);
    if kind != DICTIONARY_PAGE || bytes > max_bytes {
        return Some(bytes <= max_bytes);
    }
    let _checksum = next_i32(header);
    header.split_off_first().filter(|&tag| tag & 0x0F == STRUCT)?;
    Some(next_i32(header)? <= bytes.max(8))
}

fn next_i32(header: &mut &[u8]) -> Option<i64> {
    let mut input = Input(header.strip_prefix(&[NEXT_I32])?);
    let number = input.i32()?;
    *header = input.0;
    Some(number.into())
}
