//! The points at which the ranks of a job on files wait for each other.
//!
//! They are exchanges of one job scope, so a rank that fails at any step tells the others why, and
//! the communicator stays usable.

use gpushuffle::Communicator;
use gpushuffle::comm::internal::{Cause, JobScope};
use gpushuffle::comm::{self, Exchange};

use crate::Error;

/// The exchange id that a job uses for its barriers, and then for its operator.
pub(crate) const JOB_ID: u64 = u64::MAX;

/// A job's barriers, in the order that ranks reach them.
pub(crate) struct JobBarriers {
    scope: JobScope<comm::Error>,
    /// Each rank has inspected the inputs.
    pub(crate) planned: Exchange,
    /// Rank 0 has begun the output, so the others may create files in it.
    pub(crate) prepared: Exchange,
    /// Each rank has written its files, and sends their manifest entries.
    pub(crate) written: Exchange,
    /// Rank 0 has committed the output.
    pub(crate) committed: Exchange,
    /// Each rank has stopped writing, whether or not it failed. This exchange is outside the scope,
    /// so that a failure does not end it.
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

    /// Tells the others that this rank has stopped writing. With `waits`, it blocks until all have,
    /// a rank is lost, or the timeout passes.
    pub(crate) fn finish(self, waits: bool) {
        self.stopped.finish();
        if waits {
            _ = self.stopped.wait(self.stopped.communicator().timeout());
        }
        self.stopped.detach();
    }

    /// Tells the other ranks of an error, and returns the error to report. That is another rank's
    /// earlier failure, if this one may only be its consequence.
    pub(crate) fn fail(&self, error: Error) -> Error {
        use gpushuffle::Error::Comm;
        let may_be_secondary = matches!(
            error,
            Error::Unwritable { .. } | Error::Shuffle(Comm(comm::Error::PeerFailed { .. }))
        );
        let error =
            self.committed.check().err().filter(|_| may_be_secondary).map_or(error, Error::from);
        let message =
            if let Error::Shuffle(cause) = &error { cause.for_other_ranks() } else { None };
        self.scope.fail(message.unwrap_or_else(|| self.scope.failed_here(&error)));
        error
    }
}
