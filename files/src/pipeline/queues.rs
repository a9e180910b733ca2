//! Hands tasks to threads in order, and what they make to one consumer in the same order.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

pub(super) struct Queues<I, T> {
    state: Mutex<State<I, T>>,
    changed: Condvar,
    /// How many tasks may be begun and not yet consumed.
    most_tasks: usize,
    /// A thread waits while its task's items hold more than this.
    most_bytes: usize,
}

struct State<I, T> {
    /// None once all have been handed out.
    tasks: Option<I>,
    /// Those that have been begun, oldest first, and how many were before them.
    begun: VecDeque<Queue<T>>,
    consumed: usize,
    is_closed: bool,
}

struct Queue<T> {
    items: VecDeque<(T, usize)>,
    /// Of those items, and of the one that is being consumed.
    bytes: usize,
    is_done: bool,
}

/// Where a thread puts what it makes of one task. Dropping it ends the task.
pub(super) struct Outbox<'a, I, T> {
    queues: &'a Queues<I, T>,
    number: usize,
}

impl<I: Iterator, T> Queues<I, T> {
    pub(super) fn new(tasks: I, most_tasks: usize, most_bytes: usize) -> Self {
        let state = Mutex::new(State {
            tasks: Some(tasks),
            begun: VecDeque::new(),
            consumed: 0,
            is_closed: false,
        });
        Queues { state, changed: Condvar::new(), most_tasks, most_bytes }
    }

    /// `None` once there are no more, or the consumer has stopped.
    pub(super) fn next_task(&self) -> Option<(I::Item, Outbox<'_, I, T>)> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            !state.is_closed && state.begun.len() >= self.most_tasks
        });
        let is_open = !state.is_closed;
        let Some(task) = state.tasks.as_mut().filter(|_| is_open).and_then(Iterator::next) else {
            state.tasks = None;
            self.changed.notify_all();
            return None;
        };
        state.begun.push_back(Queue { items: VecDeque::new(), bytes: 0, is_done: false });
        Some((task, Outbox { queues: self, number: state.consumed + state.begun.len() - 1 }))
    }

    /// Gives `consume` every item in order, until it fails.
    pub(super) fn consume<E>(&self, mut consume: impl FnMut(T) -> Result<(), E>) -> Result<(), E> {
        let mut state = self.state.lock();
        loop {
            let has_more_tasks = state.tasks.is_some();
            match state.begun.front_mut().map(|queue| (queue.items.pop_front(), queue.is_done)) {
                Some((Some((item, bytes)), _)) => {
                    parking_lot::MutexGuard::unlocked(&mut state, || consume(item))?;
                    state.begun[0].bytes -= bytes;
                }
                Some((None, true)) => {
                    (_, state.consumed) = (state.begun.pop_front(), state.consumed + 1)
                }
                None if !has_more_tasks => return Ok(()),
                _ => {
                    self.changed.wait(&mut state);
                    continue;
                }
            }
            self.changed.notify_all();
        }
    }

    /// Stops the threads.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }
}

impl<I, T> Outbox<'_, I, T> {
    /// `bytes` are those that the item keeps from being spilled. Returns false once nobody is listening.
    pub(super) fn push(&self, item: T, bytes: usize) -> bool {
        let (queues, mut state) = (self.queues, self.queues.state.lock());
        let place = self.number - state.consumed;
        state.begun[place].items.push_back((item, bytes));
        state.begun[place].bytes += bytes;
        queues.changed.notify_all();
        queues.changed.wait_while(&mut state, |state| {
            !state.is_closed && state.begun[self.number - state.consumed].bytes > queues.most_bytes
        });
        !state.is_closed
    }
}

impl<I, T> Drop for Outbox<'_, I, T> {
    fn drop(&mut self) {
        let state = &mut *self.queues.state.lock();
        state.begun[self.number - state.consumed].is_done = true;
        self.queues.changed.notify_all();
    }
}
