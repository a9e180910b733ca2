//! A shuffle's states, shared by the table and byte shufflers: inserting, finished, complete or ended.

use std::collections::VecDeque;
use std::time::Duration;

use gpushuffle_comm::internal::{Cause, JobScope};
use gpushuffle_comm::{Communicator, Exchange, Parcel, Rank};
use gpushuffle_memory::Reservation;
use gpushuffle_partition::{PartitionId, Partitioning};
use parking_lot::Mutex;

use crate::peers::Peers;
use crate::state::SharedState;
use crate::{Error, Result};

pub(crate) struct LifeCycle<Store> {
    pub(crate) state: SharedState<Store>,
    /// None on one rank.
    pub(crate) peers: Option<Peers>,
    scope: JobScope<Error>,
    finishing: Mutex<()>,
}

impl<Store> LifeCycle<Store> {
    /// `make` gives the empty store, its memory and anything else that may fail. If it does, the other
    /// ranks are told, since they would wait for ever.
    pub(crate) fn begin<T>(
        scope: JobScope<Error>,
        exchange: Option<Exchange>,
        make: impl FnOnce() -> Result<(Store, Reservation, T)>,
    ) -> Result<(Self, T)> {
        let (store, memory, rest) = make().map_err(|error| scope.fail(error))?;
        let (state, peers) = (SharedState::new(store, memory), exchange.map(Peers::new));
        Ok((LifeCycle { state, peers, scope, finishing: Mutex::new(()) }, rest))
    }

    pub(crate) fn rank(&self) -> Rank {
        self.scope.rank()
    }

    /// Runs an insert, unless inserting has been finished. A finish waits for it.
    pub(crate) fn inserting(&self, insert: impl FnOnce() -> Result<()>) -> Result<()> {
        self.state.change(|state| {
            state.store()?;
            state.inserts_under_way += usize::from(state.is_inserting);
            state.is_inserting.then_some(()).ok_or(Error::InsertAfterFinish)
        })?;
        let _end = self.state.on_exit(|state| state.inserts_under_way -= 1);
        insert()
    }

    /// Runs `last` once, after the inserts under way. If that fails, inserting is open again.
    pub(crate) fn finish_inserting(&self, last: impl FnOnce() -> Result<()>) -> Result<()> {
        let _exclusive = self.finishing.lock();
        if !self.state.change(|state| std::mem::take(&mut state.is_inserting)) {
            return self.state.store().map(drop);
        }
        let _reopen = self.state.on_exit(|state| state.is_inserting = !state.has_all_inserts);
        self.state.wait_until(Duration::MAX, |state| state.inserts_under_way == 0)?;
        last()?;
        self.state.change(|state| {
            state.store()?;
            state.has_all_inserts = true;
            self.peers.iter().for_each(|peers| peers.exchange.finish());
            Ok(())
        })
    }

    /// Ends the shuffle on every rank if a step fails, since rows that have left cannot be taken back.
    pub(crate) fn fail_job_on_error(&self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| self.state.end(self.scope.fail(error.clone())))
    }

    /// Waits until the partitions are complete. `receive` takes the parcels that are not in the
    /// store yet, by source and then as they were sent. Those that it leaves are kept.
    pub(crate) fn wait(
        &self,
        timeout: Duration,
        receive: impl FnOnce(&Peers, &mut VecDeque<Parcel>) -> Result<()>,
    ) -> Result<()> {
        let Some(peers) = &self.peers else {
            return self.state.wait_until(timeout, |state| state.has_all_inserts);
        };
        match peers.exchange.wait(timeout).map_err(Error::from) {
            Err(timeout @ Error::Timeout { .. }) => return Err(timeout),
            outcome => outcome.unwrap_or_else(|error| self.state.end(self.scope.fail(error))),
        }
        self.state.store().map(drop)?;
        receive(peers, &mut peers.arrived())?;
        self.state.store().map(drop)
    }

    pub(crate) fn check_finished(&self) -> Result<()> {
        let _no_finish_under_way = self.finishing.lock();
        match self.state.change(|state| state.store().map(drop).map(|()| state.is_inserting))? {
            true => Err(Error::StillInserting),
            false => Ok(()),
        }
    }

    pub(crate) fn shut_down(&self) {
        self.shut_down_because("it shut its shuffler down");
    }

    pub(crate) fn cancel(&self) {
        self.free_rows(self.scope.fail(Error::Cancelled { rank: self.rank() }));
    }

    /// Ends the shuffle when its shuffler is dropped. That fails the other ranks, unless this one is done.
    pub(crate) fn close(&mut self, is_emptied: impl FnOnce(&Store) -> bool) {
        // A rank that owns no partition has nothing to wait for, though its rows may not have left.
        let is_done = self.state.change(|state| {
            state.has_all_inserts && state.store().is_ok_and(|store| is_emptied(store))
        });
        match self.peers.take_if(|_| is_done) {
            Some(peers) => peers.exchange.detach(),
            None => self.shut_down_because("it dropped its shuffler"),
        }
    }

    fn shut_down_because(&self, reason: &str) {
        self.free_rows(self.scope.fail_as(Error::ShutDown, self.scope.failed_here(reason)));
    }

    fn free_rows(&self, cause: Error) {
        self.state.end(cause);
        self.peers.iter().for_each(|peers| drop(std::mem::take(&mut *peers.arrived())));
    }
}

/// A scope for this many shuffles. It is local if there is one rank, whose rows need no exchange.
pub fn scope_across<E: Cause>(
    communicator: &Communicator,
    id: u64,
    shuffles: u64,
    terms: Vec<(String, String)>,
) -> JobScope<E> {
    match communicator.size() {
        1 => JobScope::local(),
        _ => JobScope::across(communicator, id, shuffles, terms),
    }
}

pub(crate) fn owner_of(rule: &Partitioning, partition: PartitionId) -> Result<Rank> {
    match rule.partitions() {
        count if partition.index() >= count => Err(Error::NoSuchPartition { partition, count }),
        _ => Ok(Rank(rule.owner_of(partition) as u32)),
    }
}

/// Fails unless the partition exists and is this rank's.
pub fn check_owner(rule: &Partitioning, partition: PartitionId, own: Rank) -> Result<()> {
    match owner_of(rule, partition)? {
        owner if owner != own => Err(Error::NotOwned { partition, owner }),
        _ => Ok(()),
    }
}
