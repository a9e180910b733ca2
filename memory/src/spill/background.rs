//! The thread that spills ahead of need, so that copies overlap the work that fills a tier.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TryRecvError, sync_channel};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::context::Core;

/// Starts when a tier first gets crowded, and ends with the context.
#[derive(Default)]
pub(crate) struct BackgroundSpiller(Mutex<Option<(SyncSender<()>, JoinHandle<()>)>>);

impl BackgroundSpiller {
    pub(super) fn wake(&self, core: &Arc<Core>) {
        let mut running = self.0.lock();
        if running.is_none() {
            let (wake, woken) = sync_channel(1);
            let core = core.clone();
            let run = move || {
                while woken.recv().is_ok() {
                    while woken.try_recv() != Err(TryRecvError::Disconnected)
                        && core.relieve_pressure()
                    {}
                }
            };
            // Without the thread, whoever runs out of room spills for itself.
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
