//! The caller's side of one exchange.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpushuffle_memory::{Reservation, Spillable};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::protocol::message::{ExchangeKey, MAX_LABEL_BYTES};
use crate::protocol::{Input, OutgoingParcel};
use crate::{Communicator, Error, Rank, Result};

/// A buffer and its label, as one rank sent them to this one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Parcel {
    /// The sender.
    pub source: Rank,
    /// What the sender says about the bytes.
    pub label: Vec<u8>,
    /// The bytes, in whichever tier had room. None if the parcel has no bytes.
    pub data: Option<Arc<Spillable>>,
    pub(crate) _memory: Reservation,
}

/// Every rank sends parcels to any others, finishes, and then gets all that were sent to it.
///
/// It completes on a rank only when every rank has all its parcels. Dropping it before then fails
/// it on every rank. Neither harms the communicator.
///
/// ```
/// use std::time::Duration;
/// use gpushuffle_comm::{Communicator, Rank};
/// use gpushuffle_memory::{Context, Device};
///
/// let contexts = [Context::new(Device::cpu())?, Context::new(Device::cpu())?];
/// let ranks = Communicator::in_process(&contexts)?;
/// let [first, second] = [0, 1].map(|rank| ranks[rank].exchange(7, []));
/// let data = contexts[0].spillable_on_host(b"payload")?;
/// first.send(Rank(1), b"label".to_vec(), Some(data.into()))?;
/// first.finish();
/// second.finish();
/// second.wait(Duration::from_secs(60))?;
/// assert_eq!(second.take_parcels()[0].label, b"label");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Exchange {
    communicator: Communicator,
    status: Arc<Status>,
    is_detached: bool,
}

/// An exchange's progress, which its handle, its scope and the driver share from its reservation on.
pub(crate) struct Status {
    pub(crate) key: ExchangeKey,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<Vec<Parcel>>>,
    is_finished: bool,
    unsent: usize,
    sent: u64,
}

impl Status {
    pub(crate) fn new(key: ExchangeKey) -> Arc<Self> {
        Arc::new(Status { key, state: Mutex::default(), changed: Condvar::new() })
    }

    /// Sets the outcome, unless there is one already.
    pub(crate) fn resolve(&self, outcome: Result<Vec<Parcel>>) {
        self.state.lock().outcome.get_or_insert(outcome);
        self.changed.notify_all();
    }

    pub(crate) fn count_sent(&self) {
        let state = &mut *self.state.lock();
        (state.unsent, state.sent) = (state.unsent - 1, state.sent + 1);
        self.changed.notify_all();
    }

    /// Waits until there is an outcome or `is_over` holds, or until the timeout.
    fn wait(&self, timeout: Duration, is_over: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let (mut state, deadline) = (self.state.lock(), Instant::now().checked_add(timeout));
        let keeps_waiting = |state: &mut State| state.outcome.is_none() && !is_over(state);
        match deadline {
            Some(deadline) => {
                _ = self.changed.wait_while_until(&mut state, keeps_waiting, deadline)
            }
            None => self.changed.wait_while(&mut state, keeps_waiting),
        }
        state
    }
}

impl State {
    fn check(&self) -> Result<()> {
        match &self.outcome {
            Some(Err(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

impl Exchange {
    pub(crate) fn new(communicator: Communicator, status: Arc<Status>) -> Self {
        Exchange { communicator, status, is_detached: false }
    }

    /// The communicator that it runs on.
    pub fn communicator(&self) -> &Communicator {
        &self.communicator
    }

    /// Queues a parcel for another rank, and returns at once. The buffer must belong to the
    /// communicator's context, and may be spilled until its turn comes. A label is under 63 MiB.
    pub fn send(&self, to: Rank, label: Vec<u8>, data: Option<Arc<Spillable>>) -> Result<()> {
        let (own, len) = (&self.communicator, label.len());
        let (rank, size) = (own.rank(), own.size());
        if to == rank || to.index() >= size {
            return Err(Error::invalid(format!("rank {rank} of {size} cannot send to rank {to}")));
        } else if len > MAX_LABEL_BYTES {
            let message = format!("a label of {len} bytes is over the limit of 63 MiB");
            return Err(Error::invalid(message));
        } else if data.as_ref().is_some_and(|data| data.context() != own.context()) {
            return Err(Error::invalid(
                "the buffer belongs to another context than the communicator's",
            ));
        }
        let memory = own.context().reserve_host(size_of::<OutgoingParcel>() + len)?;
        let mut state = self.status.state.lock();
        state.check()?;
        if state.is_finished {
            return Err(Error::invalid("cannot send after finishing"));
        }
        state.unsent += 1;
        own.input(Input::Send(self.status.key, to, OutgoingParcel { label, data, memory }));
        Ok(())
    }

    /// Says that this rank sends no more. Saying it again does nothing.
    pub fn finish(&self) {
        let mut state = self.status.state.lock();
        if !std::mem::replace(&mut state.is_finished, true) {
            self.communicator.input(Input::Finish(self.status.key));
        }
    }

    /// Waits until every rank has finished and has all its parcels.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let state = self.status.wait(timeout, |_| false);
        state.outcome.as_ref().ok_or(Error::Timeout { waited: timeout })?;
        state.check()
    }

    /// Returns the exchange's error, if it has failed.
    pub fn check(&self) -> Result<()> {
        self.status.state.lock().check()
    }

    /// Takes the parcels of a complete exchange, by source and then in the order they were sent.
    pub fn take_parcels(&self) -> Vec<Parcel> {
        self.status.state.lock().outcome.iter_mut().flatten().flat_map(std::mem::take).collect()
    }

    /// How many parcels have left this rank, and no longer take its memory.
    pub fn parcels_sent(&self) -> u64 {
        self.status.state.lock().sent
    }

    /// Waits until more than `sent` parcels have left, and says whether they have. It gives up when
    /// none is queued, or after the communicator's timeout.
    pub fn wait_for_sends(&self, sent: u64) -> Result<bool> {
        let state = self
            .status
            .wait(self.communicator.timeout(), |state| state.sent > sent || state.unsent == 0);
        state.check().map(|()| state.sent > sent)
    }

    /// Finishes, and keeps sending the queued parcels without this handle, for as long as the
    /// communicator lives. What this rank receives is thrown away.
    pub fn detach(mut self) {
        self.finish();
        self.is_detached = true;
    }

    /// Fails the exchange on every rank where it is not complete, with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.abandon(Error::Cancelled { rank: self.communicator.rank() });
    }

    /// As [`Exchange::cancel`], but with [`Error::PeerFailed`] and this reason.
    pub fn fail(&self, reason: impl fmt::Display) {
        self.abandon(Error::PeerFailed {
            rank: self.communicator.rank(),
            message: reason.to_string(),
        });
    }

    pub(crate) fn abandon(&self, error: Error) {
        self.communicator.abandon(&self.status, error);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.is_detached {
            self.fail("it dropped its side of the exchange");
        }
        drop(self.take_parcels());
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exchange({:?} on {:?})", self.status.key, self.communicator)
    }
}
