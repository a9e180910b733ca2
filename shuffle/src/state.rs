//! What a shuffler's threads share, and how they wait for each other.

use std::time::{Duration, Instant};

use gpushuffle_memory::Reservation;
use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use crate::{Error, Result};

pub(crate) type Locked<'a, Store> = MappedMutexGuard<'a, Store>;

pub(crate) struct SharedState<Store> {
    state: Mutex<State<Store>>,
    changed: Condvar,
}

pub(crate) struct State<Store> {
    /// The rows, or the error that ended the shuffle and freed them.
    store: Result<(Store, Reservation)>,
    pub(crate) is_inserting: bool,
    pub(crate) inserts_under_way: usize,
    /// Inserting has been finished, and the last rows are in the store or on their way.
    pub(crate) has_all_inserts: bool,
}

impl<Store> State<Store> {
    pub(crate) fn store(&mut self) -> Result<&mut Store> {
        self.store.as_mut().map(|(store, _)| store).map_err(|error| error.clone())
    }
}

impl<Store> SharedState<Store> {
    pub(crate) fn new(store: Store, memory: Reservation) -> Self {
        let state = State {
            store: Ok((store, memory)),
            is_inserting: true,
            inserts_under_way: 0,
            has_all_inserts: false,
        };
        SharedState { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Changes the state, and wakes those who wait.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State<Store>) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.changed.notify_all();
        outcome
    }

    /// Makes a change when the returned guard is dropped, so also after an error or a panic.
    pub(crate) fn on_exit<F: FnMut(&mut State<Store>)>(&self, change: F) -> OnExit<'_, Store, F> {
        OnExit(self, change)
    }

    /// Frees the store, and makes every waiting and later call fail. The first error stays.
    pub(crate) fn end(&self, error: Error) {
        drop(self.change(|state| {
            state.store.is_ok().then(|| std::mem::replace(&mut state.store, Err(error)))
        }));
    }

    pub(crate) fn store(&self) -> Result<Locked<'_, Store>> {
        self.store_when(|_| true)
    }

    pub(crate) fn store_when(
        &self,
        is_ready: impl Fn(&Store) -> bool,
    ) -> Result<Locked<'_, Store>> {
        let mut state = self.state.lock();
        while !is_ready(state.store()?) {
            self.changed.wait(&mut state);
        }
        Ok(MutexGuard::map(state, |state| state.store().expect("the loop has checked it")))
    }

    pub(crate) fn wait_until(
        &self,
        timeout: Duration,
        is_ready: impl Fn(&State<Store>) -> bool,
    ) -> Result<()> {
        let (mut state, deadline) = (self.state.lock(), Instant::now().checked_add(timeout));
        while state.store().is_ok() && !is_ready(&state) {
            match deadline {
                Some(deadline) if Instant::now() >= deadline => {
                    return Err(Error::Timeout { waited: timeout });
                }
                Some(deadline) => _ = self.changed.wait_until(&mut state, deadline),
                None => self.changed.wait(&mut state),
            }
        }
        state.store().map(drop)
    }
}

pub(crate) struct OnExit<'a, Store, F: FnMut(&mut State<Store>)>(&'a SharedState<Store>, F);

impl<Store, F: FnMut(&mut State<Store>)> Drop for OnExit<'_, Store, F> {
    fn drop(&mut self) {
        self.0.change(&mut self.1);
    }
}
