//! The points at which the ranks of a job wait for each other.
//!
//! All are opened at the start. So a rank that fails at any step can tell the others why, and the
//! communicator stays usable.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use gpushuffle::comm::{self, Exchange};
use gpushuffle::{Communicator, Rank};

use crate::{Error, Result};

pub(crate) const SHUFFLE_ID: u64 = u64::MAX;

pub(crate) struct Meetings {
    pub(crate) planned: Meeting,
    pub(crate) prepared: Meeting,
    pub(crate) written: Meeting,
    pub(crate) committed: Meeting,
    /// Nobody fails this one. Each rank finishes it once it has stopped writing.
    stopped: Exchange,
}

pub(crate) struct Meeting {
    exchange: Exchange,
    is_over: AtomicBool,
}

impl Meetings {
    pub(crate) fn open(ranks: &Communicator) -> Self {
        let [planned, prepared, written, committed] = [1, 2, 3, 4].map(|below| Meeting {
            exchange: ranks.exchange(SHUFFLE_ID - below, []),
            is_over: false.into(),
        });
        Meetings {
            planned,
            prepared,
            written,
            committed,
            stopped: ranks.exchange(SHUFFLE_ID - 4, []),
        }
    }

    /// Says that this rank has stopped writing, and if asked waits until all have, or one is lost.
    pub(crate) fn leave(self, waits: bool) {
        self.stopped.finish();
        if waits {
            _ = self.stopped.wait(self.stopped.communicator().timeout());
        }
        self.stopped.detach();
    }

    /// Tells the other ranks of an error, and returns it, or the failure that it only follows from.
    pub(crate) fn fail(&self, error: Error) -> Error {
        use gpushuffle::Error::{Comm, Memory};
        let may_follow = matches!(
            error,
            Error::Unwritable { .. } | Error::Shuffle(Comm(comm::Error::PeerFailed { .. }))
        );
        let error = self.committed.check().err().filter(|_| may_follow).unwrap_or(error);
        // A meeting that one rank has left must end well for all, or they would take different steps.
        let all = [&self.committed, &self.written, &self.prepared, &self.planned];
        for Meeting { exchange, .. } in all.into_iter().filter(|own| !own.is_over.load(Relaxed)) {
            match &error {
                Error::Shuffle(Memory(error)) => exchange.fail_for_memory(error.clone()),
                error => exchange.fail(error),
            }
        }
        error
    }
}

impl Meeting {
    /// Fails if any rank has.
    pub(crate) fn check(&self) -> Result<()> {
        Ok(self.exchange.check()?)
    }

    /// Waits for all ranks, and returns what each brought, in rank order.
    pub(crate) fn attend(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let ranks = self.exchange.communicator();
        if ranks.size() > 1 && !own.is_empty() {
            let data = Arc::new(ranks.context().spillable_on_host(own)?);
            for rank in (0..ranks.size() as u32).map(Rank).filter(|&rank| rank != ranks.rank()) {
                self.exchange.send(rank, Vec::new(), Some(data.clone()))?;
            }
        }
        self.exchange.finish();
        self.exchange.wait(Duration::MAX)?;
        self.is_over.store(true, Relaxed);
        let mut all = vec![Vec::new(); ranks.size()];
        all[ranks.rank().index()] = own.to_vec();
        for parcel in self.exchange.take_parcels() {
            let (bytes, Some(data)) = (&mut all[parcel.source.index()], parcel.data) else {
                continue;
            };
            bytes.resize(data.len(), 0);
            data.read(0, bytes)?;
        }
        Ok(all)
    }
}
