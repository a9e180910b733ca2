//! Reports which columns fell back to the host, and where each codec ran.

/// Which columns fell back to the host, and where each codec ran.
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
    /// Why the kernels could not read it.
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

/// Inserts into a sorted list without repeats, so that the list does not depend on the threads'
/// timing.
pub(crate) fn add<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(index) = list.binary_search(&item) {
        list.insert(index, item);
    }
}
