//! What can go wrong with a shuffle.

use std::time::Duration;

use crate::{PartitionId, memory, partition};

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a call. The shuffler is as it was before the call, and no row is lost.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Memory, a stream or the spill file failed.
    #[error(transparent)]
    Memory(#[from] memory::Error),
    /// The schema, the partitioning or some data is refused. Never a memory error.
    #[error(transparent)]
    Partition(partition::Error),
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
    /// Whether the call may succeed once some memory has been freed.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Error::Memory(error) if error.is_out_of_memory())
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
