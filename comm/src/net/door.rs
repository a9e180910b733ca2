//! Lets in only those who know the job's token. Until then a caller can make a rank hold only one
//! greeting of a fixed size, and can keep nobody else waiting.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::frames::time_left;

pub(crate) type Token = [u8; 32];

/// A greeting is this and the token. Every version of the protocol begins so.
const MAGIC: &[u8; 8] = b"gpushufl";
const GREETING_BYTES: usize = MAGIC.len() + size_of::<Token>();
/// The oldest caller without a greeting is dropped for a newer one.
const MAX_CALLERS: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) struct Door {
    listener: TcpListener,
    token: Token,
    callers: VecDeque<(TcpStream, Vec<u8>)>,
}

impl Door {
    pub(crate) fn open(address: IpAddr, token: Token) -> io::Result<Self> {
        let listener = TcpListener::bind((address, 0))?;
        listener.set_nonblocking(true)?;
        // A whole job may call at once, and the standard queue holds 128.
        // SAFETY: the descriptor is a listening socket's, on which this only sets the queue's length.
        unsafe { libc::listen(std::os::fd::AsRawFd::as_raw_fd(&listener), libc::SOMAXCONN) };
        Ok(Door { listener, token, callers: VecDeque::new() })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next caller who has the token, unless the deadline passes first.
    pub(crate) fn admit(&mut self, deadline: Instant) -> io::Result<Option<TcpStream>> {
        while Instant::now() < deadline {
            let has_new_caller = match self.listener.accept() {
                Ok((socket, _)) => {
                    socket.set_nonblocking(true)?;
                    self.callers.push_back((socket, Vec::new()));
                    true
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
                    ) =>
                {
                    false
                }
                Err(error) => self.callers.pop_front().map(|_| true).ok_or(error)?,
            };
            if let Some(socket) = self.hear_callers() {
                socket.set_nonblocking(false)?;
                socket.set_nodelay(true)?;
                return Ok(Some(socket));
            }
            if self.callers.len() > MAX_CALLERS {
                self.callers.pop_front();
            }
            if !has_new_caller {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(None)
    }

    fn hear_callers(&mut self) -> Option<TcpStream> {
        for _ in 0..self.callers.len() {
            let (socket, mut heard) = self.callers.pop_front()?;
            let outcome =
                (&socket).take((GREETING_BYTES - heard.len()) as u64).read_to_end(&mut heard);
            // Every byte is compared, so that the time taken says nothing of the token.
            let difference =
                heard.iter().zip(greeting(&self.token)).fold(0, |bits, (a, b)| bits | (a ^ b));
            match outcome {
                Ok(_) if heard.len() == GREETING_BYTES && std::hint::black_box(difference) == 0 => {
                    return Some(socket);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.callers.push_back((socket, heard))
                }
                _ => {}
            }
        }
        None
    }
}

pub(crate) fn knock(
    address: SocketAddr,
    token: &Token,
    deadline: Instant,
) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect_timeout(&address, time_left(deadline))?;
    socket.set_nodelay(true)?;
    socket.write_all(&greeting(token))?;
    Ok(socket)
}

fn greeting(token: &Token) -> Vec<u8> {
    [&MAGIC[..], token].concat()
}
