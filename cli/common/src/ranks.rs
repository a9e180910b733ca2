//! The flags for ranks: whether this process starts them or is one, and how it meets the others.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use gpushuffle::comm::{CommunicatorOptions, Launch, Rendezvous, TransportKind};
use gpushuffle::memory::cuda;
use gpushuffle::{Communicator, Context, Device, Rank};

use crate::Result;
use crate::device::{CHOICES, Choice, Chosen};
use crate::launcher::{COMMAND_LINE, launch};
use crate::nccl::nccl_variables;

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
    pub rendezvous: Option<Rendezvous>,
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
            let command_line = COMMAND_LINE.get().expect("main has set it");
            return launch(size, command_line, |_| Vec::new()).map(|()| None);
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
        let interface = self.interface(launch)?.map(String::as_str);
        if let Some(interface) = interface {
            options = options.interface(interface);
        }
        let file = match self.rendezvous.as_ref().or(launch.rendezvous.as_ref()) {
            Some(file) => file.clone(),
            None => beside(out)?,
        };
        crate::refuse_url(&file)?;
        let rendezvous = options.rendezvous(device, launch, file)?;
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

/// An interactive shell under `srun` is a job of one, and may still start ranks.
fn launched() -> Result<Option<Launch>> {
    Ok(Launch::from_env()?.filter(|launch| launch.size > 1 || launch.rendezvous.is_some()))
}

fn beside(out: &Path) -> Result<PathBuf> {
    let out = out.canonicalize().or_else(|_| std::path::absolute(out))?;
    let parent =
        out.parent().ok_or("there is no place beside the output to meet at: pass --rendezvous")?;
    crate::create_directory(parent)?;
    Ok(parent.join(format!(".{}.rendezvous", out.file_name().unwrap_or_default().display())))
}
