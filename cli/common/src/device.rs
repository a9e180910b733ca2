//! Parses the `--device` flag, and opens the device that it asks for.

use std::str::FromStr;

use gpushuffle::Device;

use crate::Result;

/// The flag's values, for its help.
pub const DEVICE_CHOICES: &str = "auto|cpu|cuda|cuda:N";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeviceChoice {
    /// GPUs if there are any, and else the CPU.
    Auto,
    Cpu,
    /// Any GPUs, or only this one.
    Cuda(Option<usize>),
}

pub struct ChosenDevice {
    pub device: Device,
    /// Why `auto` chose this device. `None` if the flag named it.
    pub reason: Option<String>,
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Ok(DeviceChoice::Auto),
            ("cpu", _) => Ok(DeviceChoice::Cpu),
            ("cuda", _) => Ok(DeviceChoice::Cuda(None)),
            (_, Some(Ok(gpu))) => Ok(DeviceChoice::Cuda(Some(gpu))),
            _ => Err("expected auto, cpu, cuda or cuda:N"),
        }
    }
}

impl DeviceChoice {
    /// Opens the device. `gpu` is the ordinal to use if the flag does not name one.
    pub fn open(self, gpu: usize) -> Result<ChosenDevice> {
        let (device, reason) = match self {
            DeviceChoice::Cpu => (Device::cpu(), None),
            DeviceChoice::Cuda(named) => {
                let gpu = Device::cuda(named.unwrap_or(gpu));
                (gpu.map_err(|error| format!("cannot use a GPU: {error}"))?, None)
            }
            DeviceChoice::Auto => match Device::cuda(gpu) {
                Ok(gpu) => (gpu, Some("a GPU is available".to_owned())),
                Err(error) => (Device::cpu(), Some(error.to_string())),
            },
        };
        Ok(ChosenDevice { device, reason })
    }
}

impl ChosenDevice {
    /// The device's kind, as `--device` spells it.
    pub fn back_end(&self) -> &'static str {
        if self.device.is_cpu() { "cpu" } else { "cuda" }
    }
}
