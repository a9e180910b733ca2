//! The TCP transport: one thread sends and one receives, over a connection to each peer.
//!
//! Rank `r` sends to `r + 1`, `r + 2` and so on, and receives from `r - 1`, `r - 2` and so on. So the
//! transfers at the smallest remaining distance always have both ends running, and none deadlocks.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use gpushuffle_memory::{Buffer, Context, Stream};

use super::{Direction, Transport, TransportCall, TransportError};
use crate::driver::spawn;
use crate::{Error, Rank, Result};

const MAX_BOUNCE_BYTES: usize = 4 << 20;
const BOUNCE_HOST_DIVISOR: usize = 64;

pub(crate) struct Tcp {
    rank: Rank,
    sockets: Arc<Vec<Option<TcpStream>>>,
    workers: Vec<(Direction, Sender<Vec<TransportCall>>, JoinHandle<()>)>,
    outcomes: Receiver<Result<(), TransportError>>,
    busy_workers: usize,
}

struct Worker {
    sockets: Arc<Vec<Option<TcpStream>>>,
    /// A GPU's bytes pass through this host memory, on this stream.
    bounce_buffer: Option<(Buffer, Stream)>,
}

impl Tcp {
    pub(crate) fn new(
        context: &Context,
        rank: Rank,
        sockets: Vec<Option<TcpStream>>,
    ) -> Result<Self> {
        let (report, outcomes) = channel();
        let sockets = Arc::new(sockets);
        let mut tcp = Tcp { rank, sockets, workers: Vec::new(), outcomes, busy_workers: 0 };
        let share = context
            .limit(gpushuffle_memory::Tier::Host)
            .map_or(usize::MAX, |limit| limit / BOUNCE_HOST_DIVISOR);
        for direction in [Direction::Send, Direction::Receive] {
            let bounce_buffer = match context.device().is_cpu() {
                true => None,
                false => Some((
                    context.allocate_host(share.min(MAX_BOUNCE_BYTES))?,
                    context.device().new_stream()?,
                )),
            };
            let (mut worker, report) =
                (Worker { sockets: tcp.sockets.clone(), bounce_buffer }, report.clone());
            let (to_worker, groups) = channel::<Vec<TransportCall>>();
            let thread = spawn("gpushuffle-tcp", move || {
                for group in groups {
                    // SAFETY: the calls come from `post`, whose caller keeps their ranges until `poll`
                    // has seen this report, or until `drop` has joined this thread.
                    _ = report.send(group.iter().try_for_each(|call| unsafe { worker.run(call) }));
                }
            })?;
            tcp.workers.push((direction, to_worker, thread));
        }
        Ok(tcp)
    }
}

impl Worker {
    /// # Safety
    /// The call's range must be device memory that stays allocated, and that nothing else writes,
    /// until this returns.
    unsafe fn run(
        &mut self,
        &TransportCall { direction, peer, address, len }: &TransportCall,
    ) -> Result<(), TransportError> {
        let mut socket = self.sockets[peer.index()].as_ref().expect("no rank sends to itself");
        let lost = |error: std::io::Error| (Some(peer), Error::transport(error));
        let Some((bounce_buffer, stream)) = &mut self.bounce_buffer else {
            // SAFETY: without a bounce buffer the device is the CPU, so the range is host memory. The
            // caller keeps it allocated and otherwise unwritten.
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
        let bounce_buffer = bounce_buffer.as_mut_slice().expect("it is host memory");
        let copy = |to, from, len| {
            // SAFETY: one range is within the call's and the other within the bounce buffer. Both
            // stay allocated until the stream has been waited for, just below.
            unsafe { stream.copy(to, from, len) }
                .and_then(|()| stream.synchronize())
                .map_err(|error| (None, error.into()))
        };
        for done in (0..len).step_by(bounce_buffer.len()) {
            let (on_host, piece) =
                (bounce_buffer.as_mut_ptr() as usize, bounce_buffer.len().min(len - done));
            if direction == Direction::Send {
                copy(on_host, address + done, piece)?;
                socket.write_all(&bounce_buffer[..piece]).map_err(lost)?;
            } else {
                socket.read_exact(&mut bounce_buffer[..piece]).map_err(lost)?;
                copy(address + done, on_host, piece)?;
            }
        }
        Ok(())
    }
}

impl Transport for Tcp {
    unsafe fn post(&mut self, mut group: Vec<TransportCall>) -> Result<(), TransportError> {
        let (own, size) = (self.rank.index(), self.sockets.len());
        group.sort_by_key(|call| match call.direction {
            Direction::Send => (size + call.peer.index() - own) % size,
            Direction::Receive => (size + own - call.peer.index()) % size,
        });
        for (direction, to_worker, _) in &self.workers {
            let share = group.iter().filter(|call| call.direction == *direction).copied();
            to_worker
                .send(share.collect())
                .map_err(|_| (None, Error::transport("a TCP worker thread has ended")))?;
            self.busy_workers += 1;
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<bool, TransportError> {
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
        for (_, to_worker, thread) in self.workers.drain(..) {
            drop(to_worker);
            _ = thread.join();
        }
    }
}
