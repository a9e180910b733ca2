//! Barrier, broadcast and all-gather.

mod common;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use common::{on_every_job, pattern};
use gpushuffle_comm::{Error, Rank};

const LENS: [usize; 5] = [0, 1, 16 << 10, (16 << 10) + 1, (3 << 20) + 5];

#[test]
fn a_barrier_waits_for_every_rank() {
    static ARRIVALS: AtomicUsize = AtomicUsize::new(0);
    on_every_job(4, |own| {
        for late in 0..4 {
            if own.rank() == Rank(late) {
                std::thread::sleep(Duration::from_millis(10));
            }
            let earlier = ARRIVALS.fetch_add(1, SeqCst);
            own.barrier().unwrap();
            assert!(ARRIVALS.load(SeqCst) >= (earlier + 1).next_multiple_of(4));
        }
    });
}

#[test]
fn any_rank_broadcasts_any_length() {
    on_every_job(3, |own| {
        for (len, root) in LENS.into_iter().zip((0..3).cycle()) {
            let bytes = own.broadcast(Rank(root), &pattern(len, own.rank().index())).unwrap();
            assert!(bytes == pattern(len, root as usize), "{len} bytes from rank {root}");
        }
        assert!(matches!(own.broadcast(Rank(3), &[]), Err(Error::InvalidArgument { .. })));
    });
}

#[test]
fn an_all_gather_takes_small_and_large_shares_together() {
    for size in [1, 2, 5] {
        on_every_job(size, |own| {
            for turn in [0, 3] {
                let share = |rank: usize| pattern(LENS[(rank + turn) % LENS.len()], rank);
                let all = own.all_gather(&share(own.rank().index())).unwrap();
                assert!(all == Vec::from_iter((0..own.size()).map(share)));
            }
        });
    }
}

#[test]
fn differing_calls_fail_everywhere_and_the_next_works() {
    on_every_job(3, |own| {
        let is_odd_one = own.rank() == Rank(2);
        let outcome = if is_odd_one { own.all_gather(&[]).map(drop) } else { own.barrier() };
        let Err(Error::Mismatch { difference }) = outcome else { panic!("{outcome:?}") };
        assert_eq!(difference, "the call is a barrier on rank 0 and an all-gather on rank 2");
        own.barrier().unwrap();
    });
}

#[test]
fn a_rank_that_leaves_ends_the_waits_of_all() {
    on_every_job(3, |own| {
        // Rank 2 never comes to the barrier, and rank 1 leaves while it waits there.
        let outcome = std::thread::scope(|scope| match own.rank().0 {
            2 => own.exchange(0, []).wait(Duration::MAX),
            rank => {
                let waiting = scope.spawn(|| own.barrier());
                if rank == 1 {
                    own.leave();
                }
                waiting.join().unwrap()
            }
        });
        assert!(matches!(outcome, Err(Error::PeerLost { rank: Rank(1), .. })), "{outcome:?}");
        assert!(own.barrier().is_err());
    });
}
