//! The codecs of pages: which runs where, and the host's way with each.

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
    /// LZ4, in the form that every current reader of the format knows.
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
    /// Only read.
    Gzip,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Compress,
    Decompress,
}

/// What runs a codec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Kernels,
    Nvcomp,
    Host,
}

/// One page on its way through a codec, by addresses on the device.
#[derive(Clone, Copy)]
pub(crate) struct Transcoding {
    pub(crate) from: usize,
    pub(crate) from_len: usize,
    pub(crate) to: usize,
    pub(crate) to_len: usize,
}

const ZSTD_LEVEL: i32 = 1;

thread_local! {
    // Making these takes as long as a small page does.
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
        let is_it =
            |own: &Codec| std::mem::discriminant(&own.stored()) == std::mem::discriminant(&stored);
        Self::ALL.into_iter().find(is_it)
    }

    /// As a footer has it.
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

    /// What so many compressed bytes can hold, by the format's longest match for its fewest bytes.
    pub(crate) fn most_bytes_from(self, len: usize) -> usize {
        len * match self {
            Codec::None => 1,
            Codec::Snappy => 22,
            Codec::Lz4 => 255,
            Codec::Gzip => 1032,
            Codec::Zstd => 32 << 10,
        }
    }

    /// Whether `stored` gives exactly as many bytes as `out` has.
    pub(crate) fn decompress(self, stored: &[u8], out: &mut [u8]) -> bool {
        let written = match self {
            Codec::None => unreachable!("nothing is compressed so"),
            Codec::Snappy => snap::raw::Decoder::new().decompress(stored, out).ok(),
            Codec::Zstd => {
                ZSTD_DECOMPRESSOR.with_borrow_mut(|own| own.decompress(out, stored).ok())
            }
            Codec::Lz4 => lz4_flex::block::decompress_into(stored, out).ok(),
            Codec::Gzip => {
                let mut members = flate2::bufread::MultiGzDecoder::new(stored);
                return members.read_exact(out).is_ok()
                    && members.read(&mut [0]).is_ok_and(|more| more == 0);
            }
        };
        written == Some(out.len())
    }

    /// The room that [`Codec::compress`] needs.
    pub(crate) fn most_compressed_bytes(self, len: usize) -> usize {
        match self {
            Codec::Snappy => snap::raw::max_compress_len(len),
            Codec::Zstd => zstd::zstd_safe::compress_bound(len),
            _ => lz4_flex::block::get_maximum_output_size(len),
        }
    }

    /// Returns how many bytes it wrote.
    pub(crate) fn compress(self, plain: &[u8], out: &mut [u8]) -> io::Result<usize> {
        match self {
            Codec::Snappy => Ok(SNAPPY_COMPRESSOR.with_borrow_mut(|own| own.compress(plain, out))?),
            Codec::Zstd => ZSTD_COMPRESSOR
                .with_borrow_mut(|own| own.compress(out, plain, ZSTD_LEVEL))
                .map_err(|code| io::Error::other(zstd::zstd_safe::get_error_name(code))),
            Codec::Lz4 => lz4_flex::block::compress_into(plain, out).map_err(io::Error::other),
            Codec::None | Codec::Gzip => unreachable!("nothing is compressed so"),
        }
    }
}
