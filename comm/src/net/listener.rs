//! A TCP listener that accepts only connections whose handshake has the job's token. Until then a
//! connection takes only the memory of one handshake, and delays no other connection.

use std::collections::VecDeque;
use std::io::ErrorKind::{ConnectionAborted, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::frames::time_left;
use crate::{Error, Result};

pub(crate) type Token = [u8; 32];

/// A handshake is this and the token, in every version of the protocol.
const MAGIC: &[u8; 8] = b"gpushufl";
const HANDSHAKE_BYTES: usize = MAGIC.len() + size_of::<Token>();
/// Beyond this many connections without a whole handshake, the oldest is dropped.
const MAX_PENDING: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) struct TokenListener {
    socket: TcpListener,
    token: Token,
    pending: VecDeque<(TcpStream, Vec<u8>)>,
}

impl TokenListener {
    pub(crate) fn bind(address: IpAddr, token: Token) -> Result<Self> {
        let failed = |error| Error::join(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind((address, 0)).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        // A whole job may connect at once, and the standard library's backlog is 128.
        // SAFETY: `listener` keeps the descriptor open, and a second `listen` only sets its backlog.
        unsafe { libc::listen(std::os::fd::AsRawFd::as_raw_fd(&listener), libc::SOMAXCONN) };
        Ok(TokenListener { socket: listener, token, pending: VecDeque::new() })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// The next connection that has sent the token, unless the deadline passes first.
    pub(crate) fn accept(&mut self, deadline: Instant) -> io::Result<Option<TcpStream>> {
        while Instant::now() < deadline {
            let has_new_connection = match self.socket.accept() {
                Ok((socket, _)) => {
                    socket.set_nonblocking(true)?;
                    self.pending.push_back((socket, Vec::new()));
                    true
                }
                Err(error) if matches!(error.kind(), WouldBlock | ConnectionAborted) => false,
                Err(error) => self.pending.pop_front().map(|_| true).ok_or(error)?,
            };
            if let Some(socket) = self.read_handshakes() {
                socket.set_nonblocking(false)?;
                socket.set_nodelay(true)?;
                return Ok(Some(socket));
            }
            if self.pending.len() > MAX_PENDING {
                self.pending.pop_front();
            }
            if !has_new_connection {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(None)
    }

    fn read_handshakes(&mut self) -> Option<TcpStream> {
        for _ in 0..self.pending.len() {
            let (socket, mut received) = self.pending.pop_front()?;
            let outcome = (&socket)
                .take((HANDSHAKE_BYTES - received.len()) as u64)
                .read_to_end(&mut received);
            // Every byte is compared, so that the time taken says nothing of the token.
            let difference =
                received.iter().zip(handshake(&self.token)).fold(0, |bits, (a, b)| bits | (a ^ b));
            match outcome {
                Ok(_)
                    if received.len() == HANDSHAKE_BYTES
                        && std::hint::black_box(difference) == 0 =>
                {
                    return Some(socket);
                }
                Err(error) if error.kind() == WouldBlock => {
                    self.pending.push_back((socket, received))
                }
                _ => {}
            }
        }
        None
    }
}

pub(crate) fn connect_with_token(
    address: SocketAddr,
    token: &Token,
    deadline: Instant,
) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect_timeout(&address, time_left(deadline))?;
    socket.set_nodelay(true)?;
    socket.write_all(&handshake(token))?;
    Ok(socket)
}

fn handshake(token: &Token) -> Vec<u8> {
    [&MAGIC[..], token].concat()
}
