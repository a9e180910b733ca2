//! The ranks of a launcher join twice: first to learn who shares a host or a GPU, which limits and
//! NCCL's variables depend on, and then to connect their contexts.

use std::collections::BTreeSet;
use std::{fmt, fs};

use gpushuffle_memory::{Context, Device};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::file::RendezvousFile;
use super::{CommunicatorOptions, Launch, Root, RootAddress, file};
use crate::net::interfaces;
use crate::{Communicator, Error, Rank, Result, TransportKind};

/// Ranks that have found each other, from [`CommunicatorOptions::rendezvous`].
///
/// Its counts are what `ContextBuilder::shared_by` takes.
pub struct Rendezvous {
    options: CommunicatorOptions,
    /// The address for the second join. On rank 0, `root` listens there.
    address: RootAddress,
    root: Mutex<Option<Root>>,
    locations: Locations,
}

/// Where one rank runs.
#[derive(Clone, Serialize, Deserialize)]
struct Location {
    host: String,
    /// Containers of one host may each have a loopback of their own.
    network: String,
    gpu: Option<[u8; 16]>,
}

struct Locations {
    own: Location,
    all: Vec<Location>,
}

/// As [`CommunicatorOptions::rendezvous`], with a file that need not be on a disk.
pub fn rendezvous_through(
    options: &CommunicatorOptions,
    device: &Device,
    launch: &Launch,
    file: &dyn RendezvousFile,
) -> Result<Rendezvous> {
    Rendezvous::new(options, device, launch, file)
}

impl Rendezvous {
    pub(super) fn new(
        options: &CommunicatorOptions,
        device: &Device,
        launch: &Launch,
        file: &dyn RendezvousFile,
    ) -> Result<Self> {
        let (rank, size) = (Some(launch.rank), Some(launch.size));
        let options = CommunicatorOptions { rank, size, ..options.clone() };
        let first = options.clone().transport(TransportKind::Tcp);
        let context = Context::new(Device::cpu())?;
        let (ranks, root) = if launch.rank == Rank::ROOT {
            let (first, second) = (listen(&first, launch)?, listen(&options, launch)?);
            let _published = file::PublishedAddress::new(file, first.address(), &launch.job)?;
            (first.accept(&context)?, Some(second))
        } else {
            (file::join(&first, &context, file, launch)?, None)
        };
        let address = root.as_ref().map(|root| root.address().to_bytes()).unwrap_or_default();
        let address = RootAddress::from_bytes(&ranks.broadcast(Rank::ROOT, &address)?)?;
        let own = Location::here(device);
        let all = ranks.all_gather(&postcard::to_stdvec(&own).map_err(Error::join)?)?;
        let all = all.iter().map(|bytes| postcard::from_bytes(bytes).map_err(Error::join));
        let locations = Locations { own, all: all.collect::<Result<_>>()? };
        Ok(Rendezvous { options, address, root: Mutex::new(root), locations })
    }

    /// How many ranks this host has.
    pub fn ranks_on_host(&self) -> usize {
        self.locations.on_host()
    }

    /// How many ranks have this rank's GPU, or this host's CPU.
    pub fn ranks_on_device(&self) -> usize {
        self.locations.on_device()
    }

    /// How many different GPUs the ranks have.
    pub fn gpu_count(&self) -> usize {
        self.locations.gpu_count()
    }

    /// Whether any two ranks of the job have one GPU, which NCCL refuses unless they seem to be on
    /// different hosts.
    pub fn is_any_gpu_shared(&self) -> bool {
        self.locations.is_any_gpu_shared()
    }

    /// Whether all ranks reach each other on loopback.
    pub fn is_one_host(&self) -> bool {
        self.locations.is_one_host()
    }

    /// Connects the ranks' contexts, once. It waits for the others as long as the rendezvous did.
    pub fn join(&self, context: &Context) -> Result<Communicator> {
        if self.options.rank != Some(Rank::ROOT) {
            return self.options.join(context, &self.address);
        }
        let root = self.root.lock().take();
        root.ok_or_else(|| Error::invalid("the ranks of a rendezvous join only once"))?
            .accept(context)
    }
}

impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rendezvous(of {} ranks)", self.locations.all.len())
    }
}

fn listen(options: &CommunicatorOptions, launch: &Launch) -> Result<Root> {
    match options.interface.is_none() && launch.local_size < launch.size {
        true => Root::new(options, launch.size, interfaces::only_external()?),
        false => options.listen(launch.size),
    }
}

impl Location {
    fn here(device: &Device) -> Self {
        // NCCL tells hosts apart by the same two values.
        let host = ["hostname", "random/boot_id"]
            .map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default());
        let network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let gpu = device.gpu_info().map(|gpu| gpu.uuid);
        Location { host: host.concat(), network: network.display().to_string(), gpu }
    }
}

impl Locations {
    fn on_host(&self) -> usize {
        self.all.iter().filter(|other| other.host == self.own.host).count()
    }

    fn on_device(&self) -> usize {
        let Location { host, gpu, .. } = &self.own;
        let is_same =
            |other: &&Location| other.gpu == *gpu && (gpu.is_some() || other.host == *host);
        self.all.iter().filter(is_same).count()
    }

    fn gpu_count(&self) -> usize {
        BTreeSet::from_iter(self.all.iter().filter_map(|location| location.gpu)).len()
    }

    fn is_any_gpu_shared(&self) -> bool {
        self.gpu_count() < self.all.iter().filter(|location| location.gpu.is_some()).count()
    }

    fn is_one_host(&self) -> bool {
        let Location { host, network, .. } = &self.own;
        self.all.iter().all(|other| other.host == *host && other.network == *network)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counts as the first of these ranks sees them. Each is a host, a network and a GPU.
    fn first_of(ranks: &[(&str, &str, Option<u8>)]) -> (usize, usize, bool, bool) {
        let all = Vec::from_iter(ranks.iter().map(|&(host, network, gpu)| Location {
            host: host.into(),
            network: network.into(),
            gpu: gpu.map(|gpu| [gpu; 16]),
        }));
        let locations = Locations { own: all[0].clone(), all };
        (
            locations.on_host(),
            locations.on_device(),
            locations.is_any_gpu_shared(),
            locations.is_one_host(),
        )
    }

    #[test]
    fn ranks_share_a_gpu_only_if_it_has_the_same_uuid() {
        assert_eq!(first_of(&[("a", "", Some(1)), ("a", "", Some(2))]), (2, 1, false, true));
        assert_eq!(first_of(&[("a", "", Some(1)), ("a", "", Some(1))]), (2, 2, true, true));
        // Two containers that were given one GPU.
        assert_eq!(first_of(&[("a", "", Some(1)), ("b", "", Some(1))]), (1, 2, true, false));
        let elsewhere = [("a", "", Some(1)), ("b", "", Some(2)), ("b", "", Some(2))];
        assert_eq!(first_of(&elsewhere), (1, 1, true, false));
    }

    #[test]
    fn ranks_on_the_cpu_share_their_own_host() {
        let ranks = [("a", "1", None), ("a", "2", None), ("b", "1", None)];
        assert_eq!(first_of(&ranks), (2, 2, false, false));
        assert_eq!(first_of(&ranks[..2]), (2, 2, false, false));
    }
}
