//! Random access to a file's bytes, with errors that name the file.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::panics::{catch_silently, with_silence};
use crate::{Error, Result};

pub(crate) const CUT_SHORT: &str = "it is cut short or damaged";

/// Where a file's bytes come from. Many threads read at once.
pub trait ReadAt: Send + Sync {
    /// How many bytes there are.
    fn size(&self) -> io::Result<u64>;

    /// Fills `out` with the bytes from `offset` on, or fails.
    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()>;

    /// Says that these ranges will be read, which helps where each read has a long delay.
    fn prefetch(&self, _ranges: &[Range<u64>]) -> Option<Box<dyn Prefetch>> {
        None
    }
}

/// Ranges that are being fetched ahead of their reads. Dropping it frees them.
pub trait Prefetch: Send {
    /// Starts to fetch as much as there is memory for, and returns whether that was all. It does not wait.
    fn start(&mut self) -> bool;
}

impl ReadAt for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, out, offset)
    }
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        self.get(offset as usize..).unwrap_or_default().read_exact(out)
    }
}

/// An open file of any format. Clones share it.
#[derive(Clone)]
pub struct OpenFile {
    name: Arc<Path>,
    bytes: Arc<dyn ReadAt>,
    /// Its size when it was opened.
    pub len: u64,
}

impl OpenFile {
    /// `name` is only for errors.
    pub fn new(name: &Path, bytes: Arc<dyn ReadAt>) -> io::Result<Self> {
        Ok(OpenFile { name: name.into(), len: bytes.size()?, bytes })
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    pub(crate) fn bytes(&self) -> Arc<dyn ReadAt> {
        self.bytes.clone()
    }

    /// See [`ReadAt::prefetch`].
    pub fn prefetch(&self, ranges: &[Range<u64>]) -> Option<Box<dyn Prefetch>> {
        self.bytes.prefetch(ranges)
    }

    /// A reader of some of its bytes.
    pub fn region(&self, bytes: Range<u64>) -> Region {
        Region { file: self.clone(), bytes: bytes.start..bytes.end.min(self.len) }
    }

    /// Reads `len` bytes at `at`. The range is checked first, so a damaged length allocates
    /// nothing.
    pub fn read(&self, at: u64, len: usize) -> io::Result<Vec<u8>> {
        if at.saturating_add(len as u64) > self.len {
            return Err(io::Error::other(CUT_SHORT));
        }
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, at)?;
        Ok(bytes)
    }

    /// Reads `N` bytes at `at`, or returns `None` if that fails.
    pub fn read_array<const N: usize>(&self, at: u64) -> Option<[u8; N]> {
        self.read(at, N).ok()?.try_into().ok()
    }

    pub(crate) fn read_into(&self, at: u64, out: &mut [u8]) -> Result<()> {
        self.read_exact_at(out, at).map_err(|error| self.unreadable(error.to_string()))
    }

    /// The [`ReadAt`] is the caller's code, so its panics are printed even inside a decoder.
    fn read_exact_at(&self, out: &mut [u8], at: u64) -> io::Result<()> {
        with_silence(false, || self.bytes.read_exact_at(out, at))
    }

    /// Runs a decoder that may panic on damaged input. Its error or its panic becomes an error that
    /// names this file, and the panic is not printed.
    pub fn guarded<T, E: ToString>(&self, run: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let outcome = catch_silently(run).ok_or_else(|| self.unreadable("its data is damaged"))?;
        outcome.map_err(|error| self.unreadable(error.to_string()))
    }

    /// An [`Error::Unreadable`] that names this file.
    pub fn unreadable(&self, reason: impl Into<String>) -> Error {
        Error::Unreadable { name: self.name.to_path_buf(), reason: reason.into() }
    }
}

/// Reads a range of a file.
pub struct Region {
    file: OpenFile,
    bytes: Range<u64>,
}

impl Read for Region {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = out.len().min(self.bytes.end.saturating_sub(self.bytes.start) as usize);
        if len > 0 {
            self.file.read_exact_at(&mut out[..len], self.bytes.start)?;
        }
        self.bytes.start += len as u64;
        Ok(len)
    }
}
