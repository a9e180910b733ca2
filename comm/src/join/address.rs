//! Where a job's root listens, and the token that authenticates a rank.

use std::fmt;
use std::net::SocketAddr;

use crate::net::listener::Token;
use crate::{Error, Result};

/// All that a rank needs to join a job. It holds a secret, so pass it only to the job's ranks.
#[derive(Clone, PartialEq, Eq)]
pub struct RootAddress {
    pub(super) socket: SocketAddr,
    pub(super) token: Token,
}

const PREFIX: &[u8] = b"gpushuffle root 1:";

impl RootAddress {
    /// Opaque bytes for [`RootAddress::from_bytes`].
    pub fn to_bytes(&self) -> Vec<u8> {
        [PREFIX, &self.token, self.socket.to_string().as_bytes()].concat()
    }

    /// Parses the bytes of [`RootAddress::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (token, socket) = bytes.strip_prefix(PREFIX)?.split_first_chunk()?;
            Some(RootAddress { socket: str::from_utf8(socket).ok()?.parse().ok()?, token: *token })
        };
        parse().ok_or_else(|| Error::invalid("the bytes are not a root address"))
    }

    /// Where the root listens.
    pub fn socket_address(&self) -> SocketAddr {
        self.socket
    }
}

impl fmt::Debug for RootAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RootAddress({})", self.socket)
    }
}
