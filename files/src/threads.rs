//! The readers' and writers' threads.

use std::thread::{self, Scope, ScopedJoinHandle};

use gpushuffle::memory;

use crate::Result;

pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    // The Parquet crate's frames are large, and there are several for each level of nesting.
    let builder = thread::Builder::new().name(name.to_owned()).stack_size(8 << 20);
    let thread = builder.spawn_scoped(scope, work);
    Ok(thread.map_err(|error| memory::Error::Thread { message: error.to_string() })?)
}
