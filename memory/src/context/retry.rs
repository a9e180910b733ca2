//! The one policy for work that runs out of memory while other threads hold scratch.
//!
//! Scratch cannot be spilled, so work that fits by itself can fail beside other work. Such work is
//! tried twice: first beside the other threads, and then alone. Before the second attempt, new work
//! is held back and running work gets up to [`MAX_EXCLUSIVE_WAIT`] (ten seconds) to end. The wait
//! is bounded because the running work may itself be waiting for this thread. The second attempt's
//! outcome is final.
//!
//! [`MAX_EXCLUSIVE_WAIT`]: crate::advisory_lock::MAX_EXCLUSIVE_WAIT

use super::Context;

/// Runs `work`, which holds scratch memory of `context` only while it runs. If it runs out of
/// memory, it is run once more, while other threads' calls on that context wait.
///
/// A call inside another's `work` is tried once, since the outer call retries all of it.
pub fn retry_exclusively<T, E>(
    context: &Context,
    mut work: impl FnMut() -> Result<T, E>,
    is_out_of_memory: impl FnOnce(&E) -> bool,
) -> Result<T, E> {
    let lock = &context.inner.scratch_lock;
    let shared = lock.lock_shared();
    let outcome = work();
    drop(shared);
    if outcome.as_ref().is_err_and(is_out_of_memory)
        && let Some(_exclusive) = lock.lock_exclusive()
    {
        return work();
    }
    outcome
}
