//! Hands tasks to producer threads in order, and delivers their items to one consumer in the order
//! of the tasks. Each task has its own bounded queue.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

pub(super) struct TaskQueues<I, T> {
    state: Mutex<State<I, T>>,
    changed: Condvar,
    /// How many tasks may be started and not yet fully consumed.
    max_tasks: usize,
    /// A producer blocks while its task's queue holds more than this.
    max_bytes: usize,
}

struct State<I, T> {
    /// The tasks that are not yet started, or `None` once all have been.
    tasks: Option<I>,
    /// The queues of the tasks that are started and not yet consumed, oldest first.
    active: VecDeque<Queue<T>>,
    /// How many tasks have been fully consumed, which is the number of the first active one.
    consumed: usize,
    is_closed: bool,
}

struct Queue<T> {
    items: VecDeque<(T, usize)>,
    /// The size of `items`, and of the item that is being consumed.
    bytes: usize,
    is_done: bool,
}

/// The sending end of one task's queue. Dropping it marks the task as done.
pub(super) struct TaskSender<'a, I, T> {
    queues: &'a TaskQueues<I, T>,
    number: usize,
}

impl<I: Iterator, T> TaskQueues<I, T> {
    pub(super) fn new(tasks: I, max_tasks: usize, max_bytes: usize) -> Self {
        let state = Mutex::new(State {
            tasks: Some(tasks),
            active: VecDeque::new(),
            consumed: 0,
            is_closed: false,
        });
        TaskQueues { state, changed: Condvar::new(), max_tasks, max_bytes }
    }

    /// Starts the next task. Returns `None` once there are no more, or the queues are closed.
    pub(super) fn next_task(&self) -> Option<(I::Item, TaskSender<'_, I, T>)> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            !state.is_closed && state.active.len() >= self.max_tasks
        });
        let is_open = !state.is_closed;
        let Some(task) = state.tasks.as_mut().filter(|_| is_open).and_then(Iterator::next) else {
            state.tasks = None;
            self.changed.notify_all();
            return None;
        };
        state.active.push_back(Queue { items: VecDeque::new(), bytes: 0, is_done: false });
        Some((task, TaskSender { queues: self, number: state.consumed + state.active.len() - 1 }))
    }

    /// Calls `consume` with every item in order, and stops at its first error.
    pub(super) fn consume<E>(&self, mut consume: impl FnMut(T) -> Result<(), E>) -> Result<(), E> {
        let mut state = self.state.lock();
        loop {
            let has_more_tasks = state.tasks.is_some();
            match state.active.front_mut().map(|queue| (queue.items.pop_front(), queue.is_done)) {
                Some((Some((item, bytes)), _)) => {
                    parking_lot::MutexGuard::unlocked(&mut state, || consume(item))?;
                    state.active[0].bytes -= bytes;
                }
                Some((None, true)) => {
                    (_, state.consumed) = (state.active.pop_front(), state.consumed + 1)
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

    /// Wakes the producers, and makes them stop.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }
}

impl<I, T> TaskSender<'_, I, T> {
    /// Queues an item that holds `bytes` of unspillable memory, and blocks while the queue is over
    /// its limit. Returns false once the queues are closed.
    pub(super) fn push(&self, item: T, bytes: usize) -> bool {
        let (queues, mut state) = (self.queues, self.queues.state.lock());
        let index = self.number - state.consumed;
        state.active[index].items.push_back((item, bytes));
        state.active[index].bytes += bytes;
        queues.changed.notify_all();
        queues.changed.wait_while(&mut state, |state| {
            !state.is_closed && state.active[self.number - state.consumed].bytes > queues.max_bytes
        });
        !state.is_closed
    }
}

impl<I, T> Drop for TaskSender<'_, I, T> {
    fn drop(&mut self) {
        let state = &mut *self.queues.state.lock();
        state.active[self.number - state.consumed].is_done = true;
        self.queues.changed.notify_all();
    }
}
