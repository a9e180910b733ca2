//! The flags for ranks: whether this process starts them or is one, and how it meets the others.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use gpushuffle::comm::{CommunicatorOptions, Launch, Rendezvous, TransportKind};
use gpushuffle::memory::cuda;
use gpushuffle::{Communicator, Context, Device, Rank};

use crate::Result;
use crate::device::{CHOICES, Choice, Chosen};
use crate::launcher::{launch, nccl_settings};

#[derive(Args)]
#[command(next_help_heading = "Devices and ranks")]
pub struct Ranks {
    /// What partitions the rows: auto takes GPUs if there are any and the input repays their start, and else the CPU
    #[arg(long, value_name = CHOICES, default_value = "auto", env = "GPUSHUFFLE_DEVICE")]
    pub device: Choice,
    /// How many ranks to start on this host [default: one for each GPU, or one on the CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub ranks: Option<u16>,
    /// The GPUs that this host's ranks take in turn [default: all that are visible]
    #[arg(long, visible_alias = "devs", value_name = "N[,N]", value_delimiter = ',')]
    devices: Vec<usize>,
    /// The file that ranks under mpirun, srun or torchrun meet through [default: beside --out]
    #[arg(long, value_name = "FILE")]
    rendezvous: Option<PathBuf>,
    /// The network interface, by name or address: one for all ranks, or one for each
    #[arg(long, value_name = "NAME[,NAME]", value_delimiter = ',')]
    interface: Vec<String>,
    /// What moves rows between ranks
    #[arg(long, value_enum, default_value = "auto")]
    transport: Transport,
    /// How long to wait for a rank that has not joined or has frozen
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

/// This process's device, and its place in the job if there is one.
pub struct Seat {
    pub chosen: Chosen,
    launch: Option<Launch>,
    /// None if it is alone.
    rendezvous: Option<Rendezvous>,
    /// How many ranks share its device and its host.
    pub on_device: usize,
    pub on_host: usize,
}

impl Seat {
    pub fn rank(&self) -> Rank {
        self.launch.as_ref().map_or(Rank::ROOT, |launch| launch.rank)
    }

    pub fn size(&self) -> usize {
        self.launch.as_ref().map_or(1, |launch| launch.size)
    }

    pub fn join(&self, context: &Context) -> Result<Communicator> {
        Ok(match &self.rendezvous {
            Some(rendezvous) => rendezvous.join(context)?,
            None => Communicator::in_process(std::slice::from_ref(context))?.remove(0),
        })
    }

    /// Why rows that move between different GPUs go through sockets, if they do.
    pub fn why_sockets(&self, ranks: &Communicator) -> Option<&'static str> {
        let rendezvous =
            self.rendezvous.as_ref().filter(|rendezvous| rendezvous.gpu_count() > 1)?;
        let network = std::env::var("NCCL_NET").ok();
        let has_infiniband =
            std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some());
        let layout = (rendezvous.is_any_gpu_shared(), rendezvous.is_one_host());
        why_sockets(ranks.transport(), layout, network.as_deref(), has_infiniband)
    }
}

impl Ranks {
    /// `None` once ranks that were started as copies of this command have succeeded.
    ///
    /// Ranks meet beside `out`, unless they were told where. Call this before any other thread
    /// starts, since it sets NCCL's variables.
    pub fn seat_or_launch(&self, out: &Path) -> Result<Option<Seat>> {
        self.seat_or_launch_each(out, None)
    }

    /// The same, but one rank on the CPU if `auto` is left to choose and the input `is_small`. That
    /// spares loading the driver too.
    pub fn seat_or_launch_unless(
        &self,
        out: &Path,
        is_small: impl FnOnce() -> bool,
    ) -> Result<Option<Seat>> {
        let is_free = self.device == Choice::Auto
            && self.devices.is_empty()
            && self.ranks.is_none_or(|ranks| ranks == 1);
        if is_free && launched()?.is_none() && is_small() {
            let reason = Some("the input is too small to repay a GPU's start".to_owned());
            let chosen = Chosen { device: Device::cpu(), reason };
            return Ok(Some(Seat {
                chosen,
                launch: None,
                rendezvous: None,
                on_device: 1,
                on_host: 1,
            }));
        }
        self.seat_or_launch(out)
    }

