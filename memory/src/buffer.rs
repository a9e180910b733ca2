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

// Arrow requires this trait of its memory's owner. A panic cannot leave a buffer half-changed.
impl std::panic::RefUnwindSafe for Buffer {}

impl Buffer {
    /// Allocates `len` bytes on `stream`. They hold whatever was there before.
    pub fn new(resource: Arc<dyn MemoryResource>, len: usize, stream: &Stream) -> Result<Self> {
        check_accessible(resource.kind(), stream)?;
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

    /// The kind of memory, which decides whether the host and the GPU can access it.
    pub fn kind(&self) -> MemoryKind {
        self.resource.kind()
    }

    /// The stream that orders the buffer's use and its free.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Hands the buffer to `stream`, which waits for the work on the old one.
    pub fn move_to(&mut self, stream: &Stream) -> Result<()> {
        check_accessible(self.kind(), stream)?;
        stream.wait_for(&self.stream)?;
        self.stream = stream.clone();
        Ok(())
    }

    /// The bytes, if the buffer belongs to [`Stream::host`].
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: the bytes must be readable and stay unchanged. `check_accessible` keeps GPU
        // memory off the host stream, that stream has no pending work, and writing needs
        // `&mut self`.
        self.is_on_host()
            .then(|| unsafe { std::slice::from_raw_parts(self.address as _, self.len) })
    }

    /// The bytes, if the buffer belongs to [`Stream::host`].
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the bytes must be host memory that nothing else uses. `check_accessible` keeps
        // GPU memory off the host stream, that stream has no pending work, and `self` is `&mut`.
        self.is_on_host()
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.address as _, self.len) })
    }

    /// Enqueues setting every byte to `value`.
    pub fn fill(&mut self, value: u8) -> Result<()> {
        // SAFETY: the range is this buffer, whose other uses and free are ordered on its stream.
        unsafe { self.stream_for_access()?.fill(self.address, value, self.len) }
    }

    /// Copies `bytes` in at `offset`, and waits for that.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.address_of(offset..offset.saturating_add(bytes.len()))?;
        let stream = self.stream_for_access()?;
        // SAFETY: `address_of` checked the bounds, `&mut self` rules out overlap with `bytes`, and
        // both stay borrowed until the wait below has seen the copy finish.
        unsafe { stream.copy(to, bytes.as_ptr() as usize, bytes.len())? };
        stream.synchronize()
    }

    /// Copies the bytes from `offset` on into `out`, and waits for that.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let from = self.address_of(offset..offset.saturating_add(out.len()))?;
        let stream = self.stream_for_access()?;
        // SAFETY: `address_of` checked the bounds, `out` is `&mut` and so cannot overlap the
        // buffer, and both stay borrowed until the wait below has seen the copy finish.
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
        // SAFETY: `address_of` checked both ranges, and `&mut self` makes the buffers distinct. The
        // waits around the copy order it with all other work on both streams, the frees included.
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

    /// The stream on which to read or write the bytes. The driver may access pageable memory out of
    /// stream order, so for that memory this waits for the GPU and returns the host stream.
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

fn check_accessible(kind: MemoryKind, stream: &Stream) -> Result<()> {
    if kind == MemoryKind::Device && *stream == Stream::host() {
        let reason = "the host cannot reach a GPU's memory";
        return Err(Error::InvalidOption { option: "the host stream", reason });
    }
    Ok(())
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` got this address and length from this resource, only this drop frees them,
        // and every use of the buffer is ordered on its stream.
        unsafe { self.resource.deallocate(self.address, self.len, &self.stream) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes of {:?} memory at {:#x})", self.len, self.kind(), self.address)
    }
}
