//! The thread that carries control messages over a connection to each peer.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token, Waker};

use super::frames;
use crate::driver::{Links, spawn};
use crate::protocol::Input;
use crate::protocol::message::{MAX_MESSAGE_BYTES, Message};
use crate::{Error, Rank, Result};

/// Closing a socket with unread bytes can lose the last ones sent. So a rank that leaves reads on
/// until its peers have closed too, or for this long.
const LINGER: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 64 << 10;

pub(crate) struct TcpLinks {
    outgoing: Option<Sender<(Rank, Message)>>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

struct Connection {
    socket: mio::net::TcpStream,
    unparsed: Vec<u8>,
    unsent: Vec<u8>,
    sent: usize,
}

impl TcpLinks {
    pub(crate) fn start(sockets: Vec<Option<TcpStream>>, inputs: Sender<Input>) -> Result<Self> {
        let poll = Poll::new().map_err(Error::join)?;
        let waker = Waker::new(poll.registry(), Token(sockets.len())).map_err(Error::join)?;
        let register = |(rank, socket): (usize, Option<TcpStream>)| {
            let Some(socket) = socket else { return Ok(None) };
            socket.set_nonblocking(true)?;
            let mut socket = mio::net::TcpStream::from_std(socket);
            poll.registry().register(
                &mut socket,
                Token(rank),
                Interest::READABLE | Interest::WRITABLE,
            )?;
            Ok(Some(Connection { socket, unparsed: Vec::new(), unsent: Vec::new(), sent: 0 }))
        };
        let connections = sockets
            .into_iter()
            .enumerate()
            .map(register)
            .collect::<io::Result<_>>()
            .map_err(Error::join)?;
        let (outgoing, queued) = channel();
        let thread =
            spawn("gpushuffle-links", move || run_links(poll, connections, &queued, &inputs))?;
        Ok(TcpLinks { outgoing: Some(outgoing), waker, thread: Some(thread) })
    }
}

impl Links for TcpLinks {
    fn send(&mut self, to: Rank, message: Message) {
        _ = self.outgoing.as_ref().map(|outgoing| outgoing.send((to, message)));
        _ = self.waker.wake();
    }
}

impl Drop for TcpLinks {
    fn drop(&mut self) {
        self.outgoing = None;
        _ = self.waker.wake();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run_links(
    mut poll: Poll,
    mut connections: Vec<Option<Connection>>,
    queued: &Receiver<(Rank, Message)>,
    inputs: &Sender<Input>,
) {
    let (mut events, mut leave_by) = (Events::with_capacity(256), None);
    let mut scratch = vec![0; READ_BYTES];
    while leave_by
        .is_none_or(|deadline| Instant::now() < deadline && connections.iter().any(Option::is_some))
    {
        if poll
            .poll(&mut events, leave_by.map(frames::time_left))
            .is_err_and(|e| e.kind() != ErrorKind::Interrupted)
        {
            return;
        }
        let mut touched = Vec::from_iter(events.iter().map(|event| event.token().0));
        loop {
            match queued.try_recv() {
                Ok((to, message)) => {
                    connections[to.index()]
                        .iter_mut()
                        .for_each(|to| frames::append(&mut to.unsent, &message));
                    touched.push(to.index());
                }
                Err(TryRecvError::Disconnected) if leave_by.is_none() => {
                    leave_by = Some(Instant::now() + LINGER);
                    touched.extend(0..connections.len());
                }
                Err(_) => break,
            }
        }
        touched.sort();
        touched.dedup();
        for index in touched {
            let Some(Some(connection)) = connections.get_mut(index) else { continue };
            let rank = Rank(index as u32);
            // What has arrived is read even if writing fails, since it may give the cause.
            let flushed = connection.flush(leave_by.is_some());
            let read = connection
                .read(&mut scratch, |message| _ = inputs.send(Input::Message(rank, message)));
            if let Err(error) = read.and(flushed) {
                _ = inputs.send(Input::Disconnected(rank, error.to_string()));
                connections[index] = None;
            }
        }
    }
}

impl Connection {
    fn flush(&mut self, is_leaving: bool) -> io::Result<()> {
        while self.sent < self.unsent.len() {
            let Some(written) = unless_blocked(|| self.socket.write(&self.unsent[self.sent..]))?
            else {
                return Ok(());
            };
            self.sent += written;
        }
        (self.unsent, self.sent) = (Vec::new(), 0);
        if is_leaving {
            _ = self.socket.shutdown(Shutdown::Write);
        }
        Ok(())
    }

    fn read(&mut self, scratch: &mut [u8], mut deliver: impl FnMut(Message)) -> io::Result<()> {
        while let Some(len) = unless_blocked(|| self.socket.read(scratch))? {
            if len == 0 {
                return Err(io::Error::other("its connection has closed"));
            }
            self.unparsed.extend(&scratch[..len]);
            let mut parsed = 0;
            while let Some((message, len)) =
                frames::parse(&self.unparsed[parsed..], MAX_MESSAGE_BYTES)?
            {
                deliver(message);
                parsed += len;
            }
            if parsed > 0 {
                self.unparsed = self.unparsed.split_off(parsed);
            }
        }
        Ok(())
    }
}

fn unless_blocked(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<Option<usize>> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            outcome => return outcome.map(Some),
        }
    }
}
