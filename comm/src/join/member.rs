//! The other ranks' side of joining.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use gpushuffle_memory::Context;

use super::mesh::{Mesh, lacks_nccl};
use super::wire::{ANSWER_TIME, MAX_BYTES, Request, Verdict};
use super::{CommunicatorOptions, RootAddress, YEAR};
use crate::net::door::{Door, Token, knock};
use crate::net::{frames, interfaces};
use crate::protocol::message::VERSION;
use crate::{Communicator, Error, Result};

/// A rank that the root has heard.
pub(super) struct Heard {
    root: TcpStream,
    door: Door,
    token: Token,
    verdict_by: Instant,
    join_timeout: Duration,
}

pub(super) enum CallError {
    /// Nobody at the address answered to its token in time.
    Unanswered(io::Error),
    /// Calling again would not help.
    Own(Error),
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        CallError::Unanswered(error)
    }
}

pub(super) fn call(
    options: &CommunicatorOptions,
    context: &Context,
    address: &RootAddress,
    patience: Duration,
) -> Result<Heard, CallError> {
    let chosen = options.interface.as_deref().map(interfaces::address_of).transpose();
    let chosen = chosen.map_err(CallError::Own)?;
    // Loading NCCL can take seconds, which are not the root's to answer for.
    let lacks_nccl = lacks_nccl(context);
    let deadline = Instant::now() + patience;
    let root = knock(address.socket, &address.token, deadline)?;
    let interface = chosen.unwrap_or(root.local_addr()?.ip());
    let door = Door::open(interface, address.token).map_err(|error| {
        CallError::Own(Error::join(format!("cannot listen on {interface}: {error}")))
    })?;
    let CommunicatorOptions { rank, size, join_timeout, .. } = *options;
    let request = Request {
        rank,
        size,
        door: door.address()?,
        capacity: context.device_capacity(),
        lacks_nccl,
    };
    frames::write(&root, &VERSION, deadline)?;
    frames::write(&root, &request, deadline)?;
    let time_left: Duration = frames::read(&root, MAX_BYTES, deadline)?;
    let verdict_by = Instant::now() + time_left.min(YEAR) + 4 * ANSWER_TIME;
    Ok(Heard { root, door, token: address.token, verdict_by, join_timeout })
}

impl Heard {
    pub(super) fn verdict(&self) -> io::Result<Verdict> {
        frames::read(&self.root, MAX_BYTES, self.verdict_by)
    }

    pub(super) fn finish(self, context: &Context, verdict: Verdict) -> Result<Communicator> {
        let (Heard { root, door, token, join_timeout, .. }, welcome) = (self, verdict?);
        if !(1..welcome.doors.len()).contains(&welcome.rank.index()) {
            return Err(Error::join("rank 0 gave a rank that is not in the job"));
        }
        let control =
            [Some(root)].into_iter().chain((1..welcome.doors.len()).map(|_| None)).collect();
        Mesh { door, token, control, welcome, join_timeout }.connect(context)
    }
}
