//! Appends row groups to one file, and ends it with the page index and the footer.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::page_index::PageIndexBuilder;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaDataBuilder, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::writer::TrackedWrite;

use super::encoder::Encoder;
use super::metadata::{ChunkMetadata, describe};
use super::page::{Page, RowGroup};
use crate::codec::Codec;
use crate::{Error, Result};

const MAGIC: &[u8] = b"PAR1";
const CREATED_BY: &str = concat!("gpushuffle version ", env!("CARGO_PKG_VERSION"));
/// Small pages and their headers are written together.
const BUFFER_BYTES: usize = 64 << 10;
/// What a host thread compresses in one go, unless a page is larger.
const HOST_RUN_BYTES: usize = 512 << 10;

/// One file that is being written.
pub struct FileWriter<W: Write> {
    encoder: Arc<Encoder>,
    out: BufWriter<W>,
    bytes: u64,
    /// The rows of each, and its chunks.
    groups: Vec<(usize, Vec<ChunkMetadata>)>,
}

impl<W: Write> FileWriter<W> {
    /// For the row groups of this encoder.
    pub fn new(encoder: &Arc<Encoder>, out: W) -> Result<Self> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        out.write_all(MAGIC)?;
        Ok(FileWriter {
            encoder: encoder.clone(),
            out,
            bytes: MAGIC.len() as u64,
            groups: Vec::new(),
        })
    }

    /// Copies it to the host and writes it, compressing it first if the device has not.
    pub fn append(&mut self, mut group: RowGroup) -> Result<()> {
        match group.stored.clone() {
            // SAFETY: the row group's buffer holds that range, and the work on it is done.
            Some(stored) => unsafe {
                self.encoder.engine.drain(stored, |bytes| Ok(self.out.write_all(bytes)?))?
            },
            // SAFETY: the row group's buffers hold its plain pages.
            None => unsafe { self.compress_on_host(&mut group.chunks)? },
        }
        let mut chunks = Vec::new();
        for (leaf, pages) in self.encoder.leaves.iter().zip(&group.chunks) {
            let metadata = describe(leaf, self.encoder.codec, pages, self.bytes).map_err(cause)?;
            self.bytes += metadata.chunk.compressed_size() as u64;
            chunks.push(metadata);
        }
        self.groups.push((group.rows, chunks));
        Ok(())
    }

    /// # Safety
    /// The pages must be plain, and each chunk's in order in one buffer of the engine's.
    unsafe fn compress_on_host(&mut self, chunks: &mut [Vec<Page>]) -> Result<()> {
        let Encoder { engine, codec, .. } = &*self.encoder;
        let mut runs = Vec::new();
        for mut pages in chunks.iter_mut().map(Vec::as_mut_slice) {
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
                .split_off_mut(..runs.len().min(engine.context.workers().available()))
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
        let Encoder { file, leaves, .. } = &*self.encoder;
        let (mut index, mut groups) =
            (PageIndexBuilder::new(self.groups.len(), leaves.len()), Vec::new());
        for (place, (rows, chunks)) in self.groups.into_iter().enumerate() {
            let mut columns = Vec::new();
            for (leaf, ChunkMetadata { chunk, column_index, offset_index }) in
                chunks.into_iter().enumerate()
            {
                column_index
                    .map(|own| index.try_put_column_index(own, place, leaf))
                    .transpose()
                    .map_err(cause)?;
                index.try_put_offset_index(offset_index, place, leaf).map_err(cause)?;
                columns.push(chunk);
            }
            let group = RowGroupMetaData::builder(file.parquet.clone())
                .set_num_rows(rows as i64)
                .set_file_offset(columns[0].byte_range().0 as i64)
                .set_total_byte_size(columns.iter().map(|chunk| chunk.uncompressed_size()).sum());
            groups.push(group.set_column_metadata(columns).build().map_err(cause)?);
        }
        let (rows, key_values) = (
            groups.iter().map(RowGroupMetaData::num_rows).sum(),
            Some(file.key_values.clone()).filter(|all| !all.is_empty()),
        );
        let about = FileMetaData::new(
            1,
            rows,
            Some(CREATED_BY.into()),
            key_values,
            file.parquet.clone(),
            None,
        );
        let footer = ParquetMetaDataBuilder::new(about)
            .set_row_groups(groups)
            .set_page_index(Some(Arc::new(index.build())))
            .build();

        // The Parquet crate takes the page index's offsets from its count of the bytes before.
        // It would also lose an error of the last write, so it writes to memory.
        let mut ending = Vec::new();
        let mut tracked = TrackedWrite::new(Skipping { skip: self.bytes, out: &mut ending });
        static ZEROS: [u8; 64 << 10] = [0; 64 << 10];
        for start in (0..self.bytes).step_by(ZEROS.len()) {
            tracked.write_all(&ZEROS[..ZEROS.len().min((self.bytes - start) as usize)])?;
        }
        ParquetMetaDataWriter::new_with_tracked(tracked, &footer).finish().map_err(cause)?;
        self.out.write_all(&ending)?;
        Ok(self.out.into_inner().map_err(|error| error.into_error())?)
    }
}

/// Drops the first bytes that it is given.
struct Skipping<W> {
    skip: u64,
    out: W,
}

impl<W: Write> Write for Skipping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        if skipped > 0 { Ok(skipped as usize) } else { self.out.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn cause(error: ParquetError) -> Error {
    io::Error::other(error).into()
}
