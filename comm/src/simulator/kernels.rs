//! How NCCL before 2.29.7 cuts a group into kernels. A kernel's calls run at once, and the next
//! kernel begins when all of them have ended.

use std::collections::{BTreeMap, VecDeque};

use crate::Rank;
use crate::transport::{Direction, TransportCall, nccl_groups};

/// At each distance in turn, a kernel takes the next send to the rank that far ahead and the next
/// receive from the rank that far behind, until it has `budget` such pairs. The kernel after it
/// starts at the first distance again.
pub(super) fn kernels(
    group: Vec<TransportCall>,
    (rank, size): (Rank, usize),
    budget: usize,
) -> Vec<Vec<TransportCall>> {
    let mut by_distance = BTreeMap::<usize, [VecDeque<TransportCall>; 2]>::new();
    for call in group {
        let (from, to) = match call.direction {
            Direction::Send => (rank, call.peer),
            Direction::Receive => (call.peer, rank),
        };
        let queues = by_distance.entry((to.index() + size - from.index()) % size).or_default();
        queues[call.direction as usize].push_back(call);
    }
    let mut kernels = Vec::new();
    while !by_distance.is_empty() {
        let (mut kernel, mut room) = (Vec::new(), budget);
        while room > 0 && !by_distance.is_empty() {
            for queues in by_distance.values_mut().take(room) {
                kernel.extend(queues.iter_mut().filter_map(VecDeque::pop_front));
                room -= 1;
            }
            by_distance.retain(|_, queues| queues.iter().any(|queue| !queue.is_empty()));
        }
        kernels.push(kernel);
    }
    kernels
}

/// Whether a round of these transfers ends, if each rank posts its share as `shape` groups it.
fn round_ends(
    transfers: &[(usize, usize)],
    (size, budget): (usize, usize),
    shape: impl Fn(Vec<TransportCall>) -> Vec<Vec<TransportCall>>,
) -> bool {
    let call =
        |direction, peer| TransportCall { direction, peer: Rank(peer as u32), address: 0, len: 1 };
    let mut shares = vec![Vec::new(); size];
    for &(from, to) in transfers {
        shares[from].push(call(Direction::Send, to));
        shares[to].push(call(Direction::Receive, from));
    }
    let mut queues = Vec::from_iter(Rank::all(size).zip(shares).map(|(rank, share)| {
        let groups = shape(share).into_iter();
        VecDeque::from_iter(groups.flat_map(|group| kernels(group, (rank, size), budget)))
    }));
    let mut left = transfers.to_vec();
    loop {
        let before = left.len();
        left.retain(|&(from, to)| {
            let ends = [(from, Direction::Send, to), (to, Direction::Receive, from)];
            let [Some(send), Some(receive)] = ends.map(|(rank, direction, peer)| {
                let is_it =
                    |own: &TransportCall| own.direction == direction && own.peer.index() == peer;
                queues[rank].front()?.iter().position(is_it)
            }) else {
                return true;
            };
            for (rank, at) in [(from, send), (to, receive)] {
                queues[rank][0].remove(at);
                queues[rank].retain(|kernel| !kernel.is_empty());
            }
            false
        });
        if left.len() == before {
            return left.is_empty();
        }
    }
}

#[test]
fn one_group_for_a_round_can_hang_and_our_groups_cannot() {
    let mut hangs = 0;
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (size, budget) = (rng.usize(2..7), rng.usize(1..6));
        let pairs = (0..rng.usize(1..60)).map(|_| (rng.usize(..size), rng.usize(..size)));
        let transfers = Vec::from_iter(pairs.filter(|(from, to)| from != to));
        assert!(round_ends(&transfers, (size, budget), nccl_groups), "seed {seed}");
        hangs += usize::from(!round_ends(&transfers, (size, budget), |share| vec![share]));
    }
    assert!(hangs > 0);
}
