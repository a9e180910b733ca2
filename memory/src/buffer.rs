//! An allocation that frees itself in stream order.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::resource::{MemoryKind, MemoryResource};
use crate::{Error, Result, Stream};

/// Bytes from a [`MemoryResource`], which belong to one stream.
///
/// Every method runs in that stream's order, and so does the free on drop. So safe code cannot
/// free memory that the GPU is still using.
///
/// ```
/// use std::sync::Arc;
/// use gpushuffle_memory::{Buffer, Stream, resource::Pageable};
///
/// let mut buffer = Buffer::new(Arc::new(Pageable::new()), 4, &Stream::host())?;
/// buffer.fill(0)?;
/// buffer.write(1, &[7, 8])?;
/// assert_eq!(buffer.to_vec()?, [0, 7, 8, 0]);
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
pub struct Buffer {
    address: usize,
    len: usize,
    resource: Arc<dyn MemoryResource>,
    stream: Stream,
}

// A panic cannot leave a buffer half-changed, and Arrow asks this of the owner of its memory.
impl std::panic::RefUnwindSafe for Buffer {}

impl Buffer {
    /// Allocates `len` bytes on `stream`. They hold whatever was there before.
    pub fn new(resource: Arc<dyn MemoryResource>, len: usize, stream: &Stream) -> Result<Self> {
        check_reach(resource.kind(), stream)?;
        let address = resource.allocate(len, stream)?;
        Ok(Buffer { address, len, resource, stream: stream.clone() })
    }

    /// The address of the first byte, a multiple of [`ALIGNMENT`](crate::ALIGNMENT).
    pub fn address(&self) -> usize {
        self.address
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Who can reach the memory.
    pub fn kind(&self) -> MemoryKind {
        self.resource.kind()
    }

    /// The stream that orders the buffer's use and its free.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Hands the buffer to `stream`, which waits for the work on the old one.
    pub fn move_to(&mut self, stream: &Stream) -> Result<()> {
        check_reach(self.kind(), stream)?;
        stream.wait_for(&self.stream)?;
        self.stream = stream.clone();
        Ok(())
    }

    /// The bytes, if the buffer belongs to [`Stream::host`].
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: the host can reach what is on its stream, and no work on it is pending.
        self.is_on_host()
            .then(|| unsafe { std::slice::from_raw_parts(self.address as _, self.len) })
    }

    /// The bytes, if the buffer belongs to [`Stream::host`].
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as in `as_slice`, and the borrow is exclusive.
        self.is_on_host()
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.address as _, self.len) })
    }

    /// Enqueues setting every byte to `value`.
    pub fn fill(&mut self, value: u8) -> Result<()> {
        // SAFETY: the range is ours, and its free is ordered after this.
        unsafe { self.stream_for_access()?.fill(self.address, value, self.len) }
    }

    /// Copies `bytes` in at `offset`, and waits for that.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.address_of(offset..offset.saturating_add(bytes.len()))?;
        let stream = self.stream_for_access()?;
        // SAFETY: both ranges are borrowed until the copy is done.
        unsafe { stream.copy(to, bytes.as_ptr() as usize, bytes.len())? };
        stream.synchronize()
    }

    /// Copies the bytes from `offset` on into `out`, and waits for that.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let from = self.address_of(offset..offset.saturating_add(out.len()))?;
        let stream = self.stream_for_access()?;
        // SAFETY: both ranges are borrowed until the copy is done.
        unsafe { stream.copy(out.as_mut_ptr() as usize, from, out.len())? };
        stream.synchronize()
    }

    /// A copy of all the bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.read(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Enqueues copying `range` of `source` to `offset`, in the order of both buffers' streams.
    pub fn copy_from(&mut self, offset: usize, source: &Buffer, range: Range<usize>) -> Result<()> {
        let from = source.address_of(range.clone())?;
        let to = self.address_of(offset..offset.saturating_add(range.len()))?;
        let (mut copier, mut other) = (self.stream_for_access()?, source.stream_for_access()?);
        if copier == Stream::host() {
            std::mem::swap(&mut copier, &mut other);
        }
        copier.wait_for(&other)?;
        // SAFETY: the buffers are distinct, and later work on either stream waits for the copy.
        unsafe { copier.copy(to, from, range.len())? };
        other.wait_for(&copier).inspect_err(|_| _ = copier.synchronize())
    }

    /// The address of `range`, if it lies within the buffer.
    pub(crate) fn address_of(&self, range: Range<usize>) -> Result<usize> {
        check_bounds(&range, self.len)?;
        Ok(self.address + range.start)
    }

    fn is_on_host(&self) -> bool {
        self.stream == Stream::host()
    }

    /// The driver may touch pageable memory out of stream order, so the host does that instead.
    fn stream_for_access(&self) -> Result<Stream> {
        if self.kind() != MemoryKind::Pageable || self.stream.as_cuda().is_none() {
            return Ok(self.stream.clone());
        }
        self.stream.synchronize()?;
        Ok(Stream::host())
    }
}

pub(crate) fn check_bounds(range: &Range<usize>, len: usize) -> Result<()> {
    let Range { start, end } = *range;
    if start <= end && end <= len { Ok(()) } else { Err(Error::OutOfBounds { start, end, len }) }
}

fn check_reach(kind: MemoryKind, stream: &Stream) -> Result<()> {
    if kind == MemoryKind::Device && *stream == Stream::host() {
        let reason = "the host cannot reach a GPU's memory";
        return Err(Error::InvalidOption { option: "the host stream", reason });
    }
    Ok(())
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and all use of it is ordered on this stream.
        unsafe { self.resource.deallocate(self.address, self.len, &self.stream) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes of {:?} memory at {:#x})", self.len, self.kind(), self.address)
    }
}
