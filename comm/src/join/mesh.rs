//! Connects every rank with every other. Each connects to the lower ranks, and then accepts the higher.

use std::net::TcpStream;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use gpushuffle_memory::Context;
use gpushuffle_nccl_sys::Nccl;

use super::nccl_start::start_on_all;
use super::wire::{ConnectionHeader, JobConfig, MAX_BYTES, MESSAGE_TIMEOUT};
use crate::communicator::JobInfo;
use crate::net::frames;
use crate::net::links::TcpLinks;
use crate::net::listener::{Token, TokenListener, connect_with_token};
use crate::transport::Transport;
use crate::transport::nccl::NcclTransport;
use crate::transport::tcp::Tcp;
use crate::{Communicator, Error, Rank, Result, TransportKind, staging};

type Sockets = Vec<Option<TcpStream>>;

/// How often a rank that waits for connections checks whether another has died.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Mesh {
    pub(super) listener: TokenListener,
    pub(super) token: Token,
    /// By rank. At first it has only the connections between the root and its members.
    pub(super) control: Sockets,
    pub(super) config: JobConfig,
    pub(super) join_timeout: Duration,
}

pub(super) fn why_not_nccl(context: &Context) -> Option<String> {
    if context.device().is_cpu() {
        Some("it is on the CPU".into())
    } else {
        Nccl::get().err().map(str::to_owned)
    }
}

impl Mesh {
    pub(super) fn connect(mut self, context: &Context) -> Result<Communicator> {
        let JobConfig { rank, transport: kind, timeout, least_capacity, .. } = self.config;
        let (size, deadline) = (self.control.len(), Instant::now() + self.join_timeout);
        let [control, data] = self.open_sockets(deadline)?;
        drop(self.listener);

        let settings = staging::settings(context, rank, size, timeout)?;
        let connect = |may_wait: &dyn Fn() -> Result<()>| {
            NcclTransport::connect(context, &self.config.nccl_id, rank, size, may_wait)
        };
        let nccl = (kind == TransportKind::Nccl).then(|| start_on_all(&control, deadline, connect));
        let (nccl, why_not_nccl) = match nccl.transpose()? {
            Some(Ok(nccl)) => (Some(nccl), None),
            Some(Err(why)) if !self.config.may_fall_back => return Err(Error::join(why)),
            Some(Err(why)) => (None, Some(why)),
            None => (None, self.config.why_not_nccl),
        };
        if let Some(why) = why_not_nccl.as_ref().filter(|_| !context.device().is_cpu()) {
            log::warn!("rows move over TCP, because {why}");
        }
        for socket in control.iter().chain(&data).flatten() {
            let no_timeouts = socket.set_read_timeout(None).and(socket.set_write_timeout(None));
            no_timeouts.map_err(Error::join)?;
        }
        let (kind, transport): (_, Box<dyn Transport>) = match nccl {
            Some(nccl) => (TransportKind::Nccl, Box::new(nccl)),
            None => (TransportKind::Tcp, Box::new(Tcp::new(context, rank, data)?)),
        };
        let channel = channel();
        let links = Box::new(TcpLinks::start(control, channel.0.clone())?);
        let info = JobInfo { rank, size, timeout, transport: kind, least_capacity, why_not_nccl };
        Communicator::start(context, info, settings, (links, transport), channel)
    }

    /// The sockets for control messages, and those for the TCP transport if it may be used.
    fn open_sockets(&mut self, deadline: Instant) -> Result<[Sockets; 2]> {
        let JobConfig { rank, ref addresses, transport, may_fall_back, .. } = self.config;
        let mut sockets =
            [std::mem::take(&mut self.control), addresses.iter().map(|_| None).collect()];
        let kinds = if transport == TransportKind::Tcp || may_fall_back { 2 } else { 1 };
        for (peer, kind) in
            (0..rank.index()).flat_map(|peer| (0..kinds).map(move |kind| (peer, kind)))
        {
            if sockets[kind][peer].is_none() {
                let (address, header) =
                    (addresses[peer], ConnectionHeader { rank, carries_data: kind == 1 });
                let connect = || {
                    let socket = connect_with_token(address, &self.token, deadline)?;
                    frames::write(&socket, &header, deadline).map(|()| socket)
                };
                let unreachable = |error| {
                    Error::join(format!("rank {peer} at {address} does not answer: {error}"))
                };
                sockets[kind][peer] = Some(connect().map_err(unreachable)?);
            }
        }
        loop {
            let is_missing = |peer: &Rank| {
                *peer > rank && sockets[..kinds].iter().any(|kind| kind[peer.index()].is_none())
            };
            let missing = Vec::from_iter(Rank::all(addresses.len()).filter(is_missing));
            if missing.is_empty() {
                break;
            }
            let soon = deadline.min(Instant::now() + WATCH_INTERVAL);
            let Some(socket) = self.listener.accept(soon).map_err(Error::join)? else {
                if soon == deadline {
                    return Err(Error::MissingRanks { ranks: missing, waited: self.join_timeout });
                }
                check_alive(&sockets[0], &format!("rank {}", missing[0]))?;
                continue;
            };
            if let Ok(ConnectionHeader { rank: peer, carries_data }) =
                frames::read(&socket, MAX_BYTES, Instant::now() + MESSAGE_TIMEOUT)
                && let Some(place @ None) =
                    sockets[usize::from(carries_data)].get_mut(peer.index()).filter(|_| peer > rank)
            {
                *place = Some(socket);
            }
        }
        Ok(sockets)
    }
}

/// Fails if a connection has closed with nothing to read. A rank that has joined and then left has
/// sent a message first, and so does not count.
fn check_alive(control: &Sockets, awaited: &str) -> Result<()> {
    match control.iter().position(|socket| socket.as_ref().is_some_and(frames::has_ended)) {
        Some(index) => Err(Error::PeerLost {
            rank: Rank(index as u32),
            message: format!("its connection closed while this rank waited for {awaited}"),
        }),
        None => Ok(()),
    }
}
