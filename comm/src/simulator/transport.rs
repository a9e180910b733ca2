//! A transport as strict as NCCL: unbuffered, ordered per pair, size-checked, late, and one kernel
//! at a time.

use std::collections::{BTreeMap, VecDeque};
use std::slice;

use super::events::{Component, Event};
use super::hardware::Hardware;
use super::simulation::Simulation;
use crate::protocol::Input;
use crate::transport::{Direction, TransportCall};
use crate::{Error, Rank};

/// One rank's end of the simulated transport.
#[derive(Default)]
pub(super) struct Endpoint {
    /// The memory of the posted group, which stays in use until all of the group is complete.
    posted: Vec<TransportCall>,
    /// The kernels that have not begun. Each call has a copy of its bytes at the time of the post.
    waiting: VecDeque<Vec<(TransportCall, Vec<u8>)>>,
    /// What the running kernel has not moved yet, by peer.
    sends: BTreeMap<Rank, VecDeque<(TransportCall, Vec<u8>)>>,
    receives: BTreeMap<Rank, VecDeque<TransportCall>>,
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

impl Endpoint {
    pub(super) fn post(
        &mut self,
        kernels: Vec<Vec<TransportCall>>,
        hardware: &Hardware,
        checks_stream: bool,
    ) {
        let group = kernels.concat();
        assert!(self.health != Health::Aborted, "a post after the abort");
        assert!(
            self.posted.is_empty() && !group.is_empty(),
            "an empty post, or one before the last is complete"
        );
        for (index, call) in group.iter().enumerate() {
            let memory = &mut *hardware.device.0.lock();
            let allocation = memory.containing(call.address, call.len);
            let allocation = allocation.expect("posted memory is not live device memory");
            let is_send = call.direction == Direction::Send;
            assert!(is_send || !allocation.is_callers, "a receive into the caller's memory");
            assert!(
                !group[..index].iter().any(|other| overlap(call, other)),
                "posted ranges overlap"
            );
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

    /// Returns whether there was a kernel to begin.
    fn begin_kernel(&mut self) -> bool {
        for (call, bytes) in self.waiting.pop_front().unwrap_or_default() {
            let peer = call.peer;
            match call.direction {
                Direction::Send => self.sends.entry(peer).or_default().push_back((call, bytes)),
                Direction::Receive => self.receives.entry(peer).or_default().push_back(call),
            }
            self.unmoved += 1;
        }
        self.unmoved > 0
    }

    pub(super) fn abort(&mut self, hardware: &Hardware) {
        self.release(hardware);
        *self = Endpoint { health: Health::Aborted, ..Endpoint::default() };
    }

    pub(super) fn is_idle(&self) -> bool {
        self.posted.is_empty()
    }

    fn release(&mut self, hardware: &Hardware) {
        let memory = &mut *hardware.device.0.lock();
        for TransportCall { address, len, .. } in self.posted.drain(..) {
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

impl Simulation<'_> {
    pub(super) fn move_bytes(&mut self, rank: Rank) {
        for peer in self.node(rank).endpoint.peers() {
            let peer_has_stopped = self.node(peer).endpoint.health == Health::Aborted;
            match self.nodes[rank.index()].endpoint.health {
                Health::Broken => self.fail_transport(rank, None),
                Health::Working if peer_has_stopped && self.scenario.reports_stopped_peers => {
                    let blamed = self.events.rng.bool().then_some(peer);
                    self.fail_transport(rank, blamed);
                }
                _ => while self.move_next(rank, peer) || self.move_next(peer, rank) {},
            }
        }
    }

    pub(super) fn complete_group(&mut self, rank: Rank) {
        let node = self.node(rank);
        if node.endpoint.health != Health::Aborted {
            node.endpoint.release(&node.hardware);
            self.handle(rank, Input::Transferred);
        }
    }

    pub(super) fn abort_transport(&mut self, rank: Rank) {
        let node = self.node(rank);
        let peers = node.endpoint.peers();
        node.endpoint.abort(&node.hardware);
        peers
            .into_iter()
            .for_each(|peer| self.events.after(Component::Transport, peer, Event::Move));
    }

    fn fail_transport(&mut self, rank: Rank, blamed: Option<Rank>) {
        self.node(rank).endpoint.health = Health::Stalled;
        self.handle(rank, Input::TransportFailed(blamed, Error::transport("a link is down")));
    }

    /// Moves the oldest send of a pair, if its receive is posted too.
    fn move_next(&mut self, from: Rank, to: Rank) -> bool {
        let ends = self.nodes.get_disjoint_mut([from.index(), to.index()]);
        let ends = ends.expect("a transfer needs two ranks");
        if ends
            .iter()
            .any(|end| end.endpoint.health != Health::Working || end.paused_events.is_some())
        {
            return false;
        }
        let [sender, receiver] = ends.map(|end| &mut end.endpoint);
        let sends = sender.sends.get_mut(&to).filter(|queue| !queue.is_empty());
        let receives = receiver.receives.get_mut(&from).filter(|queue| !queue.is_empty());
        let Some((sends, receives)) = sends.zip(receives) else { return false };
        let ((send, bytes), receive) = (sends.pop_front().unwrap(), receives.pop_front().unwrap());
        if send.len != receive.len {
            assert!(self.mutator.is_some(), "{send:?} of rank {from} has met {receive:?}");
            self.fail_transport(to, Some(from));
            return false;
        }
        // SAFETY: `post` found each range in a live allocation of its own rank, so they do not overlap,
        // and `check_limits` ends the run in the event that frees posted memory.
        unsafe {
            let now = slice::from_raw_parts(send.address as *const u8, send.len);
            assert!(now == bytes, "the bytes of a send have changed since it was posted");
            slice::from_raw_parts_mut(receive.address as *mut u8, send.len).copy_from_slice(now);
        }
        for (rank, endpoint) in [(from, sender), (to, receiver)] {
            endpoint.unmoved -= 1;
            if endpoint.unmoved == 0 {
                let next = if endpoint.begin_kernel() { Event::Move } else { Event::Complete };
                self.events.after(Component::Transport, rank, next);
            }
        }
        true
    }
}

fn bytes_of(call: &TransportCall) -> Vec<u8> {
    // SAFETY: only `post` calls this, after it has found the range in a live, initialized allocation.
    unsafe { slice::from_raw_parts(call.address as *const u8, call.len).to_vec() }
}

fn overlap(one: &TransportCall, other: &TransportCall) -> bool {
    one.address < other.address + other.len && other.address < one.address + one.len
}
