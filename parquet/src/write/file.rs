//! Appends row groups to one file, and ends it with the page index and the footer.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use super::encoder::Encoder;
use super::footer::{Footer, MAGIC};
use super::page::{EncodedChunk, Page, RowGroup};
use crate::Result;
use crate::codec::Codec;
use gpushuffle_memory::internal::Workers;

/// Small pages and their headers are written together.
const BUFFER_BYTES: usize = 64 << 10;
/// The bytes that a host thread compresses in one go, unless a page is larger.
const HOST_RUN_BYTES: usize = 512 << 10;

/// No page header is longer.
const HEADER_ROOM: usize = 48;

/// One file that is being written.
pub struct FileWriter<W: Write> {
    encoder: Arc<Encoder>,
    out: BufWriter<W>,
    footer: Footer,
}

impl<W: Write> FileWriter<W> {
    /// Starts a file for the row groups of this encoder.
    pub fn new(encoder: &Arc<Encoder>, out: W) -> Result<Self> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        out.write_all(MAGIC)?;
        Ok(FileWriter { encoder: encoder.clone(), out, footer: Footer::default() })
    }

    /// The most bytes that the finished file can have, if this row group is its last.
    pub fn max_bytes_with(&self, group: &RowGroup) -> usize {
        let of_page = |page: &Page| match group.stored {
            Some(_) => page.stored_bytes(),
            None => HEADER_ROOM + self.encoder.codec.max_compressed_len(page.uncompressed_len),
        };
        let of_chunk = |chunk: &EncodedChunk| {
            let dictionary = chunk.whole_dictionary.as_ref().map_or(0, |page| page.stored.len());
            dictionary + chunk.pages.iter().map(of_page).sum::<usize>()
        };
        self.footer.max_file_bytes_with(&self.encoder, group)
            + group.chunks.iter().map(of_chunk).sum::<usize>()
    }

    /// Copies a row group to the host and writes it, compressing it first if the device has not. It
    /// panics if the row group was encoded in another context.
    pub fn append(&mut self, mut group: RowGroup) -> Result<()> {
        assert!(group.context == self.encoder.engine.context, "a row group of another context");
        for chunks in group.chunks.chunk_by_mut(|_, next| next.whole_dictionary.is_none()) {
            if let Some(dictionary) = &chunks[0].whole_dictionary {
                self.out.write_all(&dictionary.stored)?;
            }
            let Some(stored) = &mut group.stored else {
                // SAFETY: the pages must be uncompressed, in order, on this engine's device. A row
                // group without `stored` still has them as `encode` wrote them, in `group.buffers`,
                // and its context was checked above.
                unsafe { self.compress_on_host(chunks)? };
                continue;
            };
            let (start, pages) = (stored.start, chunks.iter().flat_map(|chunk| &chunk.pages));
            stored.start += pages.map(Page::stored_bytes).sum::<usize>();
            let write = |bytes: &[u8]| Ok(self.out.write_all(bytes)?);
            // SAFETY: the range must be ready memory of this engine's device. `lay_out` has
            // finished writing these headers and pages in order to `group.buffers`, and the context
            // was checked above.
            unsafe { self.encoder.engine.read_in_order(start..stored.start, write)? };
        }
        self.footer.add(&self.encoder, &group)
    }

    /// # Safety
    /// The pages must be uncompressed, and each chunk's must lie in order in one buffer on the
    /// engine's device.
    unsafe fn compress_on_host(&mut self, chunks: &mut [EncodedChunk]) -> Result<()> {
        let Encoder { engine, codec, level, .. } = &*self.encoder;
        let mut runs = Vec::new();
        for mut pages in chunks.iter_mut().map(|chunk| &mut chunk.pages[..]) {
            while let Some(start) = pages.first().map(|first| first.address) {
                let count =
                    pages.partition_point(|page| page.uncompressed().end <= start + HOST_RUN_BYTES);
                runs.extend(pages.split_off_mut(..count.max(1)));
            }
        }
        let mut runs = &mut runs[..];
        while !runs.is_empty() {
            // One run for each free core keeps the memory small, and the bytes in that core's
            // cache.
            let count = runs.len().min(Workers::of(&engine.context).available());
            let round = runs.split_off_mut(..count).expect("the count is in range");
            let mut stored = Vec::from_iter(round.iter().map(|_| None));
            engine.try_for_each(round.iter_mut().zip(&mut stored), |(pages, stored)| {
                // Each header goes right before its page, in a gap that fits the longest header.
                let room_for =
                    |page: &Page| HEADER_ROOM + codec.max_compressed_len(page.uncompressed_len);
                let room = pages.iter().map(room_for).sum();
                let (mut buffer, mut spans) = (engine.context.allocate_host(room)?, Vec::new());
                let out = buffer.as_mut_slice().expect("it is host memory");
                let all = pages[0].address..pages[pages.len() - 1].uncompressed().end;
                let compress = |input: &[u8]| {
                    let (mut header, mut end) = (Vec::new(), 0);
                    for page in pages.iter_mut() {
                        let input = &input[page.address - all.start..][..page.uncompressed_len];
                        let body = end + HEADER_ROOM;
                        let len = match codec {
                            Codec::None => {
                                (out[body..][..input.len()].copy_from_slice(input), input.len()).1
                            }
                            _ => codec.compress(*level, input, &mut out[body..])?,
                        };
                        header.clear();
                        page.write_header(len, &mut header);
                        out[body - header.len()..body].copy_from_slice(&header);
                        end = body + len;
                        spans.push(body - header.len()..end);
                    }
                    Ok(())
                };
                // SAFETY: the range must be ready device memory. It spans consecutive pages of one
                // chunk, which this function requires to lie in one buffer.
                unsafe { engine.read_with(all.clone(), compress)? };
                *stored = Some((buffer, spans));
                Ok(())
            })?;
            for (buffer, spans) in stored.into_iter().flatten() {
                let bytes = buffer.as_slice().expect("it is host memory");
                spans.into_iter().try_for_each(|span| self.out.write_all(&bytes[span]))?;
            }
        }
        Ok(())
    }

    /// Returns the output, with all of the file written to it.
    pub fn finish(mut self) -> Result<W> {
        self.footer.write(&self.encoder, &mut self.out)?;
        Ok(self.out.into_inner().map_err(|error| error.into_error())?)
    }
}
