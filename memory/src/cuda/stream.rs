//! CUDA streams, either created here or borrowed from the caller.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUstream, CUstream_flags};

use super::event::{CudaEvent, WaitMode};
use super::{Gpu, Handle, call_on};
use crate::stream::{AsyncEvent, AsyncStream};
use crate::{Error, Event, Result};

/// `CU_STREAM_PER_THREAD`, which names a different stream on each thread.
const PER_THREAD_HANDLE: usize = 2;

/// The handle is live whenever a method runs: an owned stream is destroyed only on drop, and
/// [`CudaStream::borrow`] requires it of a borrowed one.
#[derive(Debug)]
pub(crate) struct CudaStream {
    gpu: Arc<Gpu>,
    handle: Handle<CUstream>,
    id: u64,
    borrowed: bool,
}

impl CudaStream {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes only to `handle`, a local of the right type.
        unsafe { call_on!(gpu, cuStreamCreate(&mut handle, flags))? };
        CudaStream::wrap(gpu, handle, false)
    }

    /// # Safety
    /// The ranges must not overlap, and until the copy is done must stay allocated and free of
    /// conflicting access from outside this stream's order.
    pub(crate) unsafe fn copy_from_peer(
        &self,
        to: usize,
        (peer, from): (&Gpu, usize),
        bytes: usize,
    ) -> Result<()> {
        let (own, peer, handle) = (self.gpu.context.0, peer.context.0, self.handle.0);
        // SAFETY: each `Gpu` retains its context, and the caller keeps the ranges allocated and
        // free of races until the copy is done.
        unsafe { call_on!(self.gpu, cuMemcpyPeerAsync(to, own, from, peer, bytes, handle)) }
    }

    /// # Safety
    /// `handle` must be null or a stream that is live now and whenever the result is used.
    pub(crate) unsafe fn borrow(gpu: &Arc<Gpu>, handle: CUstream) -> Result<Self> {
        let refuse = |reason| Err(Error::InvalidOption { option: "the stream", reason });
        if handle as usize == PER_THREAD_HANDLE {
            return refuse("the per-thread default stream cannot be shared between threads");
        }
        let mut context = ptr::null_mut();
        // SAFETY: the caller passes a live stream, and the driver writes only to the local
        // `context`.
        unsafe { call_on!(gpu, cuStreamGetCtx(handle, &mut context))? };
        if context != gpu.context.0 {
            return refuse("it does not belong to this GPU's primary context");
        }
        CudaStream::wrap(gpu, handle, true)
    }

    /// Wraps a live stream and reads its id. Pools identify streams by id, because the driver
    /// reuses handles but never ids.
    fn wrap(gpu: &Arc<Gpu>, handle: CUstream, borrowed: bool) -> Result<Self> {
        let mut stream = CudaStream { gpu: gpu.clone(), handle: Handle(handle), id: 0, borrowed };
        // SAFETY: `new` and `borrow` both pass a live stream, and the driver writes only to `id`.
        unsafe { call_on!(gpu, cuStreamGetId(handle, &mut stream.id))? };
        Ok(stream)
    }

    pub(crate) fn handle(&self) -> CUstream {
        self.handle.0
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub(crate) fn ordinal(&self) -> usize {
        self.gpu.info.ordinal
    }

    pub(crate) fn record_into(&self, event: &CudaEvent) -> Result<()> {
        // SAFETY: the borrows of `self` and `event` keep both handles live.
        unsafe { call_on!(self.gpu, cuEventRecord(event.handle(), self.handle.0)) }
    }

    pub(crate) fn sleep_until_done(&self) -> Result<()> {
        let event = CudaEvent::new(&self.gpu, WaitMode::Sleep)?;
        self.record_into(&event)?;
        event.synchronize()
    }

    /// # Safety
    /// The event must live until this returns.
    pub(crate) unsafe fn wait_for_handle(&self, event: CUevent) -> Result<()> {
        // SAFETY: `self` keeps the stream live, and the caller keeps the event live for the call.
        // CUDA allows destroying it while the wait is pending.
        unsafe { call_on!(self.gpu, cuStreamWaitEvent(self.handle.0, event, 0)) }
    }
}

impl AsyncStream for CudaStream {
    fn id(&self) -> u64 {
        self.id
    }

    fn is_borrowed(&self) -> bool {
        self.borrowed
    }

    fn record(&self) -> Result<Event> {
        let event = CudaEvent::new(&self.gpu, WaitMode::Spin)?;
        self.record_into(&event)?;
        Ok(Event::from_async(Arc::new(event)))
    }

    fn wait(&self, event: &Event) -> Result<()> {
        let Some(event) = event.as_cuda() else { return event.synchronize() };
        // SAFETY: the borrow of `event` keeps its handle live for the call.
        unsafe { self.wait_for_handle(event.handle()) }
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the call needs only a live stream, which `self` holds.
        unsafe { call_on!(self.gpu, cuStreamSynchronize(self.handle.0)) }
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller keeps the ranges separate, allocated and free of races until it is
        // done.
        unsafe { call_on!(self.gpu, cuMemcpyAsync(to, from, bytes, self.handle.0)) }
    }

    unsafe fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller keeps the range allocated and free of races until the fill is done.
        unsafe { call_on!(self.gpu, cuMemsetD8Async(to, value, bytes, self.handle.0)) }
    }

    fn as_cuda(&self) -> Option<&CudaStream> {
        Some(self)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if !self.borrowed {
            // SAFETY: `self` owns the stream, and never uses it again. The driver lets its pending
            // work finish.
            _ = unsafe { call_on!(self.gpu, cuStreamDestroy_v2(self.handle.0)) };
        }
    }
}
