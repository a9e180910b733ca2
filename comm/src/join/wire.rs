//! What ranks say to each other while they join.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Rank, TransportKind};

pub(crate) const MAX_BYTES: usize = 1 << 20;
/// How long a rank that has the token may take over one message.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(5);

/// A member sends the protocol's version as a frame of its own, and then this.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(super) rank: Option<Rank>,
    pub(super) size: Option<usize>,
    pub(super) door: SocketAddr,
    pub(super) capacity: Option<usize>,
    /// Why it cannot use NCCL.
    pub(super) lacks_nccl: Option<String>,
}

/// The root answers at once with the time until it stops waiting, and later with this.
pub(crate) type Verdict = Result<Welcome, Refusal>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub(super) rank: Rank,
    pub(super) doors: Vec<SocketAddr>,
    pub(super) transport: TransportKind,
    pub(super) nccl_id: Vec<u8>,
    pub(super) timeout: Duration,
    pub(super) least_capacity: Option<usize>,
    /// Whether TCP will do if NCCL does not start.
    pub(super) may_fall_back: bool,
    pub(super) why_not_nccl: Option<String>,
}

/// These and their order stay the same in every version, so that any two can tell that they differ.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Refusal {
    Mismatch(String),
    Missing(Vec<Rank>, Duration),
    Other(String),
}

/// What a rank says after the token, on each further connection.
#[derive(Serialize, Deserialize)]
pub(crate) struct Introduction {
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
