//! The ranks of a launcher meet twice: first to learn who shares a host or a GPU, which limits and
//! NCCL's variables depend on, and then to connect their contexts.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fmt, fs};

use gpushuffle_memory::{Context, Device};
use serde::{Deserialize, Serialize};

use super::{CommunicatorOptions, Launch, Root, RootAddress, file};
use crate::net::interfaces;
use crate::{Communicator, Error, Rank, Result, TransportKind};

/// Ranks that have found each other, from [`CommunicatorOptions::meet_launched`].
///
/// Its counts are what `ContextBuilder::shared_by` takes.
pub struct Meeting {
    options: CommunicatorOptions,
    ranks: Communicator,
    places: Places,
}

/// Where one rank runs.
#[derive(Clone, Serialize, Deserialize)]
struct Place {
    host: String,
    /// Containers of one host may each have a loopback of their own.
    network: String,
    gpu: Option<[u8; 16]>,
}

struct Places {
    own: Place,
    all: Vec<Place>,
}

impl Meeting {
    pub(super) fn new(
        options: &CommunicatorOptions,
        device: &Device,
        launch: &Launch,
        file: &Path,
    ) -> Result<Self> {
        let (rank, size) = (Some(launch.rank), Some(launch.size));
        let options = CommunicatorOptions { rank, size, ..options.clone() };
        let first = options.clone().transport(TransportKind::Tcp);
        let context = Context::new(Device::cpu())?;
        let ranks = if launch.rank == Rank::ROOT {
            let root = listen(&first, launch.size, launch.local_size == launch.size)?;
            let _published = file::Published::new(file, root.address(), &launch.job)?;
            root.accept(&context)?
        } else {
            file::join(&first, &context, file, launch)?
        };
        let own = Place::here(device);
        let all = ranks.all_gather(&postcard::to_stdvec(&own).map_err(Error::join)?)?;
        let all = all.iter().map(|bytes| postcard::from_bytes(bytes).map_err(Error::join));
        Ok(Meeting { options, places: Places { own, all: all.collect::<Result<_>>()? }, ranks })
    }

    /// How many ranks this host has.
    pub fn ranks_on_host(&self) -> usize {
        self.places.on_host()
    }

    /// How many ranks have this rank's GPU, or this host's CPU.
    pub fn ranks_on_device(&self) -> usize {
        self.places.on_device()
    }

    /// How many different GPUs the ranks have.
    pub fn gpu_count(&self) -> usize {
        self.places.gpu_count()
    }

    /// Whether any two ranks of the job have one GPU, which NCCL refuses unless they seem to be on
    /// different hosts.
    pub fn is_any_gpu_shared(&self) -> bool {
        self.places.is_any_gpu_shared()
    }

    /// Whether all ranks reach each other on loopback.
    pub fn is_one_host(&self) -> bool {
        self.places.is_one_host()
    }

    /// Connects the ranks' contexts. It works once, and a rank that has gone since the meeting is an
    /// error at once.
    pub fn join(&self, context: &Context) -> Result<Communicator> {
        let root = (self.ranks.rank() == Rank::ROOT)
            .then(|| listen(&self.options, self.ranks.size(), self.is_one_host()))
            .transpose()?;
        let address = root.as_ref().map(|root| root.address().to_bytes()).unwrap_or_default();
        let address = self.ranks.broadcast(Rank::ROOT, &address);
        self.ranks.leave();
        match (root, address?) {
            (Some(root), _) => root.accept(context),
            (None, address) => self.options.join(context, &RootAddress::from_bytes(&address)?),
        }
    }
}

impl fmt::Debug for Meeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Meeting(rank {} of {})", self.ranks.rank(), self.ranks.size())
    }
}

fn listen(options: &CommunicatorOptions, size: usize, is_one_host: bool) -> Result<Root> {
    match options.interface.is_none() && !is_one_host {
        true => Root::new(options, size, interfaces::only_external()?),
        false => options.listen(size),
    }
}

impl Place {
    fn here(device: &Device) -> Self {
        // The same two facts that NCCL tells hosts apart by.
        let host = ["hostname", "random/boot_id"]
            .map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default());
        let network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let gpu = device.gpu_info().map(|gpu| gpu.uuid);
        Place { host: host.concat(), network: network.display().to_string(), gpu }
    }
}

impl Places {
    fn on_host(&self) -> usize {
        self.all.iter().filter(|other| other.host == self.own.host).count()
    }

    fn on_device(&self) -> usize {
        let Place { host, gpu, .. } = &self.own;
        let is_same = |other: &&Place| other.gpu == *gpu && (gpu.is_some() || other.host == *host);
        self.all.iter().filter(is_same).count()
    }

    fn gpu_count(&self) -> usize {
        BTreeSet::from_iter(self.all.iter().filter_map(|place| place.gpu)).len()
    }

    fn is_any_gpu_shared(&self) -> bool {
        self.gpu_count() < self.all.iter().filter(|place| place.gpu.is_some()).count()
    }

    fn is_one_host(&self) -> bool {
        let Place { host, network, .. } = &self.own;
        self.all.iter().all(|other| other.host == *host && other.network == *network)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the first of these ranks finds. Each is a host, a network and a GPU.
    fn first_of(ranks: &[(&str, &str, Option<u8>)]) -> (usize, usize, bool, bool) {
        let all = Vec::from_iter(ranks.iter().map(|&(host, network, gpu)| Place {
            host: host.into(),
            network: network.into(),
            gpu: gpu.map(|gpu| [gpu; 16]),
        }));
        let places = Places { own: all[0].clone(), all };
        (places.on_host(), places.on_device(), places.is_any_gpu_shared(), places.is_one_host())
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
