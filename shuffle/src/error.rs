//! What can go wrong with a shuffle.

use std::time::Duration;

use crate::{ErrorKind, PartitionId, Rank, comm, memory, partition};

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a call. The shuffler is as it was before the call and no row is lost, unless the
/// shuffle has ended: by a cancel or a shutdown, or across ranks by a failure of any rank.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Memory, a stream or the spill file failed.
    #[error(transparent)]
    Memory(#[from] memory::Error),
    /// The schema, the partitioning or some data is refused. Never a memory error.
    #[error(transparent)]
    Partition(partition::Error),
    /// Another rank failed, was lost or disagrees. Never this rank's own memory error.
    #[error(transparent)]
    Comm(comm::Error),
    /// The shuffle was cancelled.
    #[error("rank {rank} cancelled the shuffle")]
    Cancelled {
        /// The rank that did it.
        rank: Rank,
    },
    /// A partition is another rank's.
    #[error("partition {partition} belongs to rank {owner}")]
    NotOwned {
        /// Its number.
        partition: PartitionId,
        /// The rank that can extract it.
        owner: Rank,
    },
    /// An insert came after [`Shuffler::finish_inserting`](crate::Shuffler::finish_inserting).
    #[error("cannot insert: inserting has been finished")]
    InsertAfterFinish,
    /// A partition was asked for before [`Shuffler::finish_inserting`](crate::Shuffler::finish_inserting).
    #[error("no partition is complete before inserting has been finished")]
    StillInserting,
    /// There is no partition of that number.
    #[error("there is no partition {partition}: they are numbered from 0 to {}", count - 1)]
    NoSuchPartition {
        /// The number given.
        partition: PartitionId,
        /// How many there are.
        count: usize,
    },
    /// A partition was asked for twice.
    #[error("partition {partition} has been extracted already")]
    AlreadyExtracted {
        /// Its number.
        partition: PartitionId,
    },
    /// A wait ended before the partitions were complete.
    #[error("the partitions are not complete after {waited:?}")]
    Timeout {
        /// The timeout given.
        waited: Duration,
    },
    /// The shuffler has been shut down.
    #[error("the shuffler has been shut down")]
    ShutDown,
}

impl Error {
    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::Memory(error) => error.kind(),
            Error::Partition(error) => error.kind(),
            Error::Comm(error) => error.kind(),
            Error::Cancelled { .. } | Error::ShutDown => ErrorKind::Cancelled,
            Error::Timeout { .. } => ErrorKind::Timeout,
            _ => ErrorKind::InvalidArgument,
        }
    }

    /// The rank that failed, cancelled or owns the partition asked for.
    pub fn rank(&self) -> Option<Rank> {
        match self {
            Error::Comm(error) => error.rank(),
            Error::Cancelled { rank } | Error::NotOwned { owner: rank, .. } => Some(*rank),
            _ => None,
        }
    }

    /// Whether this or another rank ran out of memory.
    pub fn is_out_of_memory(&self) -> bool {
        self.kind() == ErrorKind::OutOfMemory
    }
}

impl comm::internal::Cause for Error {
    fn for_other_ranks(&self) -> Option<comm::Error> {
        match self.clone() {
            Error::Memory(error) => Some(error.into()),
            Error::Comm(error) => Some(error),
            Error::Cancelled { rank } => Some(comm::Error::Cancelled { rank }),
            _ => None,
        }
    }
}

impl From<partition::Error> for Error {
    fn from(error: partition::Error) -> Self {
        match error {
            partition::Error::Memory(error) => Error::Memory(error),
            error => Error::Partition(error),
        }
    }
}

impl From<comm::Error> for Error {
    fn from(error: comm::Error) -> Self {
        match error {
            comm::Error::Memory(error) => Error::Memory(error),
            comm::Error::Cancelled { rank } => Error::Cancelled { rank },
            comm::Error::Timeout { waited } => Error::Timeout { waited },
            error => Error::Comm(error),
        }
    }
}
