//! Rank 0's side of joining: it waits for the others, numbers them, and tells each of all.

use std::fmt;
use std::net::{IpAddr, TcpStream};
use std::time::Instant;

use gpushuffle_memory::Context;

use super::mesh::{Mesh, lacks_nccl};
use super::wire::{ANSWER_TIME, MAX_BYTES, Refusal, Request, Verdict, Welcome};
use super::{CommunicatorOptions, RootAddress};
use crate::net::door::Door;
use crate::net::frames;
use crate::protocol::message::VERSION;
use crate::transport::nccl;
use crate::{Communicator, Error, Rank, Result, TransportKind};

/// A job that is waiting for its ranks, from [`CommunicatorOptions::listen`].
pub struct Root {
    options: CommunicatorOptions,
    size: usize,
    address: RootAddress,
    door: Door,
}

/// One that has the token. It has no request if it is of another version.
type Caller = (TcpStream, Result<Request, u32>);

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
            return Err(Error::invalid("only the ranks of `in_process` can use that transport"));
        }
        let mut token = [0; _];
        getrandom::fill(&mut token).map_err(Error::join)?;
        let door = Door::open(interface, token)
            .map_err(|error| Error::join(format!("cannot listen on {interface}: {error}")))?;
        let address = RootAddress { socket: door.address().map_err(Error::join)?, token };
        Ok(Root { options: options.clone(), size, address, door })
    }

    /// What the other ranks join by.
    pub fn address(&self) -> &RootAddress {
        &self.address
    }

    /// Waits for the other ranks. A timeout names the missing ones, here and on those that came.
    pub fn accept(mut self, context: &Context) -> Result<Communicator> {
        let callers = self.gather()?;
        let verdict = self.decide(context, &callers);
        let mut control = Vec::from_iter((0..self.size).map(|_| None));
        for (index, (socket, _)) in callers.into_iter().enumerate() {
            let answer: Verdict =
                verdict.clone().map(|(ranks, welcome)| Welcome { rank: ranks[index], ..welcome });
            // One that has gone shows when the others connect to it.
            _ = frames::write(&socket, &answer, Instant::now() + ANSWER_TIME);
            if let Ok(welcome) = answer {
                control[welcome.rank.index()] = Some(socket);
            }
        }
        let (door, token, join_timeout) =
            (self.door, self.address.token, self.options.join_timeout);
        Mesh { door, token, control, welcome: verdict?.1, join_timeout }.connect(context)
    }

    fn gather(&mut self) -> Result<Vec<Caller>> {
        let (deadline, mut callers) = (Instant::now() + self.options.join_timeout, Vec::new());
        while callers.len() + 1 < self.size
            && let Some(socket) = self.door.admit(deadline).map_err(Error::join)?
        {
            let hear = || {
                let soon = Instant::now() + ANSWER_TIME;
                let version = frames::read(&socket, MAX_BYTES, soon)?;
                let request = frames::read(&socket, MAX_BYTES, soon);
                frames::write(&socket, &frames::time_left(deadline), soon)?;
                if version == VERSION { request.map(Ok) } else { Ok(Err(version)) }
            };
            if let Ok(request) = hear() {
                callers.push((socket, request));
            }
            if callers.len() + 1 == self.size {
                forget_those_who_left(&mut callers);
            }
        }
        if callers.len() + 1 < self.size {
            forget_those_who_left(&mut callers);
        }
        Ok(callers)
    }

    /// Each caller's rank, and the root's own welcome.
    fn decide(
        &self,
        context: &Context,
        callers: &[Caller],
    ) -> Result<(Vec<Rank>, Welcome), Refusal> {
        let mismatch = |name: &str, ours: &dyn fmt::Display, theirs: &dyn fmt::Display| {
            Refusal::Mismatch(format!("{name} is {ours} on rank 0 and {theirs} on another"))
        };
        let mut requests = Vec::new();
        for (_, request) in callers {
            let request = request
                .as_ref()
                .map_err(|version| mismatch("the protocol version", &VERSION, version))?;
            if let Some(size) = request.size.filter(|&size| size != self.size) {
                return Err(mismatch("the number of ranks", &self.size, &size));
            }
            requests.push(request);
        }
        let ranks = self.number(&requests)?;
        let mut doors = vec![self.address.socket; self.size];
        ranks.iter().zip(&requests).for_each(|(rank, request)| doors[rank.index()] = request.door);

        let lacking = requests
            .iter()
            .zip(&ranks)
            .find_map(|(request, rank)| Some((*rank, request.lacks_nccl.clone()?)));
        let lacking = || lacking.or_else(|| Some((Rank::ROOT, lacks_nccl(context)?)));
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
            Welcome {
                rank: Rank::ROOT,
                doors,
                transport,
                nccl_id: nccl_id.unwrap_or_default(),
                timeout: self.options.timeout,
                least_capacity,
                may_fall_back: self.options.transport.is_none(),
                why_not_nccl,
            },
        ))
    }

    /// Those who bring no number get the free ones, in the order they came.
    fn number(&self, requests: &[&Request]) -> Result<Vec<Rank>, Refusal> {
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

/// A rank that gave up waiting for an answer may call again, and must not count twice.
fn forget_those_who_left(callers: &mut Vec<Caller>) {
    callers.retain(|(socket, _)| !frames::has_ended(socket));
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Root(of {} ranks at {})", self.size, self.address.socket)
    }
}
