//! The transports, which move the payload. All have NCCL's rules: transfers have no tags, a send and
//! its receive have equal sizes, and one group is posted at a time.

#[cfg(test)]
mod conformance;
pub(crate) mod in_process;
pub(crate) mod nccl;
pub(crate) mod tcp;

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::nccl::{NcclInfo, nccl_info};
use crate::{Error, Rank};

/// What moves a communicator's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TransportKind {
    /// NCCL, between GPUs.
    Nccl,
    /// TCP, through host memory.
    Tcp,
    /// Copies between ranks that are threads of one process.
    InProcess,
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            TransportKind::Nccl => "NCCL",
            TransportKind::Tcp => "TCP",
            TransportKind::InProcess => "in-process copies",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// One send or receive. The sends to a peer pair with that peer's receives in order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TransportCall {
    pub(crate) direction: Direction,
    pub(crate) peer: Rank,
    pub(crate) address: usize,
    pub(crate) len: usize,
}

/// Splits a round into NCCL groups, in none of which a peer has two sends or two receives.
///
/// Before 2.29.7, each rank cuts a group into kernels by its own count of calls. That reorders
/// a peer's second call against other peers' first, and ranks then wait for each other for ever.
pub(crate) fn nccl_groups(round: Vec<TransportCall>) -> Vec<Vec<TransportCall>> {
    let (mut groups, mut counts) = (Vec::<Vec<_>>::new(), HashMap::new());
    for call in round {
        let earlier = counts.entry((call.direction, call.peer)).or_insert(0);
        if *earlier == groups.len() {
            groups.push(Vec::new());
        }
        groups[*earlier].push(call);
        *earlier += 1;
    }
    groups
}

/// An error, and the peer that it came from if that is known.
pub(crate) type TransportError = (Option<Rank>, Error);

/// Dropping a transport aborts its group. It touches no memory after that.
pub(crate) trait Transport: Send {
    /// Starts a group. The one before it must be complete.
    ///
    /// # Safety
    /// The ranges must be device memory with no work pending, and stay allocated and otherwise
    /// unwritten until the group is complete or the transport is dropped.
    unsafe fn post(&mut self, group: Vec<TransportCall>) -> Result<(), TransportError>;

    /// Whether the group is complete. This waits for no other rank.
    fn poll(&mut self) -> Result<bool, TransportError>;
}
