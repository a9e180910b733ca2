//! The checksums of an extent's blocks, which stay in memory.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(super) struct Checksums {
    /// Spilled offsets are trusted, and safe code can forge a CRC. So a caller's storage is held to
    /// 64 bits of SipHash, under a key that it never sees.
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
        self.words_of(block, bytes).for_each(|(kept, word)| kept.store(word, Relaxed));
    }

    pub(super) fn matches(&self, block: usize, bytes: &[u8]) -> bool {
        self.words_of(block, bytes).all(|(kept, word)| kept.load(Relaxed) == word)
    }

    /// Each kept word of a block, with what these bytes give for it.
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
