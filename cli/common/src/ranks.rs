//! The flags for devices and ranks. They decide whether this process launches the ranks or is one
//! of them, which device it takes, and how it finds the other ranks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use gpushuffle::comm::internal::rendezvous_through;
use gpushuffle::comm::{CommunicatorOptions, Launch, Rendezvous, TransportKind};
use gpushuffle::memory::cuda;
use gpushuffle::{Communicator, Context, Device, Rank};
use gpushuffle_files::internal::{RendezvousObject, is_object_url};

use crate::Result;
use crate::device::{ChosenDevice, DEVICE_CHOICES, DeviceChoice};
use crate::launcher::{COMMAND_LINE, launch};
use crate::nccl::nccl_variables;

#[derive(Args)]
#[command(next_help_heading = "Devices and ranks")]
pub struct RankFlags {
    /// The device to run on; auto uses GPUs if there are any, unless the input is small
    #[arg(long, value_name = DEVICE_CHOICES, default_value = "auto", env = "GPUSHUFFLE_DEVICE")]
    pub device: DeviceChoice,
    /// How many ranks to start on this host [default: one for each GPU, or one on the CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub ranks: Option<u16>,
    /// The GPUs that this host's ranks take in turn [default: all that are visible]
    #[arg(long, visible_alias = "devs", value_name = "N[,N]", value_delimiter = ',')]
    devices: Vec<usize>,
    /// The shared file or object through which ranks under mpirun, srun or torchrun find each other [default: beside --out]
    #[arg(long, value_name = "FILE")]
    rendezvous: Option<PathBuf>,
    /// The network interface, by name or address: one for all ranks, or one for each
    #[arg(long, value_name = "NAME[,NAME]", value_delimiter = ',')]
    interface: Vec<String>,
    /// How to send rows between ranks
    #[arg(long, value_enum, default_value = "auto")]
    transport: Transport,
    /// How long to wait for a rank that has not joined or does not respond
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Transport {
    /// NCCL if every rank has a GPU and it starts on all, and else TCP
    Auto,
    /// NCCL
    Nccl,
    /// TCP
    Tcp,
}

/// This process's device, its rank, and the other ranks that it has found.
pub struct RankPlacement {
    pub chosen: ChosenDevice,
    launch: Option<Launch>,
    /// `None` if this is the only rank.
    pub rendezvous: Option<Rendezvous>,
}

impl RankPlacement {
    pub fn rank(&self) -> Rank {
        self.launch.as_ref().map_or(Rank::ROOT, |launch| launch.rank)
    }

    pub fn size(&self) -> usize {
        self.launch.as_ref().map_or(1, |launch| launch.size)
    }

    /// How many ranks share this one's device, and how many share its host.
    pub fn shared_by(&self) -> (usize, usize) {
        self.rendezvous.as_ref().map_or((1, 1), |all| (all.ranks_on_device(), all.ranks_on_host()))
    }

    pub fn join(&self, context: &Context) -> Result<Communicator> {
        Ok(match &self.rendezvous {
            Some(rendezvous) => rendezvous.join(context)?,
            None => Communicator::in_process(std::slice::from_ref(context))?.remove(0),
        })
    }
}

impl RankFlags {
    /// Returns this process's placement. If several ranks are wanted and no launcher has started
    /// them, it instead runs them as copies of this command, and returns `None` once they succeed.
    ///
    /// `per_device` asks for that many ranks on each GPU, or on the CPU. The rendezvous file is
    /// beside `out` by default. Call this before any other thread starts, since it sets NCCL's
    /// environment variables.
    pub fn place_or_launch(
        &self,
        out: &Path,
        per_device: Option<u16>,
    ) -> Result<Option<RankPlacement>> {
        let launched = launched()?;
        if let Some(Launch { size, .. }) = launched
            && self.ranks.is_some_and(|ranks| usize::from(ranks) != size)
        {
            return Err(format!("--ranks does not match the launcher, which started {size}").into());
        }
        let gpus = self.gpus()?;
        let size =
            self.ranks.map_or(gpus.len().max(1) * per_device.map_or(1, usize::from), usize::from);
        if launched.is_none() && size > 1 {
            let command_line = COMMAND_LINE.get().expect("main has set it");
            return launch(size, command_line, |_| Vec::new()).map(|()| None);
        }
        let local_rank = launched.as_ref().map_or(0, |launch| launch.local_rank);
        let names_gpus =
            !self.devices.is_empty() || matches!(self.device, DeviceChoice::Cuda(Some(_)));
        let choice = if names_gpus { DeviceChoice::Cuda(None) } else { self.device };
        let chosen = choice.open(gpus.get(local_rank % gpus.len().max(1)).copied().unwrap_or(0))?;
        let several = launched.as_ref().filter(|launch| launch.size > 1);
        let rendezvous =
            several.map(|launch| self.run_rendezvous(launch, &chosen.device, out)).transpose()?;
        let is_external = launched.as_ref().is_some_and(|launch| launch.rendezvous.is_none());
        let placement = RankPlacement { chosen, launch: launched, rendezvous };
        let (ranks_on_device, _) = placement.shared_by();
        if per_device.is_some_and(|wanted| usize::from(wanted) != ranks_on_device) && is_external {
            let found = format!("which put {ranks_on_device} on this device");
            return Err(format!("--chunks-per-dev does not match the launcher, {found}").into());
        }
        Ok(Some(placement))
    }

