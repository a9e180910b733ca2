//! Cuts a file's text into chunks of whole lines, which threads then parse independently.

use std::ops::Range;

use gpushuffle::Context;
use gpushuffle::memory::Reservation;
use gpushuffle_parquet::internal::OpenFile;
use memchr::{memchr, memchr_iter, memrchr};

use super::MAX_LINE_BYTES;
use super::compression::{Codec, Decompressor};
use crate::Result;

/// Small enough that a chunk and what is parsed from it stay in a core's cache.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Whole lines. The last ends in a newline, even if the file does not.
pub(super) struct Chunk {
    pub(super) text: Vec<u8>,
    /// Where it starts in the decompressed file.
    pub(super) offset: u64,
    /// Counted from 1.
    pub(super) first_line: u64,
    _memory: Vec<Reservation>,
}

pub(super) struct Chunks {
    file: OpenFile,
    context: Context,
    input: Decompressor,
    /// How much to read at once.
    step: usize,
    /// What has been read of the next chunk.
    ahead: Vec<u8>,
    offset: u64,
    line: u64,
}

impl Chunks {
    /// `bytes` must be whole lines, or all of a compressed file.
    pub(super) fn new(
        context: &Context,
        file: &OpenFile,
        codec: Codec,
        bytes: Range<u64>,
        first_line: u64,
    ) -> Result<Self> {
        let (offset, stored) = (bytes.start, (bytes.end - bytes.start) as usize);
        Ok(Chunks {
            input: Decompressor::new(context, file, codec, bytes)?,
            file: file.clone(),
            context: context.clone(),
            step: if codec == Codec::None { stored.min(CHUNK_BYTES) } else { CHUNK_BYTES },
            ahead: Vec::new(),
            offset,
            line: first_line,
        })
    }

    /// The most host memory that it has held, besides its chunks.
    pub(super) fn reserved_bytes(&self) -> usize {
        self.input.reserved_bytes() + 2 * self.step
    }

    /// The first bytes of the text, which may not be a whole line. Call it before `next`.
    pub(super) fn peek(&mut self) -> Result<&[u8]> {
        self.ahead.resize(self.step.min(512), 0);
        let len = self.input.fill(&mut self.ahead)?;
        self.ahead.truncate(len);
        Ok(&self.ahead)
    }

    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        let (mut text, mut memory) = (Vec::with_capacity(self.ahead.len() + self.step), Vec::new());
        text.append(&mut self.ahead);
        let mut searched = 0;
        let end = loop {
            let before = text.len();
            memory.push(self.context.reserve_host(before - searched + self.step)?);
            text.resize(before + self.step, 0);
            let len = self.input.fill(&mut text[before..])?;
            text.truncate(before + len);
            if text.is_empty() {
                return Ok(None);
            } else if len < self.step && !text.ends_with(b"\n") {
                text.push(b'\n');
            }
            let new = &text[searched..];
            if searched + memchr(b'\n', new).unwrap_or(new.len()) > MAX_LINE_BYTES {
                let (line, limit) = (self.line, MAX_LINE_BYTES >> 20);
                let reason = format!("line {line} is longer than the limit of {limit} MiB");
                return Err(self.file.unreadable(reason).into());
            }
            match memrchr(b'\n', new) {
                Some(last) => break searched + last + 1,
                None => searched = text.len(),
            }
        };
        self.ahead.extend(text.drain(end..));
        let (offset, first_line) = (self.offset, self.line);
        self.offset += end as u64;
        self.line += memchr_iter(b'\n', &text).count() as u64;
        Ok(Some(Chunk { text, offset, first_line, _memory: memory }))
    }
}
