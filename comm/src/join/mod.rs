//! How processes find each other and become a job.

mod address;
pub(crate) mod file;
mod launch;
mod member;
mod mesh;
mod nccl_start;
pub(crate) mod rendezvous;
mod root;
pub(crate) mod wire;

use std::path::Path;
use std::time::Duration;

use gpushuffle_memory::{Context, Device};

pub use self::address::RootAddress;
pub use self::launch::Launch;
use self::member::RequestError;
pub use self::rendezvous::Rendezvous;
pub use self::root::Root;
use crate::net::interfaces;
use crate::{Communicator, Error, Rank, Result, TransportKind};

/// How a process starts or joins a job.
///
/// One process calls [`CommunicatorOptions::listen`], and passes its address to the others by any means.
///
/// ```
/// use gpushuffle_comm::{CommunicatorOptions, RootAddress};
/// use gpushuffle_memory::{Context, Device};
///
/// let root = CommunicatorOptions::new().listen(2)?;
/// let bytes = root.address().to_bytes();
/// let other = std::thread::spawn(move || {
///     let context = Context::new(Device::cpu())?;
///     CommunicatorOptions::new().join(&context, &RootAddress::from_bytes(&bytes)?)?.barrier()
/// });
/// root.accept(&Context::new(Device::cpu())?)?.barrier()?;
/// other.join().unwrap()?;
/// # Ok::<(), gpushuffle_comm::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CommunicatorOptions {
    rank: Option<Rank>,
    size: Option<usize>,
    interface: Option<String>,
    transport: Option<TransportKind>,
    timeout: Duration,
    join_timeout: Duration,
}

impl Default for CommunicatorOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl CommunicatorOptions {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
    /// The most ranks that a job can have.
    pub const MAX_RANKS: usize = 4096;

    /// The defaults.
    pub fn new() -> Self {
        let (timeout, join_timeout) = (Self::DEFAULT_TIMEOUT, Duration::from_secs(120));
        CommunicatorOptions {
            rank: None,
            size: None,
            interface: None,
            transport: None,
            timeout,
            join_timeout,
        }
    }

    /// The number that this rank asks for. By default, ranks get the free ones as they arrive.
    pub fn rank(self, rank: Rank) -> Self {
        CommunicatorOptions { rank: Some(rank), ..self }
    }

    /// The network interface to listen on, by name or address. By default the root listens on
    /// loopback, and every other rank on the interface that reaches the root.
    ///
    /// NCCL chooses its own, which `NCCL_SOCKET_IFNAME` sets.
    pub fn interface(self, interface: impl Into<String>) -> Self {
        CommunicatorOptions { interface: Some(interface.into()), ..self }
    }

    /// The root's choice of transport. By default it is NCCL if every rank has a GPU and NCCL starts
    /// on all, and else TCP.
    pub fn transport(self, transport: TransportKind) -> Self {
        CommunicatorOptions { transport: Some(transport), ..self }
    }

    /// The root's choice of how long a frozen rank can go unnoticed. The default is 60 s. A live
    /// rank may do nothing for any time.
    pub fn timeout(self, timeout: Duration) -> Self {
        CommunicatorOptions { timeout: timeout.clamp(Duration::from_millis(10), YEAR), ..self }
    }

    /// How long to wait for the other ranks, and then for connections. The default is 120 s.
    pub fn join_timeout(self, timeout: Duration) -> Self {
        CommunicatorOptions { join_timeout: timeout.min(YEAR), ..self }
    }

    /// Starts a job of `size` ranks, as its rank 0.
    pub fn listen(&self, size: usize) -> Result<Root> {
        let loopback = Ok(std::net::Ipv4Addr::LOCALHOST.into());
        Root::new(self, size, self.interface.as_deref().map_or(loopback, interfaces::address_of)?)
    }

    /// Joins a job, and waits until all its ranks have.
    pub fn join(&self, context: &Context, root: &RootAddress) -> Result<Communicator> {
        match member::request_join(self, context, root, self.join_timeout) {
            Ok(pending) => {
                let response = pending.response().map_err(member::root_has_gone)?;
                pending.finish(context, response)
            }
            Err(RequestError::Fatal(error)) => Err(error),
            Err(RequestError::Unanswered(error)) => {
                Err(Error::join(format!("the root at {} does not answer: {error}", root.socket)))
            }
        }
    }

    /// Joins as the rank that a launcher made this process. Rank 0 puts its address in `file`, which
    /// every host must see, and removes that once all have joined.
    ///
    /// The ranks of one host listen on loopback. Otherwise the root needs an interface, unless its
    /// host has only one.
    pub fn join_launched(
        &self,
        context: &Context,
        launch: &Launch,
        file: impl AsRef<Path>,
    ) -> Result<Communicator> {
        self.rendezvous(context.device(), launch, file)?.join(context)
    }

    /// The first half of [`CommunicatorOptions::join_launched`], which needs no context yet. So a
    /// rank can learn how many share its host and its device before it chooses limits.
    pub fn rendezvous(
        &self,
        device: &Device,
        launch: &Launch,
        file: impl AsRef<Path>,
    ) -> Result<Rendezvous> {
        Rendezvous::new(self, device, launch, &file::OnDisk(file.as_ref()))
    }
}

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
