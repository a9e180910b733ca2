//! A shared/exclusive lock that lets a thread which is out of memory wait until other threads have
//! released what they hold. It guards no data, so the exclusive wait may safely time out.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// How long an exclusive lock waits for shared holders before it goes ahead beside them. A holder
/// may itself be waiting for the thread that wants the lock, so an unbounded wait could deadlock.
pub(crate) const MAX_EXCLUSIVE_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct AdvisoryLock {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The thread that took each live guard.
    holders: Vec<ThreadId>,
    /// Whether a thread holds the lock exclusively, or is waiting for the holders to release it.
    is_exclusive: bool,
}

/// Releases the lock when dropped.
pub(crate) struct AdvisoryGuard {
    lock: Arc<AdvisoryLock>,
    thread: ThreadId,
    is_exclusive: bool,
}

impl AdvisoryLock {
    /// Waits for any exclusive holder, unless this thread already holds the lock.
    pub(crate) fn lock_shared(self: &Arc<Self>) -> AdvisoryGuard {
        let (thread, mut state) = (thread::current().id(), self.state.lock());
        self.changed
            .wait_while(&mut state, |state| state.is_exclusive && !state.holders.contains(&thread));
        state.holders.push(thread);
        AdvisoryGuard { lock: self.clone(), thread, is_exclusive: false }
    }

    /// Blocks new holders, and waits up to [`MAX_EXCLUSIVE_WAIT`] for the present ones. Returns
    /// `None` if this thread already holds the lock, since it would wait for itself.
    pub(crate) fn lock_exclusive(self: &Arc<Self>) -> Option<AdvisoryGuard> {
        let (thread, mut state) = (thread::current().id(), self.state.lock());
        if state.holders.contains(&thread) {
            return None;
        }
        self.changed.wait_while(&mut state, |state| state.is_exclusive);
        state.is_exclusive = true;
        self.changed.wait_while_for(&mut state, |s| !s.holders.is_empty(), MAX_EXCLUSIVE_WAIT);
        state.holders.push(thread);
        Some(AdvisoryGuard { lock: self.clone(), thread, is_exclusive: true })
    }
}

impl Drop for AdvisoryGuard {
    fn drop(&mut self) {
        let State { holders, is_exclusive } = &mut *self.lock.state.lock();
        holders.iter().position(|&thread| thread == self.thread).map(|at| holders.swap_remove(at));
        *is_exclusive &= !self.is_exclusive;
        self.lock.changed.notify_all();
    }
}
