//! Streams and events with CUDA's semantics, for both the GPU and the CPU.

use std::fmt::Debug;
use std::sync::Arc;

use crate::cuda::{CudaEvent, CudaStream};
use crate::{Error, Result};

/// Identifies a stream. An id is never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StreamId {
    Host,
    Async(u64),
}

/// A stream whose work completes after the call that enqueues it: CUDA's, or a simulated one.
pub(crate) trait AsyncStream: Debug + Send + Sync {
    fn id(&self) -> u64;
    /// Whether someone else owns the stream, and may destroy it once its buffers are freed.
    fn is_borrowed(&self) -> bool;
    fn record(&self) -> Result<Event>;
    fn wait(&self, event: &Event) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
    /// # Safety
    /// The ranges must not overlap, and until the copy is done must stay allocated and free of
    /// conflicting access from outside this stream's order.
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()>;
    /// # Safety
    /// Until the fill is done, the range must stay allocated, and nothing outside this stream's
    /// order may access it.
    unsafe fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()>;
    fn as_cuda(&self) -> Option<&CudaStream>;
}

/// An event recorded on an [`AsyncStream`].
pub(crate) trait AsyncEvent: Debug + Send + Sync {
    fn is_complete(&self) -> Result<bool>;
    fn synchronize(&self) -> Result<()>;
    fn as_cuda(&self) -> Option<&CudaEvent>;
}

/// Work that runs in the order it was enqueued. Clones are the same stream.
///
/// On a GPU this is a CUDA stream. The host is a stream too, whose work is done when the call
/// returns, so code written against streams runs on both back ends.
///
/// ```
/// use gpushuffle_memory::Device;
///
/// let device = Device::cpu();
/// let (producer, consumer) = (device.new_stream()?, device.new_stream()?);
/// consumer.wait(&producer.record()?)?;
/// consumer.synchronize()?;
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stream(Option<Arc<dyn AsyncStream>>);

impl Stream {
    /// The synchronous stream of the host. Memory allocated on it can be used at once.
    pub const fn host() -> Self {
        Stream(None)
    }

    pub(crate) fn from_async(stream: Arc<dyn AsyncStream>) -> Self {
        Stream(Some(stream))
    }

    pub(crate) fn id(&self) -> StreamId {
        self.0.as_ref().map_or(StreamId::Host, |stream| StreamId::Async(stream.id()))
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.0.as_ref().is_some_and(|stream| stream.is_borrowed())
    }

    pub(crate) fn as_cuda(&self) -> Option<&CudaStream> {
        self.0.as_ref()?.as_cuda()
    }

    /// Whether `bytes` are in pinned memory, which this stream's GPU can copy without staging.
    pub(crate) fn is_pinned(&self, bytes: &[u8]) -> bool {
        self.as_cuda().is_some_and(|stream| stream.gpu().is_pinned(bytes))
    }

    /// The `CUstream`, unless this is the host.
    pub fn cuda_handle(&self) -> Option<*mut std::ffi::c_void> {
        self.as_cuda().map(|stream| stream.handle().cast())
    }

    /// An event that completes when all the work enqueued so far has.
    pub fn record(&self) -> Result<Event> {
        self.0.as_ref().map_or(Ok(Event::complete()), |stream| stream.record())
    }

    /// As [`Stream::record`], but reuses the CUDA event in `event`, if it has one. That event must
    /// be of this device, and nobody else may be waiting for it.
    pub(crate) fn record_reusing(&self, event: &mut Event) -> Result<()> {
        match self.as_cuda().zip(event.as_cuda()) {
            Some((stream, event)) => stream.record_into(event),
            None => self.record().map(|new| *event = new),
        }
    }

    /// Makes later work wait for `event`. Only the host stream blocks the caller.
    pub fn wait(&self, event: &Event) -> Result<()> {
        match (&self.0, &event.0) {
            (Some(stream), Some(_)) => stream.wait(event),
            _ => event.synchronize(),
        }
    }

    /// As [`Stream::wait`], for a `CUevent` or `cudaEvent_t` that the caller owns. The stream must
    /// be a GPU's.
    ///
    /// # Safety
    /// The event must live until this returns.
    pub unsafe fn wait_for_cuda_event(&self, event: *mut std::ffi::c_void) -> Result<()> {
        let reason = "it needs a GPU's stream";
        let stream =
            self.as_cuda().ok_or(Error::InvalidOption { option: "a CUDA event", reason })?;
        // SAFETY: the event must be live during the call, which `# Safety` above requires.
        unsafe { stream.wait_for_handle(event.cast()) }
    }

