//! The readers' and writers' threads.

use std::thread::{self, JoinHandle, Scope, ScopedJoinHandle};

use gpushuffle::memory;
use parking_lot::Mutex;

use crate::{Error, Result};

/// The Parquet crate's frames are large, and there are several for each level of nesting.
fn builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned()).stack_size(8 << 20)
}

fn not_started(error: std::io::Error) -> Error {
    memory::Error::Thread { message: error.to_string() }.into()
}

pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    builder(name).spawn_scoped(scope, work).map_err(not_started)
}

pub(crate) fn spawn_detached<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    builder(name).spawn(work).map_err(not_started)
}

/// Each item's result in order, from up to so many threads, of which the caller is one.
pub(crate) fn map<T: Send, U: Send>(
    items: &mut [T],
    threads: usize,
    work: impl Fn(&mut T) -> U + Sync,
) -> Vec<U> {
    let (mut results, threads) =
        (Vec::from_iter(items.iter().map(|_| None)), threads.min(items.len()));
    let left = Mutex::new(items.iter_mut().zip(&mut results));
    let share = || {
        std::iter::from_fn(|| left.lock().next())
            .for_each(|(item, result)| *result = Some(work(item)))
    };
    thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        (1..threads).for_each(|_| _ = spawn(scope, "gpushuffle-survey", share));
        share();
    });
    results.into_iter().flatten().collect()
}
