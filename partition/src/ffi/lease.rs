//! Keeps an exported table's memory from being reused while its consumer may still read it.
//!
//! Consumers such as cuDF release an array as soon as they have queued their work on it.

use gpushuffle_memory::{Context, Stream};
use parking_lot::Mutex;

use super::Owner;

/// Shared by all of a table's arrays, since a consumer may release its columns one by one.
pub(super) struct Lease {
    context: Context,
    consumer: Mutex<Option<Stream>>,
    /// The owners of the buffers, which free them in the order of the context's stream.
    owners: Mutex<Vec<Owner>>,
}

impl Lease {
    pub(super) fn new(context: &Context) -> Self {
        Lease { context: context.clone(), consumer: Mutex::default(), owners: Mutex::default() }
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn hold(&self, owners: impl IntoIterator<Item = Owner>) {
        self.owners.lock().extend(owners);
    }

    pub(super) fn set_consumer(&self, stream: &Stream) {
        *self.consumer.lock() = Some(stream.clone());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (context, consumer) = (&self.context, self.consumer.get_mut().take());
        if consumer.is_none_or(|stream| context.stream().wait_for(&stream).is_err()) {
            // A device that fails here has stopped, so it no longer uses the memory either.
            _ = context.device().synchronize();
        }
    }
}
