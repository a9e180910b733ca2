//! Which of the work did not run in the kernels, and why.

/// What did the decoding, and what did the compressing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The columns that the `parquet` crate decoded on the host, in some row group or in all.
    pub fallbacks: Vec<Fallback>,
    /// Each codec that pages were decompressed from.
    pub decompressed: Vec<CodecUse>,
    /// Each codec that pages were compressed with.
    pub compressed: Vec<CodecUse>,
}

/// A column that the kernels did not read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Fallback {
    /// The column's name.
    pub column: String,
    /// Why not.
    pub reason: &'static str,
}

/// A codec, and what ran it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct CodecUse {
    /// `snappy`, `zstd`, `lz4` or `gzip`.
    pub codec: &'static str,
    /// `kernels`, `nvcomp` or `host`.
    pub by: &'static str,
}

/// Keeps a list sorted and without repeats, so that it does not depend on timing.
pub(crate) fn add<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(place) = list.binary_search(&item) {
        list.insert(place, item);
    }
}
