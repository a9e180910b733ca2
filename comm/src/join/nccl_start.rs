//! Ranks tell each other whether NCCL has started, so that all use it or none does.

use std::cell::RefCell;
use std::net::TcpStream;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::wire::{MAX_BYTES, MESSAGE_TIMEOUT};
use crate::net::frames;
use crate::{Error, Rank, Result};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum StartOutcome {
    Started,
    Failed(String),
    /// It stopped waiting because another rank had failed.
    GaveUp,
}

/// Returns what `start` made if it worked on every rank, and else a reason that is the same on all.
///
/// `start` must call its argument while it waits, and return when that fails. The outer error means
/// that a rank has gone.
pub(super) fn start_on_all<T>(
    control: &[Option<TcpStream>],
    deadline: Instant,
    start: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<T>,
) -> Result<Result<T, String>> {
    let outcomes = RefCell::new(vec![None; control.len()]);
    let peers = || control.iter().enumerate().filter_map(|(at, own)| Some((at, own.as_ref()?)));
    let read_outcome = |(peer, socket): (usize, &TcpStream), deadline| {
        if outcomes.borrow()[peer].is_none() {
            let outcome =
                frames::read::<StartOutcome>(socket, MAX_BYTES, deadline).map_err(|error| {
                    let message = format!("{error} while this rank waited for NCCL");
                    Error::PeerLost { rank: Rank(peer as u32), message }
                })?;
            outcomes.borrow_mut()[peer] = Some(outcome);
        }
        Ok::<(), Error>(())
    };
    let has_any_failed =
        || outcomes.borrow().iter().flatten().any(|outcome| *outcome != StartOutcome::Started);
    let started = start(&|| {
        peers()
            .filter(|(_, socket)| frames::is_readable(socket))
            .try_for_each(|peer| read_outcome(peer, Instant::now() + MESSAGE_TIMEOUT))?;
        match has_any_failed() || Instant::now() >= deadline {
            true => Err(Error::join("NCCL did not connect in time")),
            false => Ok(()),
        }
    });
    let own = match &started {
        Ok(_) => StartOutcome::Started,
        Err(lost @ Error::PeerLost { .. }) => return Err(lost.clone()),
        Err(_) if has_any_failed() => StartOutcome::GaveUp,
        Err(error) => StartOutcome::Failed(error.to_string()),
    };
    // A peer that has gone is noticed when its outcome is read.
    peers()
        .for_each(|(_, socket)| _ = frames::write(socket, &own, Instant::now() + MESSAGE_TIMEOUT));
    let deadline = deadline.max(Instant::now()) + 2 * MESSAGE_TIMEOUT;
    peers().try_for_each(|peer| read_outcome(peer, deadline))?;

    let reason = outcomes.take().into_iter().enumerate().find_map(|(rank, outcome)| {
        let StartOutcome::Failed(why) = outcome.unwrap_or_else(|| own.clone()) else { return None };
        Some(format!("rank {rank} cannot start NCCL: {why}"))
    });
    Ok(match reason {
        Some(reason) => Err(reason),
        None => Ok(started?),
    })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;

    #[derive(Clone, Copy)]
    enum Start {
        Works,
        Fails,
        Waits,
        Dies,
    }

    fn run_ranks<const N: usize>(starts: [Start; N]) -> [String; N] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sockets = [(); N].map(|()| Vec::from_iter((0..N).map(|_| None)));
        for (one, other) in (0..N).flat_map(|one| (0..one).map(move |other| (one, other))) {
            sockets[one][other] = Some(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
            sockets[other][one] = Some(listener.accept().unwrap().0);
        }
        let (mut sockets, deadline) =
            (sockets.into_iter(), Instant::now() + Duration::from_secs(600));
        let threads = starts.map(|start| {
            let control = sockets.next().unwrap();
            std::thread::spawn(move || {
                let outcome = start_on_all(&control, deadline, |may_wait| match start {
                    Start::Works => Ok(()),
                    Start::Fails => Err(Error::transport("no network")),
                    Start::Dies => Err(Error::PeerLost { rank: Rank(9), message: String::new() }),
                    Start::Waits => loop {
                        may_wait()?;
                        std::thread::yield_now();
                    },
                });
                match outcome {
                    Ok(Ok(())) => "started".to_owned(),
                    Ok(Err(reason)) => reason,
                    Err(error) => error.to_string(),
                }
            })
        });
        threads.map(|thread| thread.join().unwrap())
    }

    #[test]
    fn all_ranks_start_or_all_give_the_same_reason() {
        assert_eq!(run_ranks([Start::Works; 3]), ["started"; 3]);
        let all = run_ranks([Start::Waits, Start::Works, Start::Fails, Start::Waits]);
        assert!(all[0].starts_with("rank 2 cannot start NCCL") && all[0].ends_with("no network"));
        assert!(all.iter().all(|reason| *reason == all[0]), "{all:?}");
    }

    #[test]
    fn a_rank_that_dies_is_no_reason_to_fall_back() {
        for start in [Start::Works, Start::Waits] {
            assert!(run_ranks([start, Start::Dies])[0].starts_with("rank 1 is gone"));
        }
    }
}
