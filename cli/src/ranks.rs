//! The flags for ranks: whether this process starts them or is one, and how it meets the others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use gpushuffle::comm::{CommunicatorOptions, Launch, TransportKind};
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
    /// NCCL if every rank has that and a GPU, and else TCP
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
}

impl Ranks {
    /// `None` once ranks that were started as copies of this command have succeeded.
    ///
    /// Call this before any thread starts, since it sets NCCL's variables.
    pub fn seat_or_launch(&self) -> Result<Option<Seat>> {
        self.seat_or_launch_each(None)
    }

    /// The same, but one rank on the CPU if `auto` is left to choose and the input `is_small`. That
    /// spares loading the driver too.
    pub fn seat_or_launch_unless(&self, is_small: impl FnOnce() -> bool) -> Result<Option<Seat>> {
        let is_free = self.device == Choice::Auto
            && self.devices.is_empty()
            && self.ranks.is_none_or(|ranks| ranks == 1);
        if is_free && launched()?.is_none() && is_small() {
            let reason = Some("the input is too small to repay a GPU's start".to_owned());
            let chosen = Chosen { device: Device::cpu(), reason };
            return Ok(Some(Seat { chosen, launch: None, on_device: 1, on_host: 1 }));
        }
        self.seat_or_launch()
    }

    /// The same, with a number of ranks for each GPU, or on the CPU, in place of `--ranks`.
    pub fn seat_or_launch_each(&self, per_device: Option<u16>) -> Result<Option<Seat>> {
        let launched = launched()?;
        if let Some(launch) = &launched {
            if self.ranks.is_some_and(|ranks| usize::from(ranks) != launch.size) {
                return Err(format!(
                    "--ranks does not match the launcher, which started {}",
                    launch.size
                )
                .into());
            }
            self.set_nccl_variables(launch)?;
        }
        let gpus = self.gpus()?;
        let size =
            self.ranks.map_or(gpus.len().max(1) * per_device.map_or(1, usize::from), usize::from);
        if launched.is_none() && size > 1 {
            let words = crate::COMMAND_LINE.get().expect("main has set it");
            return launch(size, &words[0], &words[1..], Vec::new).map(|()| None);
        }
        let (local_rank, on_host) =
            launched.as_ref().map_or((0, 1), |launch| (launch.local_rank, launch.local_size));
        let gpu_of =
            |local_rank: usize| gpus.get(local_rank % gpus.len().max(1)).copied().unwrap_or(0);
        let names_gpus = !self.devices.is_empty() || matches!(self.device, Choice::Cuda(Some(_)));
        let choice = if names_gpus { Choice::Cuda(None) } else { self.device };
        let chosen = choice.open(gpu_of(local_rank))?;
        // A launcher may show each rank only a GPU of its own. Ours shows all ranks the same.
        let is_outside = launched.as_ref().is_some_and(|launch| launch.rendezvous.is_none());
        let has_own_gpu = is_outside && gpus.len() == 1 && !names_gpus && gpus_of_host() >= on_host;
        let sharers = if has_own_gpu { local_rank..local_rank + 1 } else { 0..on_host };
        let any_share = sharers.len() > BTreeSet::from_iter(&gpus).len();
        let on_device = sharers.filter(|&other| gpu_of(other) == gpu_of(local_rank)).count();
        if per_device.is_some_and(|wanted| usize::from(wanted) != on_device) && is_outside {
            let found = format!("which put {on_device} on this device");
            return Err(format!("--chunks-per-dev does not match the launcher, {found}").into());
        }
        if let Some(launch) = launched.as_ref().filter(|_| any_share && !chosen.device.is_cpu()) {
            set_unless_set(nccl_settings(launch.rank, true, launch.local_size == launch.size));
        }
        Ok(Some(Seat { chosen, launch: launched, on_device, on_host }))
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

    fn set_nccl_variables(&self, launch: &Launch) -> Result<()> {
        match self.interface(launch)?.map(|name| name_of_interface(name)) {
            Some(name) => set_unless_set(vec![("NCCL_SOCKET_IFNAME", format!("={name}"))]),
            None => {
                set_unless_set(nccl_settings(launch.rank, false, launch.local_size == launch.size))
            }
        }
        Ok(())
    }

    /// Ranks meet beside `out`, unless they were told where.
    pub fn join(&self, seat: &Seat, context: &Context, out: &Path) -> Result<Communicator> {
        let Some(launch) = seat.launch.as_ref().filter(|launch| launch.size > 1) else {
            return Ok(Communicator::in_process(std::slice::from_ref(context))?.remove(0));
        };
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
        Ok(options.join_launched(context, launch, file)?)
    }
}

/// An interactive shell under `srun` is a job of one, and may still start ranks.
fn launched() -> Result<Option<Launch>> {
    Ok(Launch::from_env()?.filter(|launch| launch.size > 1 || launch.rendezvous.is_some()))
}

/// How many GPUs the host has, if this process was shown only some.
fn gpus_of_host() -> usize {
    let is_narrowed = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some();
    std::fs::read_dir("/proc/driver/nvidia/gpus")
        .map_or(1, |gpus| if is_narrowed { gpus.count() } else { 1 })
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
        // SAFETY: none of our threads has started. The driver's, if it has any yet, are idle.
        unsafe { std::env::set_var(name, value) };
    }
}