    /// As `place_or_launch`, but gives one rank on the CPU if the flags leave the choice open and
    /// the input `is_small`. The driver is then not even loaded.
    pub fn place_on_cpu_if_small(
        &self,
        out: &Path,
        is_small: impl FnOnce() -> bool,
    ) -> Result<Option<RankPlacement>> {
        let is_unspecified = self.device == DeviceChoice::Auto
            && self.devices.is_empty()
            && self.ranks.is_none_or(|ranks| ranks == 1);
        if is_unspecified && launched()?.is_none() && is_small() {
            let reason = Some("the input is too small to be worth starting a GPU".to_owned());
            let chosen = ChosenDevice { device: Device::cpu(), reason };
            return Ok(Some(RankPlacement { chosen, launch: None, rendezvous: None }));
        }
        self.place_or_launch(out, None)
    }

    fn gpus(&self) -> Result<Vec<usize>> {
        match (self.device, &self.devices[..]) {
            (DeviceChoice::Cpu, []) => Ok(Vec::new()),
            (DeviceChoice::Cpu, _) => {
                Err("--devices names GPUs, so it cannot go with --device cpu".into())
            }
            (DeviceChoice::Cuda(Some(gpu)), []) => Ok(vec![gpu]),
            (DeviceChoice::Cuda(Some(gpu)), _) => {
                Err(format!("--devices names GPUs, so it cannot go with --device cuda:{gpu}")
                    .into())
            }
            (_, []) => Ok((0..cuda::gpus().map_or(0, |gpus| gpus.len())).collect()),
            (_, devices) => Ok(devices.to_vec()),
        }
    }

    fn interface(&self, launch: &Launch) -> Result<Option<&String>> {
        match self.interface.len() {
            0 | 1 => Ok(self.interface.first()),
            count if count == launch.size => Ok(self.interface.get(launch.rank.index())),
            count if count == launch.local_size => Ok(self.interface.get(launch.local_rank)),
            count => {
                Err(format!("--interface has {count} entries for {} ranks", launch.size).into())
            }
        }
    }

    /// Finds the other ranks, and sets NCCL's variables by the hosts and GPUs that they share.
    fn run_rendezvous(&self, launch: &Launch, device: &Device, out: &Path) -> Result<Rendezvous> {
        let timeout = Duration::from_secs(self.timeout.into());
        let mut options = CommunicatorOptions::new().timeout(timeout).join_timeout(timeout);
        options = match self.transport {
            Transport::Auto => options,
            Transport::Nccl => options.transport(TransportKind::Nccl),
            Transport::Tcp => options.transport(TransportKind::Tcp),
        };
        let interface = self.interface(launch)?.map(String::as_str);
        if let Some(interface) = interface {
            options = options.interface(interface);
        }
        let file = match self.rendezvous.as_ref().or(launch.rendezvous.as_ref()) {
            Some(file) => file.clone(),
            None => default_rendezvous_file(out)?,
        };
        let rendezvous = if is_object_url(&file) {
            rendezvous_through(&options, device, launch, &RendezvousObject::new(&file)?)?
        } else {
            crate::refuse_url(&file)?;
            options.rendezvous(device, launch, file)?
        };
        let (shares_gpu, is_one_host) = (rendezvous.is_any_gpu_shared(), rendezvous.is_one_host());
        let process_name = format!("rank-{}", launch.rank);
        for (name, value) in nccl_variables(&process_name, shares_gpu, is_one_host, interface) {
            // SAFETY: no other thread may use the environment meanwhile. The command has started
            // none yet, those of the rendezvous have ended, and any of the driver's are idle.
            unsafe { std::env::set_var(name, value) };
        }
        Ok(rendezvous)
    }
}

/// The rank that a launcher gave this process. An external job of one rank is ignored: it may be
/// an interactive shell under `srun`, from which the command should still start its own ranks.
pub(crate) fn launched() -> Result<Option<Launch>> {
    Ok(Launch::from_env()?.filter(|launch| launch.size > 1 || launch.rendezvous.is_some()))
}

fn default_rendezvous_file(out: &Path) -> Result<PathBuf> {
    // Credentials may be limited to the output's prefix.
    if is_object_url(out) {
        return Ok(out.join(RendezvousObject::USUAL_NAME));
    }
    crate::refuse_url(out)?;
    let out = out.canonicalize().or_else(|_| std::path::absolute(out))?;
    let parent = out
        .parent()
        .ok_or("the output has no parent directory for the rendezvous file: pass --rendezvous")?;
    crate::create_directory(parent)?;
    Ok(parent.join(format!(".{}.rendezvous", out.file_name().unwrap_or_default().display())))
}
