//! Lets a thread that is out of room wait for the threads that are reading spillable buffers.
//!
//! What is being read cannot be spilled, and one partition's parts are in every buffer.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A reader that stays longer is waiting for something itself, perhaps for this very allocation.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Readers {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    readers: Vec<ThreadId>,
    pauses: usize,
}

/// A read under way.
pub(super) struct Reading(Arc<Readers>, ThreadId);

/// While this lives, no thread begins to read.
pub(super) struct Pause<'a>(&'a Readers);

impl Readers {
    pub(super) fn begin(self: &Arc<Self>) -> Reading {
        let (own, mut state) = (thread::current().id(), self.state.lock());
        self.changed
            .wait_while(&mut state, |state| state.pauses > 0 && !state.readers.contains(&own));
        state.readers.push(own);
        Reading(self.clone(), own)
    }

    /// Waits for the reads under way to end. A thread that is reading cannot.
    pub(super) fn pause(&self) -> Option<Pause<'_>> {
        let mut state = self.state.lock();
        if state.readers.contains(&thread::current().id()) {
            return None;
        }
        state.pauses += 1;
        self.changed.wait_while_for(&mut state, |state| !state.readers.is_empty(), PATIENCE);
        Some(Pause(self))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let readers = &mut self.0.state.lock().readers;
        readers.iter().position(|&reader| reader == self.1).map(|index| readers.swap_remove(index));
        self.0.changed.notify_all();
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.state.lock().pauses -= 1;
        self.0.changed.notify_all();
    }
}
