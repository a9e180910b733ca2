//! The invariants of every run. The simulated transport has its own checks of posted memory.

use std::time::Duration;

use gpushuffle_memory::Tier;

use super::hardware::Hardware;
use super::node::Node;
use super::scenario::{MIB, TIMEOUT};
use super::simulation::Simulation;
use super::transport::Health;
use crate::{Error, Parcel, Rank, Result};

/// What has happened to a rank, for which an error may name it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Incident {
    Cancelled(usize),
    Dropped(usize),
    /// At this time it died, froze, or left while others might need it.
    Lost(Duration),
    Transport,
    Allocations,
    Disk,
}

impl Simulation<'_> {
    pub(super) fn check_limits(&self, rank: Rank) {
        let Hardware { device, host, disk, .. } = &self.nodes[rank.index()].hardware;
        let (device, limits) = (device.0.lock(), self.scenario.ranks[rank.index()].limits);
        assert!(!device.was_freed_while_posted, "rank {rank} freed memory that is posted");
        assert!(device.live_bytes <= limits.device, "rank {rank} is over its device limit");
        let in_memory = device.live_bytes + host.0.lock().live_bytes;
        assert!(in_memory <= limits.host, "rank {rank} is over its host limit");
        assert!(disk.0.lock().bytes.len() <= limits.disk, "rank {rank} is over its disk limit");
    }

    pub(super) fn check_forced_spill(&self, rank: Rank, outcome: gpushuffle_memory::Result<()>) {
        let limits = self.scenario.ranks[rank.index()].limits;
        if limits.host >= limits.device + MIB && self.must_succeed() {
            outcome.unwrap_or_else(|error| panic!("rank {rank} is over its quotas: {error}"));
        }
    }

    pub(super) fn check_losses_are_noticed(&self, rank: Rank) {
        let has_noticed = self.nodes[rank.index()].endpoint.health == Health::Aborted;
        // A rank that is stopped itself notices that much later.
        let was_stopped = self.scenario.faults.iter().any(|(_, victim, _)| *victim == rank);
        let is_overdue =
            |incident| matches!(incident, Incident::Lost(time) if self.events.now > time + TIMEOUT);
        assert!(
            has_noticed
                || was_stopped
                || !self.incidents.iter().any(|(_, incident)| is_overdue(*incident)),
            "rank {rank} has not noticed {:?} within the timeout",
            self.incidents
        );
    }

    pub(super) fn check_abort(&self, rank: Rank, error: &Error) {
        let has_left =
            |suspect: Rank| suspect == rank || self.nodes[suspect.index()].protocol.is_none();
        let is_explained = match error {
            _ if self.mutator.is_some() => true,
            _ if error.to_string().contains("broke the protocol") => false,
            Error::PeerLost { rank: suspect, .. } if has_left(*suspect) => true,
            _ => self.explains_loss(rank, error),
        };
        assert!(is_explained, "rank {rank} aborted with {error:?} after {:?}", self.incidents);
    }

    pub(super) fn check_outcome(&self, rank: Rank, index: usize, outcome: &Result<Vec<Parcel>>) {
        match outcome {
            _ if self.mutator.is_some() => {}
            Ok(parcels) => self.check_delivery(rank, index, parcels),
            Err(error) => assert!(
                self.scenario.failing_with(index).any(|origin| self.explains(rank, origin, error)),
                "exchange {index} failed on rank {rank} with {error:?} after {:?}",
                self.incidents
            ),
        }
    }

    fn check_delivery(&self, rank: Rank, index: usize, parcels: &[Parcel]) {
        let exchange = &self.scenario.exchanges[index];
        let (node, expected) = (&self.nodes[rank.index()], &exchange.parcels[rank.index()]);
        assert_eq!(exchange.mismatching_rank, None, "an exchange succeeded on different terms");
        assert_eq!(node.caller.exchanges[index].unsent, 0, "it succeeded with parcels unsent");
        assert_eq!(parcels.len(), expected.len(), "rank {rank} has a wrong number of parcels");
        let disk_failures = std::mem::take(&mut node.hardware.disk.0.lock().failures_left);
        for (parcel, plan) in parcels.iter().zip(expected) {
            let mut bytes = vec![0; parcel.data.as_ref().map_or(0, |data| data.len())];
            parcel.data.iter().for_each(|data| data.read(0, &mut bytes).unwrap());
            let is_exact = (parcel.source, &parcel.label[..]) == (plan.from, plan.label());
            assert!(is_exact && bytes == plan.bytes(), "{plan:?} has not arrived in its place");
        }
        node.hardware.disk.0.lock().failures_left = disk_failures;
    }

    /// With enough room and no fault, nothing explains an error.
    fn explains(&self, own: Rank, index: usize, error: &Error) -> bool {
        let has = |rank, incident| self.incidents.contains(&(rank, incident));
        let lacks_room = |rank| !self.scenario.has_room(rank) || has(rank, Incident::Allocations);
        match *error {
            Error::Memory(_) if error.is_out_of_memory() => lacks_room(own),
            Error::Memory(gpushuffle_memory::Error::Io { .. }) => has(own, Incident::Disk),
            Error::PeerOutOfMemory { rank, .. } => lacks_room(rank),
            Error::PeerFailed { rank, .. } => {
                has(rank, Incident::Dropped(index)) || has(rank, Incident::Disk)
            }
            Error::Cancelled { rank } => has(rank, Incident::Cancelled(index)),
            Error::Mismatch { ref difference } => {
                self.scenario.exchanges[index].mismatching_rank.is_some()
                    && difference.starts_with("partitions is")
            }
            _ => self.explains_loss(own, error),
        }
    }

    fn explains_loss(&self, own: Rank, error: &Error) -> bool {
        let is_lost = |suspect| {
            self.incidents.iter().any(|&(rank, incident)| {
                rank == suspect && matches!(incident, Incident::Lost(_) | Incident::Transport)
            })
        };
        match *error {
            Error::Transport { .. } => is_lost(own),
            // A rank that was frozen names one that has declared it lost.
            Error::PeerLost { rank, .. } => is_lost(rank) || is_lost(own),
            _ => false,
        }
    }

    fn must_succeed(&self) -> bool {
        self.mutator.is_none()
            && self.scenario.faults.is_empty()
            && self.scenario.exchanges.iter().all(|exchange| exchange.mismatching_rank.is_none())
            && Rank::all(self.nodes.len()).all(|rank| self.scenario.has_room(rank))
    }

    /// One rank's lack of room must fail the exchange, or its whole scope, on all.
    pub(super) fn check_agreement(&self) {
        for index in 0..self.scenario.exchanges.len() {
            let outcomes = Vec::from_iter(self.nodes.iter().map(|node| {
                let together = &node.caller.exchanges[self.scenario.failing_with(index)];
                Vec::from_iter(together.iter().map(|progress| &progress.outcome))
            }));
            let lacked_room = |own: &_| matches!(own, &Some(Err::<(), Error>(ref error)) if error.is_out_of_memory());
            let has_succeeded = |own: &Vec<_>| own.iter().all(|one| matches!(one, &&Some(Ok(()))));
            assert!(
                !(outcomes.iter().any(has_succeeded)
                    && outcomes.iter().flatten().copied().any(lacked_room)),
                "exchange {index} has ended in {outcomes:?}"
            );
        }
    }
}

