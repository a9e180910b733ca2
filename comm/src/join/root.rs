//! Rank 0's side of joining: it waits for the others, gives them ranks, and sends each all addresses.

use std::fmt;
use std::net::{IpAddr, TcpStream};
use std::time::Instant;

use gpushuffle_memory::Context;

use super::mesh::{Mesh, why_not_nccl};
use super::wire::{JobConfig, JoinRequest, JoinResponse, MAX_BYTES, MESSAGE_TIMEOUT, Refusal};
use super::{CommunicatorOptions, RootAddress};
use crate::net::frames;
use crate::net::listener::TokenListener;
use crate::protocol::message::VERSION;
use crate::transport::nccl;
use crate::{Communicator, Error, Rank, Result, TransportKind};

/// A job that is waiting for its ranks, from [`CommunicatorOptions::listen`].
pub struct Root {
    options: CommunicatorOptions,
    size: usize,
    address: RootAddress,
    listener: TokenListener,
}

/// A connection that has sent the token, with its request, or else its different protocol version.
type Member = (TcpStream, Result<JoinRequest, u32>);

impl Root {
    pub(super) fn new(
        options: &CommunicatorOptions,
        size: usize,
        interface: IpAddr,
    ) -> Result<Self> {
        if !(1..=CommunicatorOptions::MAX_RANKS).contains(&size) {
            return Err(Error::invalid(format!(
                "a job has 1 to {} ranks, not {size}",
                CommunicatorOptions::MAX_RANKS
            )));
        }
        if options.transport == Some(TransportKind::InProcess) {
            return Err(Error::invalid(
                "the in-process transport is only for `Communicator::in_process`",
            ));
        }
        let mut token = [0; _];
        getrandom::fill(&mut token).map_err(Error::join)?;
        let listener = TokenListener::bind(interface, token)?;
        let address = RootAddress { socket: listener.address().map_err(Error::join)?, token };
        Ok(Root { options: options.clone(), size, address, listener })
    }

    /// The address that the other ranks need in order to join.
    pub fn address(&self) -> &RootAddress {
        &self.address
    }

    /// Waits for the other ranks. A timeout names the missing ones, here and on those that connected.
    pub fn accept(mut self, context: &Context) -> Result<Communicator> {
        let members = self.accept_members()?;
        let response = self.configure_job(context, &members);
        let mut control = Vec::from_iter((0..self.size).map(|_| None));
        for (index, (socket, _)) in members.into_iter().enumerate() {
            let reply: JoinResponse =
                response.clone().map(|(ranks, config)| JobConfig { rank: ranks[index], ..config });
            // A member that has gone is noticed when the ranks connect to each other.
            _ = frames::write(&socket, &reply, Instant::now() + MESSAGE_TIMEOUT);
            if let Ok(config) = reply {
                control[config.rank.index()] = Some(socket);
            }
        }
        let (listener, token, join_timeout) =
            (self.listener, self.address.token, self.options.join_timeout);
        Mesh { listener, token, control, config: response?.1, join_timeout }.connect(context)
    }

    fn accept_members(&mut self) -> Result<Vec<Member>> {
        let (deadline, mut members) = (Instant::now() + self.options.join_timeout, Vec::new());
        while members.len() + 1 < self.size
            && let Some(socket) = self.listener.accept(deadline).map_err(Error::join)?
        {
            let read_request = || {
                let soon = Instant::now() + MESSAGE_TIMEOUT;
                let version = frames::read(&socket, MAX_BYTES, soon)?;
                let request = frames::read(&socket, MAX_BYTES, soon);
                frames::write(&socket, &frames::time_left(deadline), soon)?;
                if version == VERSION { request.map(Ok) } else { Ok(Err(version)) }
            };
            if let Ok(request) = read_request() {
                members.push((socket, request));
            }
            if members.len() + 1 == self.size {
                drop_disconnected(&mut members);
            }
        }
        if members.len() + 1 < self.size {
            drop_disconnected(&mut members);
        }
        Ok(members)
    }

    /// Each member's rank, and the job's configuration as the root gets it.
    fn configure_job(
        &self,
        context: &Context,
        members: &[Member],
    ) -> Result<(Vec<Rank>, JobConfig), Refusal> {
        let mismatch = |name: &str, ours: &dyn fmt::Display, theirs: &dyn fmt::Display| {
            Refusal::Mismatch(format!("{name} is {ours} on rank 0 and {theirs} on another"))
        };
        let mut requests = Vec::new();
        for (_, request) in members {
            let request = request
                .as_ref()
                .map_err(|version| mismatch("the protocol version", &VERSION, version))?;
            if let Some(size) = request.size.filter(|&size| size != self.size) {
                return Err(mismatch("the number of ranks", &self.size, &size));
            }
            requests.push(request);
        }
        let ranks = self.assign_ranks(&requests)?;
        let mut addresses = vec![self.address.socket; self.size];
        for (rank, request) in ranks.iter().zip(&requests) {
            addresses[rank.index()] = request.address;
        }

        let lacking = requests
            .iter()
            .zip(&ranks)
            .find_map(|(request, rank)| Some((*rank, request.why_not_nccl.clone()?)));
        let lacking = || lacking.or_else(|| Some((Rank::ROOT, why_not_nccl(context)?)));
        let nccl_id = || match lacking() {
            Some((rank, why)) => Err(format!("rank {rank} cannot use NCCL: {why}")),
            None if self.size == 1 => Ok(None),
            None => nccl::new_id()
                .map(Some)
                .map_err(|error| format!("rank 0 cannot start NCCL: {error}")),
        };
        let (nccl_id, why_not_nccl) = match self.options.transport {
            Some(TransportKind::Tcp) => (None, None),
            Some(_) => (nccl_id().map_err(Refusal::Other)?, None),
            None => nccl_id().map_or_else(|why| (None, Some(why)), |id| (id, None)),
        };
        let transport = if nccl_id.is_some() { TransportKind::Nccl } else { TransportKind::Tcp };
        let least_capacity = requests
            .iter()
            .filter_map(|request| request.capacity)
            .chain(context.device_capacity())
            .min();
        Ok((
            ranks,
            JobConfig {
                rank: Rank::ROOT,
                addresses,
                transport,
                nccl_id: nccl_id.unwrap_or_default(),
                timeout: self.options.timeout,
                least_capacity,
                may_fall_back: self.options.transport.is_none(),
                why_not_nccl,
            },
        ))
    }

    /// Members that ask for no rank get the free ones, in the order that they connected.
    fn assign_ranks(&self, requests: &[&JoinRequest]) -> Result<Vec<Rank>, Refusal> {
        let mut free = std::collections::BTreeSet::from_iter(Rank::all(self.size).skip(1));
        if let Some(rank) =
            requests.iter().filter_map(|request| request.rank).find(|rank| !free.remove(rank))
        {
            return Err(Refusal::Other(format!(
                "rank {rank} is taken, or is not among the {} of the job",
                self.size
            )));
        }
        let ranks = requests
            .iter()
            .filter_map(|request| request.rank.or_else(|| free.pop_first()))
            .collect();
        match free.is_empty() {
            true => Ok(ranks),
            false => Err(Refusal::Missing(free.into_iter().collect(), self.options.join_timeout)),
        }
    }
}

/// A rank that gave up waiting for an answer may connect again, and must not count twice.
fn drop_disconnected(members: &mut Vec<Member>) {
    members.retain(|(socket, _)| !frames::has_ended(socket));
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Root(of {} ranks at {})", self.size, self.address.socket)
    }
}