    /// Makes later work wait for all the work enqueued on `other` so far.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        if self == other { Ok(()) } else { self.wait(&other.record()?) }
    }

    /// Blocks until all the work enqueued so far is done.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |stream| stream.synchronize())
    }

    /// Enqueues a copy between any two kinds of memory that this stream's device can reach.
    ///
    /// # Safety
    /// The ranges must not overlap, and must stay allocated until the copy is done. Until then
    /// nothing outside this stream's order may write either, or read the destination.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        match &self.0 {
            _ if bytes == 0 => {}
            // SAFETY: the caller keeps the ranges separate, allocated and free of races until the
            // stream has done the copy.
            Some(stream) => unsafe { stream.copy(to, from, bytes)? },
            // SAFETY: the caller gives separate, allocated ranges that this stream's device, the
            // host, can reach, and keeps other threads from racing with the copy.
            None => unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes) },
        }
        Ok(())
    }

    /// Enqueues a copy from the device memory of `peer` to that of this stream's device. Unlike
    /// [`Stream::copy`], it needs no access between two GPUs or their pools.
    ///
    /// # Safety
    /// The ranges must not overlap, and must stay allocated until the copy is done. Until then
    /// nothing outside this stream's order may write either, or read the destination.
    pub unsafe fn copy_from_peer(
        &self,
        to: usize,
        (peer, from): (&crate::Device, usize),
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: both calls need the ranges to be separate, allocated and free of races until the
        // copy is done, which `# Safety` above requires.
        unsafe {
            match self.as_cuda().filter(|_| bytes > 0) {
                Some(stream) => stream.copy_from_peer(to, (peer.gpu("a peer copy")?, from), bytes),
                None => self.copy(to, from, bytes),
            }
        }
    }

    /// Enqueues setting `bytes` bytes to `value`.
    ///
    /// # Safety
    /// The range must be memory that this stream's device can reach, and must stay allocated until
    /// the fill is done. Until then nothing outside this stream's order may read or write it.
    pub unsafe fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()> {
        match &self.0 {
            _ if bytes == 0 => {}
            // SAFETY: the caller keeps the range allocated and free of races until the fill is
            // done.
            Some(stream) => unsafe { stream.fill(to, value, bytes)? },
            // SAFETY: the caller gives an allocated range of host memory that nothing else is
            // using.
            None => unsafe { (to as *mut u8).write_bytes(value, bytes) },
        }
        Ok(())
    }
}

/// Whether the work of `stream` runs on `device`.
pub fn is_stream_of(stream: &Stream, device: &crate::Device) -> bool {
    stream.as_cuda().map(CudaStream::ordinal) == device.gpu_info().map(|gpu| gpu.ordinal)
}

/// Blocks until the work on `stream` is done. Unlike [`Stream::synchronize`] it sleeps and does not
/// spin, which frees the core for other threads but wakes a little later.
pub fn sleep_until_done(stream: &Stream) -> Result<()> {
    stream.as_cuda().map_or_else(|| stream.synchronize(), CudaStream::sleep_until_done)
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stream {}

/// A point in a [`Stream`], which other streams and the host can wait for.
#[derive(Clone, Debug)]
pub struct Event(Option<Arc<dyn AsyncEvent>>);

impl Event {
    /// An event with nothing to wait for.
    pub const fn complete() -> Self {
        Event(None)
    }

    pub(crate) fn from_async(event: Arc<dyn AsyncEvent>) -> Self {
        Event(Some(event))
    }

    pub(crate) fn as_cuda(&self) -> Option<&CudaEvent> {
        self.0.as_ref()?.as_cuda()
    }

    /// The `CUevent`, which lives as long as this does. An event of the host has none.
    pub fn cuda_handle(&self) -> Option<*mut std::ffi::c_void> {
        self.as_cuda().map(|event| event.handle().cast())
    }

    /// Whether the work before the event is done. Never blocks.
    pub fn is_complete(&self) -> Result<bool> {
        self.0.as_ref().map_or(Ok(true), |event| event.is_complete())
    }

    /// Blocks until the work before the event is done.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |event| event.synchronize())
    }
}
