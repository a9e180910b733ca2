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
/// What a host thread compresses in one go, unless a page is larger.
const HOST_RUN_BYTES: usize = 512 << 10;

/// One file that is being written.
pub struct FileWriter<W: Write> {
    encoder: Arc<Encoder>,
    out: BufWriter<W>,
    footer: Footer,
}

impl<W: Write> FileWriter<W> {
    /// For the row groups of this encoder.
    pub fn new(encoder: &Arc<Encoder>, out: W) -> Result<Self> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        out.write_all(MAGIC)?;
        Ok(FileWriter { encoder: encoder.clone(), out, footer: Footer::default() })
    }

    /// Copies it to the host and writes it, compressing it first if the device has not.
    pub fn append(&mut self, mut group: RowGroup) -> Result<()> {
        for chunks in group.chunks.chunk_by_mut(|_, next| next.whole_dictionary.is_none()) {
            if let Some(dictionary) = &chunks[0].whole_dictionary {
                self.out.write_all(&dictionary.stored)?;
            }
            let Some(stored) = &mut group.stored else {
                // SAFETY: the row group's buffers hold its plain pages.
                unsafe { self.compress_on_host(chunks)? };
                continue;
            };
            let (start, pages) = (stored.start, chunks.iter().flat_map(|chunk| &chunk.pages));
            stored.start += pages.map(Page::stored_bytes).sum::<usize>();
            let write = |bytes: &[u8]| Ok(self.out.write_all(bytes)?);
            // SAFETY: the row group's buffer holds its pages in order, and the work on it is done.
            unsafe { self.encoder.engine.drain(start..stored.start, write)? };
        }
        self.footer.add(&self.encoder, &group)
    }

    /// # Safety
    /// The pages must be plain, and each chunk's in order in one buffer of the engine's.
    unsafe fn compress_on_host(&mut self, chunks: &mut [EncodedChunk]) -> Result<()> {
        let Encoder { engine, codec, .. } = &*self.encoder;
        let mut runs = Vec::new();
        for mut pages in chunks.iter_mut().map(|chunk| &mut chunk.pages[..]) {
            while let Some(start) = pages.first().map(|first| first.address) {
                let count =
                    pages.partition_point(|page| page.plain().end <= start + HOST_RUN_BYTES);
                runs.extend(pages.split_off_mut(..count.max(1)));
            }
        }
        let mut runs = &mut runs[..];
        while !runs.is_empty() {
            // One run for each core that is free keeps the memory small, and the bytes in its cache.
            let own = runs
                .split_off_mut(..runs.len().min(Workers::of(&engine.context).available()))
                .expect("it is that long");
            let mut stored = Vec::from_iter(own.iter().map(|_| None));
            engine.try_for_each(own.iter_mut().zip(&mut stored), |(pages, stored)| {
                // Each header goes before its page, in the room that is left for the longest.
                const HEADER_ROOM: usize = 48;
                let room = pages
                    .iter()
                    .map(|page| HEADER_ROOM + codec.most_compressed_bytes(page.len))
                    .sum();
                let (mut buffer, mut places) = (engine.context.allocate_host(room)?, Vec::new());
                let (out, all) = (
                    buffer.as_mut_slice().expect("it is host memory"),
                    pages[0].address..pages[pages.len() - 1].plain().end,
                );
                let compress = |plain: &[u8]| {
                    let (mut header, mut end) = (Vec::new(), 0);
                    for page in pages.iter_mut() {
                        let (plain, body) =
                            (&plain[page.address - all.start..][..page.len], end + HEADER_ROOM);
                        let len = match codec {
                            Codec::None => {
                                (out[body..][..plain.len()].copy_from_slice(plain), plain.len()).1
                            }
                            _ => codec.compress(plain, &mut out[body..])?,
                        };
                        header.clear();
                        page.write_header(len, &mut header);
                        out[body - header.len()..body].copy_from_slice(&header);
                        end = body + len;
                        places.push(body - header.len()..end);
                    }
                    Ok(())
                };
                // SAFETY: the caller vouches for the pages, and what lies between them is padding.
                unsafe { engine.read_with(all.clone(), compress)? };
                *stored = Some((buffer, places));
                Ok(())
            })?;
            for (buffer, places) in stored.into_iter().flatten() {
                let bytes = buffer.as_slice().expect("it is host memory");
                places.into_iter().try_for_each(|place| self.out.write_all(&bytes[place]))?;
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
