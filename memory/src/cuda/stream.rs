//! CUDA streams.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUstream, CUstream_flags};

use super::event::{CudaEvent, Waiting};
use super::{Gpu, call_on};
use crate::stream::{Marker, Queue};
use crate::{Error, Event, Result};

/// `CU_STREAM_PER_THREAD`, which names a different stream on each thread.
const PER_THREAD_HANDLE: usize = 2;

#[derive(Debug)]
pub(crate) struct CudaStream {
    gpu: Arc<Gpu>,
    handle: CUstream,
    id: u64,
    borrowed: bool,
}

// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for CudaStream {}
// SAFETY: as above.
unsafe impl Sync for CudaStream {}

impl CudaStream {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local.
        unsafe { call_on!(gpu, cuStreamCreate(&mut handle, flags))? };
        CudaStream { gpu: gpu.clone(), handle, id: 0, borrowed: false }.identified()
    }

    /// # Safety
    /// As for [`crate::Stream::copy_from_peer`].
    pub(crate) unsafe fn copy_from_peer(
        &self,
        to: usize,
        (peer, from): (&Gpu, usize),
        bytes: usize,
    ) -> Result<()> {
        let (own, handle) = (self.gpu.context, self.handle);
        // SAFETY: both contexts are retained, and the caller vouches for the ranges.
        unsafe { call_on!(self.gpu, cuMemcpyPeerAsync(to, own, from, peer.context, bytes, handle)) }
    }

    /// # Safety
    /// As for [`crate::Device::borrow_stream`].
    pub(crate) unsafe fn borrow(gpu: &Arc<Gpu>, handle: CUstream) -> Result<Self> {
        let refuse = |reason| Err(Error::InvalidOption { option: "the stream", reason });
        if handle as usize == PER_THREAD_HANDLE {
            return refuse("the per-thread default stream cannot be shared between threads");
        }
        let mut context = ptr::null_mut();
        // SAFETY: the caller promises a live stream.
        unsafe { call_on!(gpu, cuStreamGetCtx(handle, &mut context))? };
        if context != gpu.context {
            return refuse("it does not belong to this GPU's primary context");
        }
        CudaStream { gpu: gpu.clone(), handle, id: 0, borrowed: true }.identified()
    }

    /// The driver reuses handles but never ids, so the pool goes by the id.
    fn identified(mut self) -> Result<Self> {
        // SAFETY: the stream is live, and the pointer is to a field.
        unsafe { call_on!(self.gpu, cuStreamGetId(self.handle, &mut self.id))? };
        Ok(self)
    }

    pub(crate) fn handle(&self) -> CUstream {
        self.handle
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub(crate) fn ordinal(&self) -> usize {
        self.gpu.info.ordinal
    }

    pub(crate) fn record_into(&self, event: &CudaEvent) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_on!(self.gpu, cuEventRecord(event.handle(), self.handle)) }
    }

    pub(crate) fn sleep_until_done(&self) -> Result<()> {
        let event = CudaEvent::new(&self.gpu, Waiting::Sleeps)?;
        self.record_into(&event)?;
        event.synchronize()
    }

    /// # Safety
    /// The event must live until this returns.
    pub(crate) unsafe fn wait_for_handle(&self, event: CUevent) -> Result<()> {
        // SAFETY: both handles are live, and the event may be destroyed while the wait is pending.
        unsafe { call_on!(self.gpu, cuStreamWaitEvent(self.handle, event, 0)) }
    }
}

impl Queue for CudaStream {
    fn id(&self) -> u64 {
        self.id
    }

    fn is_borrowed(&self) -> bool {
        self.borrowed
    }

    fn record(&self) -> Result<Event> {
        let event = CudaEvent::new(&self.gpu, Waiting::Spins)?;
        self.record_into(&event)?;
        Ok(Event::from_marker(Arc::new(event)))
    }

    fn wait(&self, event: &Event) -> Result<()> {
        let Some(event) = event.as_cuda() else { return event.synchronize() };
        // SAFETY: the event is borrowed.
        unsafe { self.wait_for_handle(event.handle()) }
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call_on!(self.gpu, cuStreamSynchronize(self.handle)) }
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { call_on!(self.gpu, cuMemcpyAsync(to, from, bytes, self.handle)) }
    }

    unsafe fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { call_on!(self.gpu, cuMemsetD8Async(to, value, bytes, self.handle)) }
    }

    fn as_cuda(&self) -> Option<&CudaStream> {
        Some(self)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if !self.borrowed {
            // SAFETY: we made the stream. The driver lets its pending work finish.
            _ = unsafe { call_on!(self.gpu, cuStreamDestroy_v2(self.handle)) };
        }
    }
}
