//! Ordered queues of device work, and points in them.

use std::fmt::Debug;
use std::sync::Arc;

use crate::cuda::{CudaEvent, CudaStream};
use crate::{Error, Result};

/// Tells streams apart for as long as the process lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StreamId {
    Host,
    Queue(u64),
}

/// A stream whose work completes after the call that enqueues it.
pub(crate) trait Queue: Debug + Send + Sync {
    fn id(&self) -> u64;
    /// Whether someone else may destroy the queue once its buffers are freed.
    fn is_borrowed(&self) -> bool;
    fn record(&self) -> Result<Event>;
    fn wait(&self, event: &Event) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
    /// # Safety
    /// As for [`Stream::copy`].
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()>;
    /// # Safety
    /// As for [`Stream::fill`].
    unsafe fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()>;
    fn as_cuda(&self) -> Option<&CudaStream>;
}

/// A point in a [`Queue`].
pub(crate) trait Marker: Debug + Send + Sync {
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
pub struct Stream(Option<Arc<dyn Queue>>);

impl Stream {
    /// The stream of the calling code: memory allocated on it can be touched at once.
    pub const fn host() -> Self {
        Stream(None)
    }

    pub(crate) fn from_queue(queue: Arc<dyn Queue>) -> Self {
        Stream(Some(queue))
    }

    pub(crate) fn id(&self) -> StreamId {
        self.0.as_ref().map_or(StreamId::Host, |queue| StreamId::Queue(queue.id()))
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.0.as_ref().is_some_and(|queue| queue.is_borrowed())
    }

    pub(crate) fn as_cuda(&self) -> Option<&CudaStream> {
        self.0.as_ref()?.as_cuda()
    }

    /// Whether this stream's GPU can copy the bytes by itself.
    pub(crate) fn is_pinned(&self, bytes: &[u8]) -> bool {
        self.as_cuda().is_some_and(|stream| stream.gpu().is_pinned(bytes))
    }

    /// The `CUstream`, unless this is the host.
    pub fn cuda_handle(&self) -> Option<*mut std::ffi::c_void> {
        self.as_cuda().map(|stream| stream.handle().cast())
    }

    /// An event that completes when all the work enqueued so far has.
    pub fn record(&self) -> Result<Event> {
        self.0.as_ref().map_or(Ok(Event::complete()), |queue| queue.record())
    }

    /// As [`Stream::record`], in place of an event of this device that nobody else waits for.
    pub(crate) fn record_again(&self, event: &mut Event) -> Result<()> {
        match self.as_cuda().zip(event.as_cuda()) {
            Some((stream, event)) => stream.record_into(event),
            None => self.record().map(|new| *event = new),
        }
    }

    /// Makes later work wait for `event`. Only the host stream blocks the caller.
    pub fn wait(&self, event: &Event) -> Result<()> {
        match (&self.0, &event.0) {
            (Some(queue), Some(_)) => queue.wait(event),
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
        // SAFETY: the caller's promise.
        unsafe { stream.wait_for_handle(event.cast()) }
    }

    /// Makes later work wait for all that `other` holds now.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        if self == other { Ok(()) } else { self.wait(&other.record()?) }
    }

    /// Blocks until all the work enqueued so far is done.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |queue| queue.synchronize())
    }

    /// Enqueues a copy between any two kinds of memory that this stream's device can reach.
    ///
    /// # Safety
    /// The ranges must not overlap, and must stay allocated until the copy is done. Until then
    /// nothing outside this stream's order may write either, or read the destination.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        match &self.0 {
            _ if bytes == 0 => {}
            // SAFETY: the caller's promise is the one that the queue asks for.
            Some(queue) => unsafe { queue.copy(to, from, bytes)? },
            // SAFETY: the caller promises two valid, separate ranges.
            None => unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes) },
        }
        Ok(())
    }

    /// Enqueues a copy from the device memory of `peer` to that of this stream's device. Unlike
    /// [`Stream::copy`], it needs no access between two GPUs or their pools.
    ///
    /// # Safety
    /// As for [`Stream::copy`].
    pub unsafe fn copy_from_peer(
        &self,
        to: usize,
        (peer, from): (&crate::Device, usize),
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the one that both ask for.
        unsafe {
            match self.as_cuda().filter(|_| bytes > 0) {
                Some(own) => own.copy_from_peer(to, (peer.gpu("a peer copy")?, from), bytes),
                None => self.copy(to, from, bytes),
            }
        }
    }

    /// Enqueues setting `bytes` bytes to `value`.
    ///
    /// # Safety
    /// As for the destination of [`Stream::copy`].
    pub unsafe fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()> {
        match &self.0 {
            _ if bytes == 0 => {}
            // SAFETY: the caller's promise is the one that the queue asks for.
            Some(queue) => unsafe { queue.fill(to, value, bytes)? },
            // SAFETY: the caller promises a valid range.
            None => unsafe { (to as *mut u8).write_bytes(value, bytes) },
        }
        Ok(())
    }
}

/// Whether the stream's work runs on this device.
pub fn is_stream_of(stream: &Stream, device: &crate::Device) -> bool {
    stream.as_cuda().map(CudaStream::ordinal) == device.gpu_info().map(|gpu| gpu.ordinal)
}

/// As [`Stream::synchronize`], but leaves the core to other threads, and so wakes a little later.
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
pub struct Event(Option<Arc<dyn Marker>>);

impl Event {
    /// An event with nothing to wait for.
    pub const fn complete() -> Self {
        Event(None)
    }

    pub(crate) fn from_marker(marker: Arc<dyn Marker>) -> Self {
        Event(Some(marker))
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
        self.0.as_ref().map_or(Ok(true), |marker| marker.is_complete())
    }

    /// Blocks until the work before the event is done.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |marker| marker.synchronize())
    }
}
