//! Fault injection: a memory resource and a spill file that fail when a test says so.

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

    fn next_step_fails(&self) -> bool {
        self.failing.lock().expect("never poisoned").contains(&self.steps.fetch_add(1, Relaxed))
    }
}

/// Wraps a resource or a spill file, and fails the allocations or writes that [`Faults`] picks.
pub struct Faulty<T>(pub T, pub Arc<Faults>);

// SAFETY: every address comes unchanged from `R`, so it has the alignment, size and kind that `R`
// guarantees, and overlaps no other.
unsafe impl<R: MemoryResource> MemoryResource for Faulty<R> {
    fn allocate(&self, requested: usize, stream: &Stream) -> Result<usize> {
        match self.1.next_step_fails() {
            true => Err(Error::OutOfMemory { tier: self.kind().tier(), requested, limit: None }),
            false => self.0.allocate(requested, stream),
        }
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        // SAFETY: it must be a live allocation of `self.0` whose uses are ordered before this point
        // of `stream`. The caller guarantees that for `self`, which allocates only from `self.0`.
        unsafe { self.0.deallocate(address, bytes, stream) }
    }

    fn kind(&self) -> MemoryKind {
        self.0.kind()
    }
}

impl SpillStorage for Faulty<File> {
    /// A write that fails has stored half of its bytes.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.1.next_step_fails() {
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
    /// Stores its bytes in `file`, which should be empty.
    pub fn new(file: File) -> Self {
        CountedReads(file, AtomicUsize::new(0))
    }

    /// The number of reads so far.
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
