//! A wrapper that logs every allocation and free as CSV.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::{MemoryResource, forward_to_upstream};
use crate::{Error, Result, Stream};

/// Writes a line per call, with RMM's columns: `Thread,Time,Action,Pointer,Size,Stream`.
///
/// The time is UTC, and the action is `allocate`, `allocate failure` or `free`. A log that cannot
/// be written never fails an allocation: [`Logged::flush`] reports it.
#[derive(Debug)]
pub struct Logged<R> {
    upstream: R,
    path: PathBuf,
    log: Mutex<Result<BufWriter<File>>>,
}

impl<R: MemoryResource> Logged<R> {
    /// Wraps `upstream`, and replaces the file at `path` with the log.
    pub fn create(upstream: R, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let file =
            File::create(&path).map_err(|e| Error::io("create the allocation log", &path, e))?;
        let logged = Logged { upstream, path, log: Mutex::new(Ok(BufWriter::new(file))) };
        logged.write(|log| writeln!(log, "Thread,Time,Action,Pointer,Size,Stream"))?;
        Ok(logged)
    }

    /// Writes out buffered lines, and returns the first error that the log met.
    pub fn flush(&self) -> Result<()> {
        self.write(Write::flush)
    }

    fn write(&self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        let mut log = self.log.lock();
        write(log.as_mut().map_err(|error| error.clone())?)
            .map_err(|cause| Error::io("write the allocation log", &self.path, cause))
            .inspect_err(|error| *log = Err(error.clone()))
    }

    fn record(&self, action: &str, address: usize, bytes: usize, stream: &Stream) {
        // SAFETY: `gettid` has no preconditions. Its wrapper is missing from older C libraries.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        let stream = stream.cuda_handle().map_or(0, <*mut _>::addr);
        _ = self.write(|log| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let (seconds, micros) = (now.as_secs(), now.subsec_micros());
            let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
            writeln!(
                log,
                "{thread},{hour:02}:{minute:02}:{second:02}.{micros:06},{action},{address:#x},{bytes},{stream:#x}"
            )
        });
    }
}

// SAFETY: every allocation is one of `upstream`, unchanged, so it has the required alignment, size
// and kind, and overlaps no other.
unsafe impl<R: MemoryResource> MemoryResource for Logged<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        self.upstream
            .allocate(bytes, stream)
            .inspect(|&address| self.record("allocate", address, bytes, stream))
            .inspect_err(|_| self.record("allocate failure", 0, bytes, stream))
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        // Logged first, so that no line shows the address allocated twice.
        self.record("free", address, bytes, stream);
        // SAFETY: `allocate` got this address and size from `upstream`. The caller ensures that it
        // is live, and that its uses are ordered before this point of `stream`.
        unsafe { self.upstream.deallocate(address, bytes, stream) }
    }

    forward_to_upstream!();
}
