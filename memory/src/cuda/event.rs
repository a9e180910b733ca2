//! CUDA events, which are kept for reuse.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUevent_flags};
use parking_lot::Mutex;

use super::driver::NOT_READY;
use super::{Gpu, Handle, call_on};
use crate::stream::AsyncEvent;
use crate::{Error, Result};

const MAX_SPARE_EVENTS: usize = 256;

/// What a thread does while it waits for an event.
#[derive(Clone, Copy, Debug)]
pub(super) enum WaitMode {
    Spin,
    Sleep,
}

/// A GPU's unused events, by [`WaitMode`]. They are reused because creating or destroying an event
/// takes a lock in the driver that copies and launches need too.
#[derive(Default)]
pub(super) struct SpareEvents([Mutex<Vec<Handle<CUevent>>>; 2]);

/// A panic cannot leave a list half changed, and public types that hold a GPU are unwind safe.
impl std::panic::RefUnwindSafe for SpareEvents {}

impl SpareEvents {
    pub(super) fn destroy(&self, gpu: &Gpu) {
        for handle in self.0.iter().flat_map(|spares| std::mem::take(&mut *spares.lock())) {
            // SAFETY: a spare event is live and has no other owner, and it has just left the list.
            _ = unsafe { call_on!(gpu, cuEventDestroy_v2(handle.0)) };
        }
    }
}

#[derive(Debug)]
pub(crate) struct CudaEvent {
    gpu: Arc<Gpu>,
    handle: Handle<CUevent>,
    wait_mode: WaitMode,
}

impl CudaEvent {
    /// Reuses a spare event if there is one, so record it before use: it may still mark earlier
    /// work.
    pub(super) fn new(gpu: &Arc<Gpu>, wait_mode: WaitMode) -> Result<Self> {
        let spare = gpu.spare_events.0[wait_mode as usize].lock().pop();
        let mut handle = spare.unwrap_or(Handle(ptr::null_mut()));
        if spare.is_none() {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32
                | match wait_mode {
                    WaitMode::Spin => CUevent_flags::CU_EVENT_DEFAULT,
                    WaitMode::Sleep => CUevent_flags::CU_EVENT_BLOCKING_SYNC,
                } as u32;
            // SAFETY: the driver writes only to `handle`, a local of the right type.
            unsafe { call_on!(gpu, cuEventCreate(&mut handle.0, flags))? };
        }
        Ok(CudaEvent { gpu: gpu.clone(), handle, wait_mode })
    }

    pub(crate) fn handle(&self) -> CUevent {
        self.handle.0
    }
}

impl AsyncEvent for CudaEvent {
    fn is_complete(&self) -> Result<bool> {
        // SAFETY: `self` owns the event, which stays live until `drop`.
        match unsafe { call_on!(self.gpu, cuEventQuery(self.handle.0)) } {
            Err(Error::Cuda { code: NOT_READY, .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` owns the event, which stays live until `drop`.
        unsafe { call_on!(self.gpu, cuEventSynchronize(self.handle.0)) }
    }

    fn as_cuda(&self) -> Option<&CudaEvent> {
        Some(self)
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // A stream that already waits for it is not affected when it is recorded again.
        let mut spares = self.gpu.spare_events.0[self.wait_mode as usize].lock();
        if spares.len() < MAX_SPARE_EVENTS {
            return spares.push(self.handle);
        }
        drop(spares);
        // SAFETY: `self` owns the event, and never uses it again. The driver keeps it until pending
        // waits are over.
        _ = unsafe { call_on!(self.gpu, cuEventDestroy_v2(self.handle.0)) };
    }
}
