//! What moves the bytes. All are as strict as NCCL: no tags, equal sizes, and a group at a time.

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

/// Sends to a peer meet its receives in order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) direction: Direction,
    pub(crate) peer: Rank,
    pub(crate) address: usize,
    pub(crate) len: usize,
}

/// Deals a round into NCCL groups, in none of which a peer has two sends or two receives.
///
/// Before 2.29.7, each rank cuts a group into kernels by its own count of operations. That reorders
/// a peer's second operation against other peers' first, and ranks then wait for each other for ever.
pub(crate) fn nccl_groups(round: Vec<Operation>) -> Vec<Vec<Operation>> {
    let (mut groups, mut counts) = (Vec::<Vec<_>>::new(), HashMap::new());
    for operation in round {
        let earlier = counts.entry((operation.direction, operation.peer)).or_insert(0);
        if *earlier == groups.len() {
            groups.push(Vec::new());
        }
        groups[*earlier].push(operation);
        *earlier += 1;
    }
    groups
}

/// An error, and the peer that it came from if that is known.
pub(crate) type Fault = (Option<Rank>, Error);

/// Dropping a transport aborts its group. It touches no memory after that.
pub(crate) trait Transport: Send {
    /// Starts a group. The one before it must be complete.
    ///
    /// # Safety
    /// The ranges must be device memory with no work pending, and stay allocated and otherwise
    /// unwritten until the group is complete or the transport is dropped.
    unsafe fn post(&mut self, group: Vec<Operation>) -> Result<(), Fault>;

    /// Whether the group is complete. This waits for no other rank.
    fn poll(&mut self) -> Result<bool, Fault>;
}
