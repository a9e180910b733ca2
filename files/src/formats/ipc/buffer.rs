//! Reads one buffer of a batch a range at a time, so that it need not fit in memory.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use arrow_buffer::{Buffer, MutableBuffer};
use arrow_ipc::CompressionType;

use super::error::{Result, damaged};
use super::message::checked_size;
use gpushuffle_parquet::internal::OpenFile;

/// In place of a compressed buffer's length, this says that it is not compressed after all.
const NOT_COMPRESSED: i64 = -1;
/// Neither codec can shrink data more.
const MAX_RATIO: u64 = 1 << 16;

pub(super) struct StoredBuffer {
    file: OpenFile,
    stored: Range<u64>,
    codec: Option<CompressionType>,
    /// Its size once decompressed.
    pub(super) len: usize,
    cursor: Option<Cursor>,
}

/// How far a compressed buffer has been read. It can only be read forwards.
struct Cursor {
    /// `None` once the whole buffer has been read.
    decoder: Option<Box<dyn Read>>,
    position: usize,
    /// The bytes just before `position`, since consecutive ranges may overlap.
    recent: Buffer,
}

impl StoredBuffer {
    pub(super) fn new(
        file: &OpenFile,
        mut stored: Range<u64>,
        mut codec: Option<CompressionType>,
    ) -> Result<Self> {
        let mut len = (stored.end - stored.start) as usize;
        if codec.take_if(|_| len == 0).is_none() && codec.is_some() {
            let prefix = file.read_array(stored.start).filter(|_| len >= 8);
            stored.start += 8;
            match prefix.map(i64::from_le_bytes) {
                Some(NOT_COMPRESSED) => (len, codec) = (len - 8, None),
                Some(full) if full as u64 / MAX_RATIO < len as u64 => len = checked_size(full)?,
                _ => return Err(damaged("a compressed buffer's size").into()),
            }
        }
        Ok(StoredBuffer { file: file.clone(), stored, codec, len, cursor: None })
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.codec.is_some()
    }

    /// Fails unless the range lies within the buffer.
    pub(super) fn check(&self, bytes: &Range<usize>) -> Result<()> {
        match bytes.is_empty() || bytes.end <= self.len {
            true => Ok(()),
            false => Err(damaged("a buffer's size").into()),
        }
    }

    pub(super) fn read(&mut self, bytes: Range<usize>) -> Result<Buffer> {
        self.check(&bytes)?;
        if bytes.is_empty() {
            return Ok(MutableBuffer::new(0).into());
        }
        let Some(codec) = self.codec else {
            return Ok(self.file.read(self.stored.start + bytes.start as u64, bytes.len())?.into());
        };
        let cursor = match self.cursor.take() {
            Some(cursor) if cursor.position - cursor.recent.len() <= bytes.start => cursor,
            _ => self.start(codec)?,
        };
        let read = self.cursor.insert(cursor).read(bytes, self.len);
        read.map_err(|error| format!("a compressed buffer is damaged: {error}").into())
    }

    /// Frees the decoder and the cached bytes. A later read starts from the beginning.
    pub(super) fn release_decoder(&mut self) {
        self.cursor = None;
    }

    fn start(&self, codec: CompressionType) -> Result<Cursor> {
        let stored = BufReader::new(self.file.region(self.stored.clone()));
        let decoder: Box<dyn Read> = match codec {
            CompressionType::LZ4_FRAME => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            CompressionType::ZSTD => Box::new(zstd::Decoder::with_buffer(stored)?.single_frame()),
            other => return Err(format!("its compression, {other:?}, is not known").into()),
        };
        Ok(Cursor { decoder: Some(decoder), position: 0, recent: Buffer::default() })
    }
}

impl Cursor {
    fn read(&mut self, bytes: Range<usize>, len: usize) -> io::Result<Buffer> {
        if let Some(decoder) = self.decoder.as_mut().filter(|_| bytes.end > self.position) {
            let gap = bytes.start.saturating_sub(self.position);
            io::copy(&mut decoder.take(gap as u64), &mut io::sink())?;
            let overlap = self.position.saturating_sub(bytes.start);
            let mut read = Vec::new();
            read.try_reserve_exact(bytes.len())?;
            read.extend_from_slice(&self.recent[self.recent.len() - overlap..]);
            decoder.take((bytes.len() - overlap) as u64).read_to_end(&mut read)?;
            // An extra read at the end makes the decoder verify its checksum.
            if read.len() < bytes.len() || (bytes.end == len && decoder.read(&mut [0])? > 0) {
                return Err(io::Error::other("it does not decompress to its declared size"));
            }
            (self.position, self.recent) = (bytes.end, read.into());
            self.decoder.take_if(|_| bytes.end == len);
        }
        let first = self.position - self.recent.len();
        Ok(self.recent.slice_with_length(bytes.start - first, bytes.len()))
    }
}