    /// The same, with a number of ranks for each GPU, or on the CPU, in place of `--ranks`.
    pub fn seat_or_launch_each(&self, out: &Path, per_device: Option<u16>) -> Result<Option<Seat>> {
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
            let words = crate::COMMAND_LINE.get().expect("main has set it");
            return launch(size, &words[0], &words[1..], &[]).map(|()| None);
        }
        let local_rank = launched.as_ref().map_or(0, |launch| launch.local_rank);
        let names_gpus = !self.devices.is_empty() || matches!(self.device, Choice::Cuda(Some(_)));
        let choice = if names_gpus { Choice::Cuda(None) } else { self.device };
        let chosen = choice.open(gpus.get(local_rank % gpus.len().max(1)).copied().unwrap_or(0))?;
        let several = launched.as_ref().filter(|launch| launch.size > 1);
        let rendezvous =
            several.map(|launch| self.meet(launch, &chosen.device, out)).transpose()?;
        let (on_device, on_host) =
            rendezvous.as_ref().map_or((1, 1), |all| (all.ranks_on_device(), all.ranks_on_host()));
        let is_outside = launched.as_ref().is_some_and(|launch| launch.rendezvous.is_none());
        if per_device.is_some_and(|wanted| usize::from(wanted) != on_device) && is_outside {
            let found = format!("which put {on_device} on this device");
            return Err(format!("--chunks-per-dev does not match the launcher, {found}").into());
        }
        Ok(Some(Seat { chosen, launch: launched, rendezvous, on_device, on_host }))
    }

    fn gpus(&self) -> Result<Vec<usize>> {
        match (self.device, &self.devices[..]) {
            (Choice::Cpu, []) => Ok(Vec::new()),
            (Choice::Cpu, _) => {
                Err("--devices names GPUs, so it cannot go with --device cpu".into())
            }
            (Choice::Cuda(Some(gpu)), []) => Ok(vec![gpu]),
            (Choice::Cuda(Some(gpu)), _) => {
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

    /// Meets the other ranks, and sets NCCL's variables by where they are.
    fn meet(&self, launch: &Launch, device: &Device, out: &Path) -> Result<Rendezvous> {
        let timeout = Duration::from_secs(self.timeout.into());
        let mut options = CommunicatorOptions::new().timeout(timeout).join_timeout(timeout);
        options = match self.transport {
            Transport::Auto => options,
            Transport::Nccl => options.transport(TransportKind::Nccl),
            Transport::Tcp => options.transport(TransportKind::Tcp),
        };
        if let Some(interface) = self.interface(launch)? {
            options = options.interface(interface);
        }
        let file = match self.rendezvous.as_ref().or(launch.rendezvous.as_ref()) {
            Some(file) => file.clone(),
            None => beside(out)?,
        };
        crate::refuse_url(&file)?;
        let rendezvous = options.rendezvous(device, launch, file)?;
        if let Some(name) = self.interface(launch)?.map(|name| name_of_interface(name)) {
            set_unless_set(vec![("NCCL_SOCKET_IFNAME", format!("={name}"))]);
        }
        set_unless_set(nccl_settings(
            launch.rank,
            rendezvous.is_any_gpu_shared(),
            rendezvous.is_one_host(),
        ));
        Ok(rendezvous)
    }
}

/// An interactive shell under `srun` is a job of one, and may still start ranks.
fn launched() -> Result<Option<Launch>> {
    Ok(Launch::from_env()?.filter(|launch| launch.size > 1 || launch.rendezvous.is_some()))
}

fn why_sockets(
    transport: TransportKind,
    (is_any_gpu_shared, is_one_host): (bool, bool),
    nccl_network: Option<&str>,
    has_infiniband: bool,
) -> Option<&'static str> {
    match nccl_network {
        _ if transport == TransportKind::Tcp => Some("the transport is TCP"),
        Some("Socket") if is_any_gpu_shared => Some("some ranks share a GPU"),
        _ if is_one_host => None,
        Some("Socket") => Some("NCCL_NET is Socket"),
        None if !has_infiniband => Some("this host has no InfiniBand or RoCE device"),
        _ => None,
    }
}

/// NCCL takes only names.
fn name_of_interface(name_or_address: &str) -> String {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let found = interfaces.find(|interface| name_or_address.parse() == Ok(interface.ip()));
    found.map_or(name_or_address.to_owned(), |interface| interface.name)
}

fn beside(out: &Path) -> Result<PathBuf> {
    let out = out.canonicalize().or_else(|_| std::path::absolute(out))?;
    let parent =
        out.parent().ok_or("there is no place beside the output to meet at: pass --rendezvous")?;
    std::fs::create_dir_all(parent)
        .map_err(|error| format!("cannot make {}: {error}", parent.display()))?;
    Ok(parent.join(format!(".{}.rendezvous", out.file_name().unwrap_or_default().display())))
}

fn set_unless_set(variables: Vec<(&str, String)>) {
    for (name, value) in variables.into_iter().filter(|(name, _)| std::env::var_os(name).is_none())
    {
        // SAFETY: the rendezvous's threads have ended. The driver's, if it has any yet, are idle.
        unsafe { std::env::set_var(name, value) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sockets_between_gpus_have_their_reason() {
        let nccl = |layout, network, infiniband| {
            why_sockets(TransportKind::Nccl, layout, network, infiniband)
        };
        assert_eq!(nccl((false, true), None, false), None);
        assert_eq!(nccl((false, false), None, true), None);
        assert!(nccl((true, true), Some("Socket"), true).unwrap().contains("share"));
        assert!(nccl((false, false), Some("Socket"), true).unwrap().contains("NCCL_NET"));
        assert!(nccl((false, false), None, false).unwrap().contains("InfiniBand"));
        assert!(why_sockets(TransportKind::Tcp, (false, true), None, true).is_some());
    }
}
