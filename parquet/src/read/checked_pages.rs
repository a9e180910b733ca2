//! Hands a file's bytes to the Parquet crate, and stops the page headers that would make it
//! allocate without bound.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::source::{OpenFile, Region};
use crate::thrift::Input;

/// A page may be this large whatever the footer says, since some writers get their totals wrong.
pub(super) const HARMLESS_BYTES: i64 = 64 << 20;
/// Thrift's compact tags for the 32-bit field that comes next, and for a struct.
const NEXT_I32: u8 = 0x15;
const STRUCT: u8 = 0x0C;
const DICTIONARY_PAGE: i64 = 2;

#[derive(Clone)]
pub(super) struct CheckedPages {
    file: OpenFile,
    max_page_bytes: i64,
}

impl CheckedPages {
    pub(super) fn new(file: &OpenFile, footer: &ParquetMetaData) -> Self {
        let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
        let largest = chunks.map(|chunk| chunk.uncompressed_size()).fold(0, i64::max);
        CheckedPages { file: file.clone(), max_page_bytes: largest.saturating_add(HARMLESS_BYTES) }
    }
}

impl Length for CheckedPages {
    fn len(&self) -> u64 {
        self.file.len
    }
}

impl ChunkReader for CheckedPages {
    type T = Header;

    fn get_read(&self, start: u64) -> Result<Header> {
        let bytes = BufReader::with_capacity(1024, self.file.region(start..self.file.len));
        Ok(Header { bytes, unchecked: Some(self.max_page_bytes) })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.file.read(start, length)?.into())
    }
}

/// It is checked on the first read, since the decoder also asks for some that it does not use.
pub(super) struct Header {
    bytes: BufReader<Region>,
    /// The most bytes that the page may have, until that is checked.
    unchecked: Option<i64>,
}

impl Read for Header {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(max_bytes) = self.unchecked.take()
            && is_plausible(self.bytes.fill_buf()?, max_bytes) == Some(false)
        {
            return Err(io::Error::other("a page's header is damaged"));
        }
        self.bytes.read(out)
    }
}

/// `None` for what is not laid out as writers do it, which is left to the decoder.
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
