//! Starts the crate's threads, with stacks large enough for deeply nested Parquet columns.

use std::thread::{self, JoinHandle, Scope, ScopedJoinHandle};

use gpushuffle::memory;
use parking_lot::Mutex;

use crate::{Error, Result};

/// The `parquet` crate recurses, with several large stack frames for each level of nesting.
fn builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned()).stack_size(8 << 20)
}

fn spawn_error(error: std::io::Error) -> Error {
    memory::Error::Thread { message: error.to_string() }.into()
}

pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    builder(name).spawn_scoped(scope, work).map_err(spawn_error)
}

pub(crate) fn spawn_detached<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    builder(name).spawn(work).map_err(spawn_error)
}

/// Applies `work` to each item on up to `threads` threads, counting the caller's, and returns the
/// results in order.
pub(crate) fn map<T: Send, U: Send>(
    items: &mut [T],
    threads: usize,
    work: impl Fn(&mut T) -> U + Sync,
) -> Vec<U> {
    let (mut results, threads) =
        (Vec::from_iter(items.iter().map(|_| None)), threads.min(items.len()));
    let pending = Mutex::new(items.iter_mut().zip(&mut results));
    let drain = || {
        std::iter::from_fn(|| pending.lock().next())
            .for_each(|(item, result)| *result = Some(work(item)))
    };
    thread::scope(|scope| {
        // If a thread cannot be started, the others take its items.
        (1..threads).for_each(|_| _ = spawn(scope, "gpushuffle-inspect", drain));
        drain();
    });
    results.into_iter().flatten().collect()
}
