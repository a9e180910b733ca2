//! Builds a spillable buffer on the host or the disk from pieces on the device, so that the whole
//! of it never needs device memory.

use super::Spillable;
use super::disk::{BLOCK, DiskAllocation};
use super::registry::Placement;
use crate::buffer::check_bounds;
use crate::{Buffer, Context, Error, Result, Stream};

/// Writes a [`Spillable`] piece by piece to host memory or disk. From [`Context::spill_writer`].
pub struct SpillWriter {
    context: Context,
    destination: Destination,
    len: usize,
    written: usize,
}

enum Destination {
    Host(Buffer),
    Disk(DiskAllocation),
}

impl Context {
    /// A writer for `len` bytes, which it allocates in host memory if they fit, and else on disk.
    pub fn spill_writer(&self, len: usize) -> Result<SpillWriter> {
        let on_disk = |error: Error| match error.is_out_of_memory() {
            true => self.inner.disk.allocate(len).map(Destination::Disk),
            false => Err(error),
        };
        let destination = self.allocate_host(len).map(Destination::Host).or_else(on_disk)?;
        Ok(SpillWriter { context: self.clone(), destination, len, written: 0 })
    }
}

impl SpillWriter {
    /// Every piece but the last must be a multiple of this many bytes.
    pub const PIECE_MULTIPLE: usize = BLOCK;

    /// Appends the first `len` bytes of a buffer from [`Context::allocate`], and waits for that.
    pub fn append(&mut self, source: &Buffer, len: usize) -> Result<()> {
        self.context.check_on_stream(source)?;
        let (from, start) = (source.address_of(0..len)?, self.written);
        check_bounds(&(start..start + len), self.len)?;
        if !start.is_multiple_of(BLOCK) {
            let reason = "the previous piece's length was not a multiple of PIECE_MULTIPLE";
            return Err(Error::InvalidOption { option: "the piece", reason });
        }
        let consume = |offset: usize, bytes: &[u8]| match &self.destination {
            Destination::Disk(allocation) => allocation.write(start + offset, bytes),
            // SAFETY: `check_bounds` above keeps every window within `to`, which only this writer
            // can access, and the windows are disjoint.
            Destination::Host(to) => unsafe {
                let to = to.address() + start + offset;
                Stream::host().copy(to, bytes.as_ptr() as usize, bytes.len())
            },
        };
        let inner = &self.context.inner;
        // SAFETY: `address_of` checked that the range is in `source`, which is on this stream, and
        // the shared borrow keeps it from being written or freed during the call.
        unsafe { inner.staging.download(&inner.workers, &inner.stream, from, len, &consume)? };
        self.written += len;
        Ok(())
    }

    /// Returns the finished buffer. Fails unless all of its bytes have been appended.
    pub fn finish(self) -> Result<Spillable> {
        check_bounds(&(0..self.len), self.written)?;
        let placement = match self.destination {
            Destination::Host(buffer) => Placement::Host(buffer),
            Destination::Disk(allocation) => Placement::Disk(allocation),
        };
        Ok(self.context.register(self.len, placement))
    }
}

impl std::fmt::Debug for SpillWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SpillWriter").finish_non_exhaustive()
    }
}
