//! The `--device` flag.

use clap::ValueEnum;
use gpushuffle::Device;

use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Choice {
    /// GPUs if there are any, and else the CPU
    Auto,
    /// The CPU
    Cpu,
    /// GPUs
    Cuda,
}

pub struct Chosen {
    pub device: Device,
    /// Why `auto` chose it.
    pub reason: Option<String>,
}

impl Choice {
    pub fn open(self, gpu: usize) -> Result<Chosen> {
        let (device, reason) = match self {
            Choice::Cpu => (Device::cpu(), None),
            Choice::Cuda => {
                (Device::cuda(gpu).map_err(|error| format!("cannot use a GPU: {error}"))?, None)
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
