//! CUDA events, which are kept for reuse.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUevent_flags};
use parking_lot::Mutex;

use super::driver::NOT_READY;
use super::{Gpu, call_on};
use crate::stream::Marker;
use crate::{Error, Result};

const MAX_SPARE_EVENTS: usize = 256;

/// What a thread does while it waits for an event.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiting {
    Spins,
    Sleeps,
}

/// A GPU's unused events, for each way of waiting. Making or destroying one takes a lock in the
/// driver that copies and launches need too.
#[derive(Default)]
pub(super) struct SpareEvents([Mutex<Vec<CUevent>>; 2]);

impl SpareEvents {
    pub(super) fn destroy(&self, gpu: &Gpu) {
        for handle in self.0.iter().flat_map(|own| std::mem::take(&mut *own.lock())) {
            // SAFETY: only this list had the event.
            _ = unsafe { call_on!(gpu, cuEventDestroy_v2(handle)) };
        }
    }
}

#[derive(Debug)]
pub(crate) struct CudaEvent {
    gpu: Arc<Gpu>,
    handle: CUevent,
    waiting: Waiting,
}

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for CudaEvent {}
// SAFETY: as above.
unsafe impl Sync for CudaEvent {}

impl CudaEvent {
    /// It may stand for earlier work until it is recorded.
    pub(super) fn new(gpu: &Arc<Gpu>, waiting: Waiting) -> Result<Self> {
        let spare = gpu.spare_events.0[waiting as usize].lock().pop();
        let mut handle = spare.unwrap_or(ptr::null_mut());
        if spare.is_none() {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32
                | match waiting {
                    Waiting::Spins => CUevent_flags::CU_EVENT_DEFAULT,
                    Waiting::Sleeps => CUevent_flags::CU_EVENT_BLOCKING_SYNC,
                } as u32;
            // SAFETY: the pointer is to a local.
            unsafe { call_on!(gpu, cuEventCreate(&mut handle, flags))? };
        }
        Ok(CudaEvent { gpu: gpu.clone(), handle, waiting })
    }

    pub(crate) fn handle(&self) -> CUevent {
        self.handle
    }
}

impl Marker for CudaEvent {
    fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match unsafe { call_on!(self.gpu, cuEventQuery(self.handle)) } {
            Err(Error::Cuda { code: NOT_READY, .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call_on!(self.gpu, cuEventSynchronize(self.handle)) }
    }

    fn as_cuda(&self) -> Option<&CudaEvent> {
        Some(self)
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // A stream that already waits for it is not affected when it is recorded again.
        let mut spares = self.gpu.spare_events.0[self.waiting as usize].lock();
        if spares.len() < MAX_SPARE_EVENTS {
            return spares.push(self.handle);
        }
        drop(spares);
        // SAFETY: we made the event. The driver keeps it until pending waits are over.
        _ = unsafe { call_on!(self.gpu, cuEventDestroy_v2(self.handle)) };
    }
}
