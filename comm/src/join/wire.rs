//! The messages that ranks send while they join. A member is any rank but the root.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Rank, TransportKind};

pub(crate) const MAX_BYTES: usize = 1 << 20;
/// How long a rank that has the token may take to send one message.
pub(super) const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5);

/// A member sends the protocol's version as a frame of its own, and then this.
#[derive(Serialize, Deserialize)]
pub(crate) struct JoinRequest {
    pub(super) rank: Option<Rank>,
    pub(super) size: Option<usize>,
    pub(super) address: SocketAddr,
    pub(super) capacity: Option<usize>,
    pub(super) why_not_nccl: Option<String>,
}

/// The root answers at once with the time until it stops waiting, and later with this.
pub(crate) type JoinResponse = Result<JobConfig, Refusal>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JobConfig {
    pub(super) rank: Rank,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) transport: TransportKind,
    pub(super) nccl_id: Vec<u8>,
    pub(super) timeout: Duration,
    pub(super) least_capacity: Option<usize>,
    /// Whether TCP will do if NCCL does not start.
    pub(super) may_fall_back: bool,
    pub(super) why_not_nccl: Option<String>,
}

/// The variants and their order stay the same in every version, so that versions can tell that they differ.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Refusal {
    Mismatch(String),
    Missing(Vec<Rank>, Duration),
    Other(String),
}

/// Follows the token on each connection but the one that a member joined by.
#[derive(Serialize, Deserialize)]
pub(crate) struct ConnectionHeader {
    pub(super) rank: Rank,
    pub(super) carries_data: bool,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Mismatch(difference) => Error::Mismatch { difference },
            Refusal::Missing(ranks, waited) => Error::MissingRanks { ranks, waited },
            Refusal::Other(message) => Error::Join { message },
        }
    }
}
