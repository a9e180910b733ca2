//! The bytes of a text file, which may be compressed with gzip or Zstandard.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use flate2::bufread::MultiGzDecoder;
use gpushuffle::Context;
use gpushuffle::memory::Reservation;
use gpushuffle_parquet::internal::{OpenFile, Region};
use zstd::stream::raw::{DParameter, Decoder, Operation};

use crate::Result;

const INPUT_BYTES: usize = 64 << 10;
/// A decoder's input buffer and tables, besides a Zstandard window.
const STATE_BYTES: usize = 384 << 10;
const MAX_FRAME_HEADER_BYTES: usize = 18;
/// What `zstd --long=31` writes. The library's default refuses it.
const MAX_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    None,
    Gzip,
    Zstd,
}

impl Codec {
    pub(super) fn of(file: &OpenFile) -> Self {
        match file.read_array::<4>(0) {
            Some([0x1f, 0x8b, ..]) => Codec::Gzip,
            // The second is a skippable frame, which `pzstd` writes first.
            Some([0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]) => Codec::Zstd,
            _ => Codec::None,
        }
    }
}

/// Reads through all the gzip members or Zstandard frames of a file.
pub(super) struct Decompressor {
    file: OpenFile,
    context: Context,
    stream: Stream,
    memory: Vec<Reservation>,
}

enum Stream {
    Plain(Region),
    Gzip(Box<MultiGzDecoder<BufReader<Region>>>),
    Zstd(Frames),
}

/// The Zstandard decoder is driven by hand, so that each frame's window is reserved first.
struct Frames {
    decoder: Decoder<'static>,
    input: Vec<u8>,
    /// How much of `input` has been decoded, and the file offset of the rest.
    used: usize,
    offset: u64,
    is_in_frame: bool,
}

impl Decompressor {
    pub(super) fn new(
        context: &Context,
        file: &OpenFile,
        codec: Codec,
        bytes: Range<u64>,
    ) -> Result<Self> {
        let stream = match codec {
            Codec::None => Stream::Plain(file.region(bytes)),
            Codec::Gzip => {
                let input = BufReader::with_capacity(INPUT_BYTES, file.region(bytes));
                Stream::Gzip(Box::new(MultiGzDecoder::new(input)))
            }
            Codec::Zstd => Stream::Zstd(file.guarded(Frames::new)?),
        };
        let memory =
            vec![context.reserve_host(if codec == Codec::None { 0 } else { STATE_BYTES })?];
        Ok(Decompressor { file: file.clone(), context: context.clone(), stream, memory })
    }

    /// The host memory that it holds, which only grows.
    pub(super) fn reserved_bytes(&self) -> usize {
        self.memory.iter().map(Reservation::bytes).sum()
    }

    /// Fills `out`, unless the file ends first. Returns the count of bytes.
    pub(super) fn fill(&mut self, out: &mut [u8]) -> Result<usize> {
        let mut len = 0;
        while len < out.len() {
            match self.read(&mut out[len..])? {
                0 => break,
                more => len += more,
            }
        }
        Ok(len)
    }

    fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        let Decompressor { file, context, stream, memory } = self;
        let damaged = |codec: &str, error: io::Error| {
            file.unreadable(format!("its {codec} data is cut short or damaged: {error}"))
        };
        match stream {
            Stream::Plain(region) => Ok(file.guarded(|| region.read(out))?),
            Stream::Gzip(decoder) => {
                Ok(decoder.read(out).map_err(|error| damaged("gzip", error))?)
            }
            Stream::Zstd(frames) => loop {
                file.guarded(|| frames.refill(file))?;
                if !frames.is_in_frame {
                    if frames.offset == file.len {
                        return Ok(0);
                    }
                    let held = memory[1..].iter().map(Reservation::bytes).sum();
                    if let more @ 1.. = frames.window_bytes().saturating_sub(held) {
                        memory.push(context.reserve_host(more)?);
                    }
                }
                if let len @ 1.. =
                    frames.decode(out).map_err(|error| damaged("Zstandard", error))?
                {
                    return Ok(len);
                }
            },
        }
    }
}

impl Frames {
    fn new() -> io::Result<Self> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))?;
        Ok(Frames { decoder, input: Vec::new(), used: 0, offset: 0, is_in_frame: false })
    }

    fn refill(&mut self, file: &OpenFile) -> io::Result<()> {
        let left = (file.len - self.offset).min(INPUT_BYTES as u64) as usize;
        if self.input.len() - self.used < MAX_FRAME_HEADER_BYTES.min(left) {
            (self.input, self.used) = (file.read(self.offset, left)?, 0);
        }
        Ok(())
    }

    /// The history that the next frame needs (RFC 8878, section 3.1.1.1). It is zero for a damaged
    /// header, which the decoder then reports.
    fn window_bytes(&self) -> usize {
        let header = &self.input[self.used..];
        let (&[0x28, 0xb5, 0x2f, 0xfd, flags, window, ..], Ok(content)) =
            (header, zstd::zstd_safe::get_frame_content_size(header))
        else {
            return 0;
        };
        let is_single_segment = flags & 0x20 != 0;
        let declared = (8 + u64::from(window & 7)) << (7 + (window >> 3));
        let bytes = content.unwrap_or(u64::MAX);
        (if is_single_segment { bytes } else { bytes.min(declared) }).min(1 << MAX_WINDOW_LOG)
            as usize
    }

    fn decode(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let status = self.decoder.run_on_buffers(&self.input[self.used..], out)?;
        self.used += status.bytes_read;
        self.offset += status.bytes_read as u64;
        self.is_in_frame = status.remaining > 0;
        match (status.bytes_read, status.bytes_written) {
            (0, 0) if self.is_in_frame => Err(io::Error::other("the last frame has no end")),
            (_, written) => Ok(written),
        }
    }
}
