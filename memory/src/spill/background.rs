//! The thread that spills ahead of need, so that copies overlap the work that fills a tier.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TryRecvError, sync_channel};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::context::ContextInner;

/// The thread starts when a tier first passes its high-water mark, and ends with the context.
#[derive(Default)]
pub(crate) struct BackgroundSpiller(Mutex<Option<(SyncSender<()>, JoinHandle<()>)>>);

impl BackgroundSpiller {
    pub(super) fn wake(&self, inner: &Arc<ContextInner>) {
        let mut running = self.0.lock();
        if running.is_none() {
            let (wake, woken) = sync_channel(1);
            let inner = inner.clone();
            let run = move || {
                while woken.recv().is_ok() {
                    while woken.try_recv() != Err(TryRecvError::Disconnected)
                        && inner.spill_if_over_high_water()
                    {}
                }
            };
            // If the thread cannot start, an allocation that runs out of memory still spills.
            let thread = std::thread::Builder::new().name("gpushuffle-spill".into()).spawn(run);
            *running = thread.ok().map(|thread| (wake, thread));
        }
        if let Some((wake, _)) = &*running {
            _ = wake.try_send(());
        }
    }
}

impl Drop for BackgroundSpiller {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.0.get_mut().take() {
            drop(wake);
            _ = thread.join();
        }
    }
}
