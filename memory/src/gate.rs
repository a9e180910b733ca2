//! Lets a thread that is out of room wait until other threads are done with theirs.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A thread that stays longer may be waiting for the very call that waits for it.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    inside: Vec<ThreadId>,
    is_closed: bool,
}

/// A thread's stay inside.
pub(crate) struct Stay {
    gate: Arc<Gate>,
    thread: ThreadId,
    is_alone: bool,
}

impl Gate {
    pub(crate) fn enter(self: &Arc<Self>) -> Stay {
        let (thread, mut state) = (thread::current().id(), self.state.lock());
        self.changed
            .wait_while(&mut state, |state| state.is_closed && !state.inside.contains(&thread));
        state.inside.push(thread);
        Stay { gate: self.clone(), thread, is_alone: false }
    }

    /// Keeps others out, and waits for those inside to leave. A thread that is inside cannot.
    pub(crate) fn enter_alone(self: &Arc<Self>) -> Option<Stay> {
        let (thread, mut state) = (thread::current().id(), self.state.lock());
        if state.inside.contains(&thread) {
            return None;
        }
        self.changed.wait_while(&mut state, |state| state.is_closed);
        state.is_closed = true;
        self.changed.wait_while_for(&mut state, |state| !state.inside.is_empty(), PATIENCE);
        state.inside.push(thread);
        Some(Stay { gate: self.clone(), thread, is_alone: true })
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        let State { inside, is_closed } = &mut *self.gate.state.lock();
        inside.iter().position(|&thread| thread == self.thread).map(|at| inside.swap_remove(at));
        *is_closed &= !self.is_alone;
        self.gate.changed.notify_all();
    }
}
