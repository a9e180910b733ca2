//! A member's side of joining: it sends the root a request, and waits for the job's configuration.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use gpushuffle_memory::Context;

use super::mesh::{Mesh, why_not_nccl};
use super::wire::{JoinRequest, JoinResponse, MAX_BYTES, MESSAGE_TIMEOUT};
use super::{CommunicatorOptions, RootAddress, YEAR};
use crate::net::listener::{Token, TokenListener, connect_with_token};
use crate::net::{frames, interfaces};
use crate::protocol::message::VERSION;
use crate::{Communicator, Error, Result};

/// A member whose request the root has acknowledged.
pub(super) struct PendingJoin {
    root: TcpStream,
    listener: TokenListener,
    token: Token,
    response_deadline: Instant,
    join_timeout: Duration,
}

pub(super) enum RequestError {
    /// No root at the address accepted the token in time.
    Unanswered(io::Error),
    /// A retry would not help.
    Fatal(Error),
}

impl From<io::Error> for RequestError {
    fn from(error: io::Error) -> Self {
        RequestError::Unanswered(error)
    }
}

pub(super) fn request_join(
    options: &CommunicatorOptions,
    context: &Context,
    address: &RootAddress,
    timeout: Duration,
) -> Result<PendingJoin, RequestError> {
    let chosen = options.interface.as_deref().map(interfaces::address_of).transpose();
    let chosen = chosen.map_err(RequestError::Fatal)?;
    // Loading NCCL can take seconds, so it comes before the root's time to answer starts.
    let why_not_nccl = why_not_nccl(context);
    let deadline = Instant::now() + timeout;
    let root = connect_with_token(address.socket, &address.token, deadline)?;
    let interface = chosen.unwrap_or(root.local_addr()?.ip());
    let listener = TokenListener::bind(interface, address.token).map_err(RequestError::Fatal)?;
    let CommunicatorOptions { rank, size, join_timeout, .. } = *options;
    let request = JoinRequest {
        rank,
        size,
        address: listener.address()?,
        capacity: context.device_capacity(),
        why_not_nccl,
    };
    frames::write(&root, &VERSION, deadline)?;
    frames::write(&root, &request, deadline)?;
    let time_left: Duration = frames::read(&root, MAX_BYTES, deadline)?;
    let response_deadline = Instant::now() + time_left.min(YEAR) + 4 * MESSAGE_TIMEOUT;
    Ok(PendingJoin { root, listener, token: address.token, response_deadline, join_timeout })
}

/// The error for a root that acknowledged the request and then did not respond.
pub(super) fn root_has_gone(error: io::Error) -> Error {
    Error::join(format!("rank 0 has gone: {error}"))
}

impl PendingJoin {
    pub(super) fn response(&self) -> io::Result<JoinResponse> {
        frames::read(&self.root, MAX_BYTES, self.response_deadline)
    }

    pub(super) fn finish(self, context: &Context, response: JoinResponse) -> Result<Communicator> {
        let (PendingJoin { root, listener, token, join_timeout, .. }, config) = (self, response?);
        if !(1..config.addresses.len()).contains(&config.rank.index()) {
            return Err(Error::join("rank 0 gave a rank that is not in the job"));
        }
        let control =
            [Some(root)].into_iter().chain((1..config.addresses.len()).map(|_| None)).collect();
        Mesh { listener, token, control, config, join_timeout }.connect(context)
    }
}
