//! The control messages. Those from one rank to another arrive in order.

use serde::{Deserialize, Serialize};

use crate::{Error, Rank};

/// Ranks of different versions refuse each other.
pub(crate) const VERSION: u32 = 2;
pub(crate) const MAX_LABEL_BYTES: usize = 63 << 20;
pub(crate) const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// A sequence of exchanges: the collectives, or those with one of the caller's ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Channel {
    #[default]
    Collective,
    Id(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ExchangeKey {
    pub(crate) channel: Channel,
    /// The exchange's number on its channel, so that a lagging rank never takes one for another.
    pub(crate) generation: u64,
}

/// A parcel's sequence number among all those of its sender.
pub(crate) type ParcelId = u64;

/// Names and values that all ranks must agree on.
pub type Terms = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    Heartbeat,
    /// The sender's communicator has ended, and `rank` is the cause.
    End {
        rank: Rank,
        message: String,
    },

    /// The sender has opened an exchange, with a digest of its terms.
    Open {
        key: ExchangeKey,
        digest: u128,
    },
    /// The sender's terms in full, since the digests differ.
    Describe {
        key: ExchangeKey,
        terms: Terms,
    },
    /// The sender has made all its offers.
    Finish {
        key: ExchangeKey,
    },
    /// The sender has sent and received everything.
    Done {
        key: ExchangeKey,
    },
    Fail {
        key: ExchangeKey,
        failure: Failure,
    },

    Offer {
        key: ExchangeKey,
        parcel: ParcelId,
        len: usize,
        #[serde(with = "serde_bytes")]
        label: Vec<u8>,
    },
    /// There is room for the parcel's bytes up to `end`. No transfer may cross an earlier end.
    Grant {
        parcel: ParcelId,
        end: usize,
    },
    /// The parcel's bytes from `end` on will never be sent.
    Withdraw {
        parcel: ParcelId,
        end: usize,
    },

    /// To the root: both ends of these are ready.
    Ready(Vec<Transfer>),
    /// From the root: post these as one group, after all earlier ones.
    Round(Vec<Transfer>),
    /// To the root: the sender's oldest round is complete.
    RoundDone,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transfer {
    pub(crate) from: Rank,
    pub(crate) to: Rank,
    pub(crate) parcel: ParcelId,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// An error as other ranks learn of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Failure {
    OutOfMemory(Rank, String),
    Failed(Rank, String),
    Lost(Rank, String),
    Cancelled(Rank),
    Mismatch(String),
}

impl Failure {
    pub(crate) fn of(error: &Error, own: Rank) -> Self {
        match error.clone() {
            Error::PeerOutOfMemory { rank, message } => Failure::OutOfMemory(rank, message),
            Error::PeerFailed { rank, message } => Failure::Failed(rank, message),
            Error::PeerLost { rank, message } => Failure::Lost(rank, message),
            Error::Cancelled { rank } => Failure::Cancelled(rank),
            Error::Mismatch { difference } => Failure::Mismatch(difference),
            Error::Transport { .. } | Error::Nccl { .. } => Failure::Lost(own, error.to_string()),
            _ if error.is_out_of_memory() => Failure::OutOfMemory(own, error.to_string()),
            _ => Failure::Failed(own, error.to_string()),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::OutOfMemory(rank, message) => Error::PeerOutOfMemory { rank, message },
            Failure::Failed(rank, message) => Error::PeerFailed { rank, message },
            Failure::Lost(rank, message) => Error::PeerLost { rank, message },
            Failure::Cancelled(rank) => Error::Cancelled { rank },
            Failure::Mismatch(difference) => Error::Mismatch { difference },
        }
    }
}
