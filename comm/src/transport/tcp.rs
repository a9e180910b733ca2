//! One thread sends and one receives, over a connection to each peer.
//!
//! Rank `r` sends to `r + 1`, `r + 2` and so on, and receives from `r - 1`, `r - 2` and so on. So at
//! the smallest distance that is left, both ends of every transfer are at it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use gpushuffle_memory::{Buffer, Context, Stream};

use super::{Direction, Fault, Operation, Transport};
use crate::driver::spawn;
use crate::{Error, Rank, Result};

const MAX_WINDOW_BYTES: usize = 4 << 20;
const WINDOWS_PER_HOST: usize = 64;

pub(crate) struct Tcp {
    rank: Rank,
    sockets: Arc<Vec<Option<TcpStream>>>,
    workers: Vec<(Direction, Sender<Vec<Operation>>, JoinHandle<()>)>,
    outcomes: Receiver<Result<(), Fault>>,
    busy_workers: usize,
}

struct Worker {
    sockets: Arc<Vec<Option<TcpStream>>>,
    /// A GPU's bytes pass through this host memory, on this stream.
    window: Option<(Buffer, Stream)>,
}

impl Tcp {
    pub(crate) fn new(
        context: &Context,
        rank: Rank,
        sockets: Vec<Option<TcpStream>>,
    ) -> Result<Self> {
        let (report, outcomes) = channel();
        let mut tcp = Tcp {
            rank,
            sockets: Arc::new(sockets),
            workers: Vec::new(),
            outcomes,
            busy_workers: 0,
        };
        let share = context
            .limit(gpushuffle_memory::Tier::Host)
            .map_or(usize::MAX, |limit| limit / WINDOWS_PER_HOST);
        for direction in [Direction::Send, Direction::Receive] {
            let window = match context.device().is_cpu() {
                true => None,
                false => Some((
                    context.allocate_host(share.min(MAX_WINDOW_BYTES))?,
                    context.device().new_stream()?,
                )),
            };
            let (mut worker, report) =
                (Worker { sockets: tcp.sockets.clone(), window }, report.clone());
            let (give, groups) = channel::<Vec<Operation>>();
            let thread = spawn("gpushuffle-tcp", move || {
                for group in groups {
                    // SAFETY: the promise of `post`.
                    _ = report.send(
                        group.iter().try_for_each(|operation| unsafe { worker.run(operation) }),
                    );
                }
            })?;
            tcp.workers.push((direction, give, thread));
        }
        Ok(tcp)
    }
}

impl Worker {
    unsafe fn run(
        &mut self,
        &Operation { direction, peer, address, len }: &Operation,
    ) -> Result<(), Fault> {
        let mut socket = self.sockets[peer.index()].as_ref().expect("no rank sends to itself");
        let lost = |error: std::io::Error| (Some(peer), Error::transport(error));
        let Some((window, stream)) = &mut self.window else {
            // SAFETY: the CPU's device memory is the host's, and the range is this operation's.
            return unsafe {
                match direction {
                    Direction::Send => {
                        socket.write_all(std::slice::from_raw_parts(address as _, len))
                    }
                    Direction::Receive => {
                        socket.read_exact(std::slice::from_raw_parts_mut(address as _, len))
                    }
                }
            }
            .map_err(lost);
        };
        let window = window.as_mut_slice().expect("it is host memory");
        let copy = |to, from, len| {
            // SAFETY: the ranges are the operation's and the window's, and the copy ends here.
            unsafe { stream.copy(to, from, len) }
                .and_then(|()| stream.synchronize())
                .map_err(|error| (None, error.into()))
        };
        for done in (0..len).step_by(window.len()) {
            let (on_host, piece) = (window.as_mut_ptr() as usize, window.len().min(len - done));
            if direction == Direction::Send {
                copy(on_host, address + done, piece)?;
                socket.write_all(&window[..piece]).map_err(lost)?;
            } else {
                socket.read_exact(&mut window[..piece]).map_err(lost)?;
                copy(address + done, on_host, piece)?;
            }
        }
        Ok(())
    }
}

impl Transport for Tcp {
    unsafe fn post(&mut self, mut group: Vec<Operation>) -> Result<(), Fault> {
        let (own, size) = (self.rank.index(), self.sockets.len());
        group.sort_by_key(|operation| match operation.direction {
            Direction::Send => (size + operation.peer.index() - own) % size,
            Direction::Receive => (size + own - operation.peer.index()) % size,
        });
        for (direction, give, _) in &self.workers {
            let share = group.iter().filter(|operation| operation.direction == *direction).copied();
            give.send(share.collect())
                .map_err(|_| (None, Error::transport("its thread has ended")))?;
            self.busy_workers += 1;
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<bool, Fault> {
        for outcome in self.outcomes.try_iter() {
            outcome?;
            self.busy_workers -= 1;
        }
        Ok(self.busy_workers == 0)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.sockets.iter().flatten().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        for (_, give, thread) in self.workers.drain(..) {
            drop(give);
            _ = thread.join();
        }
    }
}