pub(super) fn check_posted_memory_is_within_quotas(node: &Node) {
    let device = node.hardware.device.0.lock();
    let bytes = |is_callers| -> usize {
        device.posted().filter(|posted| posted.is_callers == is_callers).map(|it| it.len).sum()
    };
    assert!(bytes(true) <= node.quota, "sends keep more than their quota on the device");
    assert!(bytes(false) <= node.quota + node.slot_bytes, "receives keep more than their quota");
}

/// A rank whose communicator has not ended has all its slots, and holds nothing else.
pub(super) fn check_only_slots_are_held(node: &Node) {
    if node.endpoint.health != Health::Aborted {
        let ballast = node.caller.ballast.as_ref().map_or(0, |buffer| buffer.len());
        assert_eq!(node.hardware.device.0.lock().live_bytes, node.slot_bytes + ballast);
        assert_eq!(node.hardware.host.0.lock().live_bytes, node.hardware.idle_host_bytes);
    }
}

pub(super) fn check_nothing_is_held(hardware: &Hardware) {
    let held = [Tier::Device, Tier::Host, Tier::Disk].map(|tier| hardware.context.usage(tier));
    assert_eq!(held.map(|usage| usage.held_bytes), [0, hardware.idle_host_bytes, 0]);
    assert!(!hardware.device.0.lock().was_freed_while_posted);
}
