//! A transport as strict as NCCL: unbuffered, ordered per pair, size-checked, late, and one kernel
//! at a time.

use std::collections::{BTreeMap, VecDeque};
use std::slice;

use super::agenda::{Event, Part};
use super::hardware::Hardware;
use super::world::World;
use crate::protocol::Input;
use crate::transport::{Direction, Operation};
use crate::{Error, Rank};

/// One rank's end.
#[derive(Default)]
pub(super) struct Port {
    /// The memory of the posted group, which stays in use until all of the group is complete.
    posted: Vec<Operation>,
    /// The kernels that have not begun. An operation has the bytes that it was posted with.
    waiting: VecDeque<Vec<(Operation, Vec<u8>)>>,
    /// What the running kernel has not moved yet, by peer.
    sends: BTreeMap<Rank, VecDeque<(Operation, Vec<u8>)>>,
    receives: BTreeMap<Rank, VecDeque<Operation>>,
    unmoved: usize,
    pub(super) health: Health,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Health {
    #[default]
    Working,
    /// It fails when it is next used.
    Broken,
    /// It moves nothing more, but may touch its memory until it is aborted.
    Stalled,
    Aborted,
}

impl Port {
    pub(super) fn post(
        &mut self,
        kernels: Vec<Vec<Operation>>,
        hardware: &Hardware,
        checks_stream: bool,
    ) {
        let group = kernels.concat();
        assert!(self.health != Health::Aborted, "a post after the abort");
        assert!(self.posted.is_empty() && !group.is_empty(), "a post out of turn");
        for (index, operation) in group.iter().enumerate() {
            let memory = &mut *hardware.device.0.lock();
            let allocation = memory.containing(operation.address, operation.len);
            let allocation = allocation.expect("posted memory is not live device memory");
            let is_send = operation.direction == Direction::Send;
            assert!(is_send || !allocation.is_callers, "a receive into the caller's memory");
            assert!(!group[..index].iter().any(|other| overlap(operation, other)), "an overlap");
            allocation.posts += 1;
        }
        let with_bytes = |kernel: &Vec<_>| kernel.iter().map(|own| (*own, bytes_of(own))).collect();
        self.waiting = kernels.iter().map(with_bytes).collect();
        if checks_stream {
            let before = Vec::from_iter(group.iter().map(bytes_of));
            hardware.context.stream().synchronize().unwrap();
            assert!(group.iter().map(bytes_of).eq(before), "posted memory has work pending");
        }
        self.posted = group;
        self.begin_kernel();
    }

    /// Whether there was one.
    fn begin_kernel(&mut self) -> bool {
        for (operation, bytes) in self.waiting.pop_front().unwrap_or_default() {
            let peer = operation.peer;
            match operation.direction {
                Direction::Send => {
                    self.sends.entry(peer).or_default().push_back((operation, bytes))
                }
                Direction::Receive => self.receives.entry(peer).or_default().push_back(operation),
            }
            self.unmoved += 1;
        }
        self.unmoved > 0
    }

    pub(super) fn abort(&mut self, hardware: &Hardware) {
        self.release(hardware);
        *self = Port { health: Health::Aborted, ..Port::default() };
    }

    pub(super) fn is_idle(&self) -> bool {
        self.posted.is_empty()
    }

    fn release(&mut self, hardware: &Hardware) {
        let memory = &mut *hardware.device.0.lock();
        for Operation { address, len, .. } in self.posted.drain(..) {
            memory.containing(address, len).expect("posted memory was freed").posts -= 1;
        }
    }

    /// The peers that bytes are yet to move to or from.
    fn peers(&self) -> Vec<Rank> {
        let receivers = self.sends.iter().filter(|(_, queue)| !queue.is_empty());
        let senders = self.receives.iter().filter(|(_, queue)| !queue.is_empty());
        receivers.map(|(peer, _)| *peer).chain(senders.map(|(peer, _)| *peer)).collect()
    }
}

impl World<'_> {
    pub(super) fn move_bytes(&mut self, rank: Rank) {
        for peer in self.node(rank).port.peers() {
            let peer_has_stopped = self.node(peer).port.health == Health::Aborted;
            match self.nodes[rank.index()].port.health {
                Health::Broken => self.fail_transport(rank, None),
                Health::Working if peer_has_stopped && self.scenario.reports_stopped_peers => {
                    let blamed = self.agenda.rng.bool().then_some(peer);
                    self.fail_transport(rank, blamed);
                }
                _ => while self.move_next(rank, peer) || self.move_next(peer, rank) {},
            }
        }
    }

    pub(super) fn complete_group(&mut self, rank: Rank) {
        let node = self.node(rank);
        if node.port.health != Health::Aborted {
            node.port.release(&node.hardware);
            self.handle(rank, Input::Transferred);
        }
    }

    pub(super) fn abort_transport(&mut self, rank: Rank) {
        let node = self.node(rank);
        let peers = node.port.peers();
        node.port.abort(&node.hardware);
        peers.into_iter().for_each(|peer| self.agenda.after(Part::Transport, peer, Event::Move));
    }

    fn fail_transport(&mut self, rank: Rank, blamed: Option<Rank>) {
        self.node(rank).port.health = Health::Stalled;
        self.handle(rank, Input::TransportFailed(blamed, Error::transport("a link is down")));
    }

    /// Moves the oldest send of a pair, if its receive is posted too.
    fn move_next(&mut self, from: Rank, to: Rank) -> bool {
        let ends = self.nodes.get_disjoint_mut([from.index(), to.index()]);
        let ends = ends.expect("a transfer needs two ranks");
        if ends.iter().any(|end| end.port.health != Health::Working || end.backlog.is_some()) {
            return false;
        }
        let [sender, receiver] = ends.map(|end| &mut end.port);
        let sends = sender.sends.get_mut(&to).filter(|queue| !queue.is_empty());
        let receives = receiver.receives.get_mut(&from).filter(|queue| !queue.is_empty());
        let Some((sends, receives)) = sends.zip(receives) else { return false };
        let ((send, bytes), receive) = (sends.pop_front().unwrap(), receives.pop_front().unwrap());
        if send.len != receive.len {
            assert!(self.garbler.is_some(), "{send:?} of rank {from} has met {receive:?}");
            self.fail_transport(to, Some(from));
            return false;
        }
        // SAFETY: both ranges were live when posted, and a run ends as soon as such memory is freed.
        unsafe {
            let now = slice::from_raw_parts(send.address as *const u8, send.len);
            assert!(now == bytes, "the bytes of a send have changed since it was posted");
            slice::from_raw_parts_mut(receive.address as *mut u8, send.len).copy_from_slice(now);
        }
        for (rank, port) in [(from, sender), (to, receiver)] {
            port.unmoved -= 1;
            if port.unmoved == 0 {
                let next = if port.begin_kernel() { Event::Move } else { Event::Complete };
                self.agenda.after(Part::Transport, rank, next);
            }
        }
        true
    }
}

fn bytes_of(operation: &Operation) -> Vec<u8> {
    // SAFETY: `post` has found the range in a live allocation.
    unsafe { slice::from_raw_parts(operation.address as *const u8, operation.len).to_vec() }
}

fn overlap(one: &Operation, other: &Operation) -> bool {
    one.address < other.address + other.len && other.address < one.address + one.len
}
