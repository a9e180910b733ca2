//! Memory and a disk that fail when a test says so.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gpushuffle_memory::resource::{MemoryKind, MemoryResource};
use gpushuffle_memory::{Error, Result, SpillStorage, Stream};

/// Numbers every allocation and write that passes through it, and fails a range of them.
#[derive(Debug, Default)]
pub struct Faults {
    steps: AtomicUsize,
    failing: Mutex<Range<usize>>,
}

impl Faults {
    /// Fails these steps, counted from now.
    pub fn fail(&self, steps: Range<usize>) {
        self.steps.store(0, Relaxed);
        *self.failing.lock().expect("never poisoned") = steps;
    }

    /// Fails no more steps.
    pub fn heal(&self) {
        *self.failing.lock().expect("never poisoned") = 0..0;
    }

    /// The steps since [`Faults::fail`].
    pub fn steps(&self) -> usize {
        self.steps.load(Relaxed)
    }

    fn strikes(&self) -> bool {
        self.failing.lock().expect("never poisoned").contains(&self.steps.fetch_add(1, Relaxed))
    }
}

/// A resource or a spill file whose steps [`Faults`] decides.
pub struct Faulty<T>(pub T, pub Arc<Faults>);

// SAFETY: what it allocates is the upstream's.
unsafe impl<R: MemoryResource> MemoryResource for Faulty<R> {
    fn allocate(&self, requested: usize, stream: &Stream) -> Result<usize> {
        match self.1.strikes() {
            true => Err(Error::OutOfMemory { tier: self.kind().tier(), requested, limit: None }),
            false => self.0.allocate(requested, stream),
        }
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(address, bytes, stream) }
    }

    fn kind(&self) -> MemoryKind {
        self.0.kind()
    }
}

impl SpillStorage for Faulty<File> {
    /// A write that fails has stored half of its bytes.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.1.strikes() {
            self.0.write_at(offset, &bytes[..bytes.len() / 2])?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write_at(offset, bytes)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, out)
    }
}

/// Spill storage that counts its reads.
pub struct CountedReads(File, AtomicUsize);

impl CountedReads {
    /// Over an empty file.
    pub fn new(file: File) -> Self {
        CountedReads(file, AtomicUsize::new(0))
    }

    /// How many there have been.
    pub fn reads(&self) -> usize {
        self.1.load(Relaxed)
    }
}

impl SpillStorage for CountedReads {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(offset, bytes)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.1.fetch_add(1, Relaxed);
        self.0.read_at(offset, out)
    }
}
