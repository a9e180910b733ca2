//! The compression codecs of pages, and their implementations on the host.

mod nvcomp;

use std::cell::RefCell;
use std::io::{self, Read};

use parquet::basic::Compression as Stored;

pub(crate) use self::nvcomp::Nvcomp;
pub use self::nvcomp::{NvcompInfo, nvcomp_info};

/// How the pages or buffers of files are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Snappy, which only Parquet has.
    Snappy,
    /// Zstandard, at a fast level.
    Zstd,
    /// LZ4, in the variant that every current reader of the format knows.
    Lz4,
    /// Not at all.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    None,
    Snappy,
    Zstd,
    Lz4,
    /// Can be read, but is never written.
    Gzip,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Compress,
    Decompress,
}

/// Where a codec runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Kernels,
    Nvcomp,
    Host,
}

/// The device addresses and lengths of one page's input to a codec, and of its output.
#[derive(Clone, Copy)]
pub(crate) struct CodecBuffers {
    pub(crate) from: usize,
    pub(crate) from_len: usize,
    pub(crate) to: usize,
    pub(crate) to_len: usize,
}

const DEFAULT_ZSTD_LEVEL: i32 = 1;

thread_local! {
    // These are reused, since creating one takes as long as coding a small page.
    static ZSTD_COMPRESSOR: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
    static ZSTD_DECOMPRESSOR: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
    static SNAPPY_COMPRESSOR: RefCell<snap::raw::Encoder> = RefCell::new(snap::raw::Encoder::new());
}

impl From<Compression> for Codec {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::Snappy => Codec::Snappy,
            Compression::Zstd => Codec::Zstd,
            Compression::Lz4 => Codec::Lz4,
            Compression::None => Codec::None,
        }
    }
}

impl Runner {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Runner::Kernels => "kernels",
            Runner::Nvcomp => "nvcomp",
            Runner::Host => "host",
        }
    }
}

impl Codec {
    const ALL: [Codec; 5] = [Codec::None, Codec::Snappy, Codec::Zstd, Codec::Lz4, Codec::Gzip];

    pub(crate) fn of(stored: Stored) -> Option<Self> {
        let is_same = |codec: &Codec| {
            std::mem::discriminant(&codec.stored()) == std::mem::discriminant(&stored)
        };
        Self::ALL.into_iter().find(is_same)
    }

    /// The codec's number in Parquet's `CompressionCodec` enum.
    pub(crate) fn number(self) -> u32 {
        [0, 1, 6, 7, 2][self as usize]
    }

    fn stored(self) -> Stored {
        match self {
            Codec::None => Stored::UNCOMPRESSED,
            Codec::Snappy => Stored::SNAPPY,
            Codec::Zstd => Stored::ZSTD(Default::default()),
            Codec::Lz4 => Stored::LZ4_RAW,
            Codec::Gzip => Stored::GZIP(Default::default()),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        ["none", "snappy", "zstd", "lz4", "gzip"][self as usize]
    }

    /// An upper bound on what `len` compressed bytes expand to, from the codec's best possible
    /// ratio.
    pub(crate) fn max_decompressed_len(self, len: usize) -> usize {
        len * match self {
            Codec::None => 1,
            Codec::Snappy => 22,
            Codec::Lz4 => 255,
            Codec::Gzip => 1032,
            Codec::Zstd => 32 << 10,
        }
    }

    /// Returns whether `compressed` is valid and fills `out` exactly.
    pub(crate) fn decompress(self, compressed: &[u8], out: &mut [u8]) -> bool {
        let written = match self {
            Codec::None => unreachable!("the page is not compressed"),
            Codec::Snappy => snap::raw::Decoder::new().decompress(compressed, out).ok(),
            Codec::Zstd => {
                ZSTD_DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(out, compressed).ok())
            }
            Codec::Lz4 => lz4_flex::block::decompress_into(compressed, out).ok(),
            Codec::Gzip => {
                let mut members = flate2::bufread::MultiGzDecoder::new(compressed);
                return members.read_exact(out).is_ok()
                    && members.read(&mut [0]).is_ok_and(|more| more == 0);
            }
        };
        written == Some(out.len())
    }

    /// The size of output that [`Codec::compress`] needs for `len` bytes.
    pub(crate) fn max_compressed_len(self, len: usize) -> usize {
        match self {
            Codec::Snappy => snap::raw::max_compress_len(len),
            Codec::Zstd => zstd::zstd_safe::compress_bound(len),
            _ => lz4_flex::block::get_maximum_output_size(len),
        }
    }

    /// Returns how many bytes it wrote. Only Zstandard has levels.
    pub(crate) fn compress(
        self,
        level: Option<i32>,
        input: &[u8],
        out: &mut [u8],
    ) -> io::Result<usize> {
        match self {
            Codec::Snappy => {
                Ok(SNAPPY_COMPRESSOR.with_borrow_mut(|coder| coder.compress(input, out))?)
            }
            Codec::Zstd => ZSTD_COMPRESSOR
                .with_borrow_mut(|coder| {
                    coder.compress(out, input, level.unwrap_or(DEFAULT_ZSTD_LEVEL))
                })
                .map_err(|code| io::Error::other(zstd::zstd_safe::get_error_name(code))),
            Codec::Lz4 => lz4_flex::block::compress_into(input, out).map_err(io::Error::other),
            Codec::None | Codec::Gzip => unreachable!("{self:?} has no compressor"),
        }
    }
}
