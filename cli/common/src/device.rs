//! The `--device` flag.

use std::str::FromStr;

use gpushuffle::Device;

use crate::Result;

/// The flag's values, for its help.
pub const CHOICES: &str = "auto|cpu|cuda|cuda:N";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    /// GPUs if there are any, and else the CPU.
    Auto,
    Cpu,
    /// Any GPUs, or only this one.
    Cuda(Option<usize>),
}

pub struct Chosen {
    pub device: Device,
    /// Why `auto` chose it.
    pub reason: Option<String>,
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Ok(Choice::Auto),
            ("cpu", _) => Ok(Choice::Cpu),
            ("cuda", _) => Ok(Choice::Cuda(None)),
            (_, Some(Ok(gpu))) => Ok(Choice::Cuda(Some(gpu))),
            _ => Err("it is auto, cpu, cuda or cuda:N"),
        }
    }
}

impl Choice {
    /// `gpu` is the one to take, unless the choice names its own.
    pub fn open(self, gpu: usize) -> Result<Chosen> {
        let (device, reason) = match self {
            Choice::Cpu => (Device::cpu(), None),
            Choice::Cuda(named) => {
                let gpu = Device::cuda(named.unwrap_or(gpu));
                (gpu.map_err(|error| format!("cannot use a GPU: {error}"))?, None)
            }
            Choice::Auto => match Device::cuda(gpu) {
                Ok(gpu) => (gpu, Some("a GPU is available".to_owned())),
                Err(error) => (Device::cpu(), Some(error.to_string())),
            },
        };
        Ok(Chosen { device, reason })
    }
}

impl Chosen {
    /// The flag's word for the device.
    pub fn back_end(&self) -> &'static str {
        if self.device.is_cpu() { "cpu" } else { "cuda" }
    }
}
