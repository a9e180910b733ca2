//! The errors of joining a job and of exchanges.

use std::time::Duration;

use gpushuffle_memory::ErrorKind;

use crate::Rank;

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of an exchange, or of a whole communicator where the variant says so.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Memory, a stream or the spill file failed on this rank.
    #[error(transparent)]
    Memory(#[from] gpushuffle_memory::Error),
    /// Another rank ran out of memory.
    #[error("rank {rank} ran {message}")]
    PeerOutOfMemory {
        /// That rank.
        rank: Rank,
        /// The text of its error.
        message: String,
    },
    /// Another rank failed or dropped the exchange.
    #[error("rank {rank} failed: {message}")]
    PeerFailed {
        /// That rank.
        rank: Rank,
        /// Why.
        message: String,
    },
    /// A rank died, froze, broke the protocol or left. The communicator cannot be used again.
    #[error("rank {rank} is gone: {message}")]
    PeerLost {
        /// That rank.
        rank: Rank,
        /// How the loss was noticed.
        message: String,
    },
    /// The exchange was cancelled.
    #[error("rank {rank} cancelled it")]
    Cancelled {
        /// The rank that did it.
        rank: Rank,
    },
    /// Ranks opened the same exchange, or joined the same job, on different terms.
    #[error("the ranks disagree: {difference}")]
    Mismatch {
        /// The first difference.
        difference: String,
    },
    /// The transport failed on this rank. The communicator cannot be used again.
    #[error("the transport failed: {message}")]
    Transport {
        /// The transport's error text.
        message: String,
    },
    /// NCCL failed on this rank. The communicator cannot be used again.
    #[error("NCCL failed: {message}")]
    Nccl {
        /// Its `ncclResult_t`.
        code: i32,
        /// NCCL's error text.
        message: String,
    },
    /// NCCL cannot be loaded.
    #[error("{message}")]
    NoNccl {
        /// Where it was looked for.
        message: String,
    },
    /// The job could not be started or joined.
    #[error("cannot join the job: {message}")]
    Join {
        /// Why.
        message: String,
    },
    /// Ranks did not join in time.
    #[error("these ranks did not join within {waited:?}: {}", Vec::from_iter(ranks.iter().map(Rank::to_string)).join(", "))]
    MissingRanks {
        /// Their numbers.
        ranks: Vec<Rank>,
        /// The timeout.
        waited: Duration,
    },
    /// A wait ended before the exchange was complete. The exchange goes on.
    #[error("the exchange is not complete after {waited:?}")]
    Timeout {
        /// The timeout given.
        waited: Duration,
    },
    /// A call's arguments are refused. Nothing has changed.
    #[error("{message}")]
    InvalidArgument {
        /// What is wrong.
        message: String,
    },
}

impl Error {
    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::Memory(error) => error.kind(),
            Error::PeerOutOfMemory { .. } => ErrorKind::OutOfMemory,
            Error::PeerFailed { .. } | Error::PeerLost { .. } => ErrorKind::PeerFailed,
            Error::Cancelled { .. } => ErrorKind::Cancelled,
            Error::Nccl { .. } => ErrorKind::Nccl,
            Error::NoNccl { .. } => ErrorKind::Unavailable,
            Error::Transport { .. } | Error::Join { .. } => ErrorKind::Io,
            Error::MissingRanks { .. } | Error::Timeout { .. } => ErrorKind::Timeout,
            Error::Mismatch { .. } | Error::InvalidArgument { .. } => ErrorKind::InvalidArgument,
        }
    }

    /// The rank that failed or cancelled, or the first that is missing.
    pub fn rank(&self) -> Option<Rank> {
        match self {
            Error::PeerOutOfMemory { rank, .. }
            | Error::PeerFailed { rank, .. }
            | Error::PeerLost { rank, .. }
            | Error::Cancelled { rank } => Some(*rank),
            Error::MissingRanks { ranks, .. } => ranks.first().copied(),
            _ => None,
        }
    }

    /// Whether this or another rank ran out of memory.
    pub fn is_out_of_memory(&self) -> bool {
        self.kind() == ErrorKind::OutOfMemory
    }

    pub(crate) fn join(message: impl ToString) -> Self {
        Error::Join { message: message.to_string() }
    }

    pub(crate) fn transport(message: impl ToString) -> Self {
        Error::Transport { message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Error::InvalidArgument { message: message.to_string() }
    }
}
