//! Reads and writes frames: a little-endian u32 length, and then a value in postcard's encoding.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER_BYTES: usize = 4;

pub(crate) fn append(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    out.extend([0; HEADER_BYTES]);
    postcard::to_io(value, &mut *out).expect("every message can be encoded");
    let len = (out.len() - start - HEADER_BYTES) as u32;
    out[start..][..HEADER_BYTES].copy_from_slice(&len.to_le_bytes());
}

/// The value at the start of `bytes` and the bytes that it took, once all of it is there.
pub(crate) fn parse<T: DeserializeOwned>(
    bytes: &[u8],
    limit: usize,
) -> io::Result<Option<(T, usize)>> {
    let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let Some(body) = rest.get(..length(*header, limit)?) else { return Ok(None) };
    Ok(Some((decode(body)?, HEADER_BYTES + body.len())))
}

pub(crate) fn write(
    mut socket: &TcpStream,
    value: &impl Serialize,
    deadline: Instant,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    socket.set_write_timeout(Some(time_left(deadline)))?;
    socket.write_all(&bytes)
}

/// Reads one frame and nothing after it.
pub(crate) fn read<T: DeserializeOwned>(
    mut socket: &TcpStream,
    limit: usize,
    deadline: Instant,
) -> io::Result<T> {
    let mut header = [0; HEADER_BYTES];
    socket.set_read_timeout(Some(time_left(deadline)))?;
    socket.read_exact(&mut header).map_err(clarify)?;
    let mut body = vec![0; length(header, limit)?];
    socket.read_exact(&mut body).map_err(clarify)?;
    decode(&body)
}

/// Whether the other end has closed and left nothing to read. This never blocks.
pub(crate) fn has_ended(socket: &TcpStream) -> bool {
    peek(socket) == Some(0)
}

/// Whether a read would find a byte or the end.
pub(crate) fn is_readable(socket: &TcpStream) -> bool {
    peek(socket).is_some()
}

/// One if a byte can be read, zero if the connection has ended, and None if a read would block.
fn peek(socket: &TcpStream) -> Option<isize> {
    let (mut byte, flags) = (0u8, libc::MSG_PEEK | libc::MSG_DONTWAIT);
    // SAFETY: `socket` keeps the descriptor open, and `byte` has room for the one byte asked for.
    match unsafe { libc::recv(socket.as_raw_fd(), (&raw mut byte).cast(), 1, flags) } {
        -1 => match io::Error::last_os_error().kind() {
            ErrorKind::WouldBlock | ErrorKind::Interrupted => None,
            _ => Some(0),
        },
        len => Some(len),
    }
}

/// The time until the deadline, but never zero, which sockets refuse as a timeout.
pub(crate) fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}

fn clarify(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::other("its connection has closed"),
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => error,
    }
}

fn length(header: [u8; HEADER_BYTES], limit: usize) -> io::Result<usize> {
    match u32::from_le_bytes(header) as usize {
        len if len <= limit => Ok(len),
        len => {
            Err(io::Error::other(format!("a message of {len} bytes is over the limit of {limit}")))
        }
    }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(body) {
        Ok((value, [])) => Ok(value),
        _ => Err(io::Error::other("a message is malformed")),
    }
}
