//! The points at which the ranks of a job on files wait for each other.
//!
//! They are exchanges of one job scope, so a rank that fails at any step tells the others why, and
//! the communicator stays usable.

use gpushuffle::Communicator;
use gpushuffle::comm::internal::{Cause, JobScope};
use gpushuffle::comm::{self, Exchange};

use crate::Error;

/// The id of a job's barriers, and then of its operator.
pub(crate) const JOB_ID: u64 = u64::MAX;

pub(crate) struct JobBarriers {
    scope: JobScope<comm::Error>,
    pub(crate) planned: Exchange,
    pub(crate) prepared: Exchange,
    pub(crate) written: Exchange,
    pub(crate) committed: Exchange,
    /// Each rank finishes it once it has stopped writing. It is outside the scope, to outlast a failure.
    stopped: Exchange,
}

impl JobBarriers {
    pub(crate) fn open(ranks: &Communicator) -> Self {
        let scope = JobScope::across(ranks, JOB_ID, 4, Vec::new());
        let [planned, prepared, written, committed] =
            [(); 4].map(|()| scope.exchange(Vec::new()).expect("the scope is not local"));
        let stopped = ranks.exchange(JOB_ID, []);
        JobBarriers { scope, planned, prepared, written, committed, stopped }
    }

    /// Says that this rank has stopped writing, and if asked waits until all have, or one is lost.
    pub(crate) fn leave(self, waits: bool) {
        self.stopped.finish();
        if waits {
            _ = self.stopped.wait(self.stopped.communicator().timeout());
        }
        self.stopped.detach();
    }

    /// Tells the other ranks of an error. Returns it, or another rank's failure if it only follows from that.
    pub(crate) fn fail(&self, error: Error) -> Error {
        use gpushuffle::Error::Comm;
        let may_follow = matches!(
            error,
            Error::Unwritable { .. } | Error::Shuffle(Comm(comm::Error::PeerFailed { .. }))
        );
        let error = self.committed.check().err().filter(|_| may_follow).map_or(error, Error::from);
        let told = if let Error::Shuffle(own) = &error { own.for_other_ranks() } else { None };
        self.scope.fail(told.unwrap_or_else(|| self.scope.failed_here(&error)));
        error
    }
}
