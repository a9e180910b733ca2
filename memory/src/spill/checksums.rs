//! The checksums of a spilled buffer's blocks, which are kept in memory.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(super) struct Checksums {
    /// Kernels trust the offsets in spilled data, and a `SpillStorage` in safe code could forge a
    /// CRC. So a caller's storage is checked with 64 bits of SipHash, under this key that it never
    /// sees.
    key: Option<RandomState>,
    /// One for each block, or two with a key.
    words: Vec<AtomicU32>,
}

impl Checksums {
    pub(super) fn new(blocks: usize, is_callers_storage: bool) -> Self {
        let words = (0..blocks << usize::from(is_callers_storage)).map(|_| AtomicU32::new(0));
        Checksums { key: is_callers_storage.then(RandomState::new), words: words.collect() }
    }

    pub(super) fn record(&self, block: usize, bytes: &[u8]) {
        self.words_of(block, bytes).for_each(|(stored, word)| stored.store(word, Relaxed));
    }

    pub(super) fn matches(&self, block: usize, bytes: &[u8]) -> bool {
        self.words_of(block, bytes).all(|(stored, word)| stored.load(Relaxed) == word)
    }

    /// Pairs each stored checksum word of a block with the word computed from `bytes`.
    fn words_of(&self, block: usize, bytes: &[u8]) -> impl Iterator<Item = (&AtomicU32, u32)> {
        let (sum, count) = match self.key.as_ref().map(RandomState::build_hasher) {
            Some(mut hasher) => {
                hasher.write(bytes);
                (hasher.finish(), 2)
            }
            None => (crc32fast::hash(bytes).into(), 1),
        };
        self.words[count * block..][..count].iter().zip([sum as u32, (sum >> 32) as u32])
    }
}
