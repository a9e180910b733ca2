//! The points at which the ranks of a file shuffle wait for each other.
//!
//! All are opened at the start. So a rank that fails at any step can tell the others why, and the
//! communicator stays usable.

use std::sync::Arc;
use std::time::Duration;

use gpushuffle::comm::{self, Exchange};
use gpushuffle::{Communicator, Rank};

use crate::{Error, Result};

pub(crate) const SHUFFLE_ID: u64 = u64::MAX;

pub(crate) struct Meetings {
    pub(crate) prepared: Meeting,
    pub(crate) written: Meeting,
    pub(crate) committed: Meeting,
}

pub(crate) struct Meeting(Exchange);

impl Meetings {
    pub(crate) fn open(ranks: &Communicator) -> Self {
        let [prepared, written, committed] =
            [1, 2, 3].map(|below| Meeting(ranks.exchange(SHUFFLE_ID - below, [])));
        Meetings { prepared, written, committed }
    }

    /// Tells the other ranks of an error, and returns it, or the failure that it only follows from.
    pub(crate) fn fail(&self, error: Error) -> Error {
        use gpushuffle::Error::{Comm, Memory};
        let may_follow = matches!(
            error,
            Error::Unwritable { .. } | Error::Shuffle(Comm(comm::Error::PeerFailed { .. }))
        );
        let error = self.committed.check().err().filter(|_| may_follow).unwrap_or(error);
        for Meeting(exchange) in [&self.committed, &self.written, &self.prepared] {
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
        Ok(self.0.check()?)
    }

    /// Waits for all ranks, and returns what each brought, in rank order.
    pub(crate) fn attend(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let ranks = self.0.communicator();
        if ranks.size() > 1 && !own.is_empty() {
            let data = Arc::new(ranks.context().spillable_on_host(own)?);
            for rank in (0..ranks.size() as u32).map(Rank).filter(|&rank| rank != ranks.rank()) {
                self.0.send(rank, Vec::new(), Some(data.clone()))?;
            }
        }
        self.0.finish();
        self.0.wait(Duration::MAX)?;
        let mut all = vec![Vec::new(); ranks.size()];
        all[ranks.rank().index()] = own.to_vec();
        for parcel in self.0.take_parcels() {
            let (bytes, Some(data)) = (&mut all[parcel.source.index()], parcel.data) else {
                continue;
            };
            bytes.resize(data.len(), 0);
            data.read(0, bytes)?;
        }
        Ok(all)
    }
}
