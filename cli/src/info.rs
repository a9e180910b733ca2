//! `gpushuffle info`: prints the CPU, the driver, the GPUs, and the NCCL and nvCOMP that it finds.

use std::fmt::Display;
use std::path::PathBuf;

use gpushuffle::Device;
use gpushuffle::comm::nccl_info;
use gpushuffle::memory::cuda;
use gpushuffle::memory::internal::HumanBytes;
use gpushuffle_cli_common::{Result, print_line};
use gpushuffle_parquet::nvcomp_info;

pub fn run() -> Result<()> {
    print_line(format_args!("gpushuffle {}", env!("CARGO_PKG_VERSION")))?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let memory = HumanBytes(Device::cpu().available_memory()?);
    print_line(format_args!("CPU:     {cores} cores, {memory} of memory available"))?;
    let driver = cuda::driver_version().map(|(major, minor)| format!("CUDA {major}.{minor}"));
    print_found("driver:", driver)?;
    let gpus = cuda::gpus().unwrap_or_default();
    if gpus.is_empty() {
        print_line("GPUs:    none")?;
    }
    for cuda::GpuInfo { ordinal, name, compute_capability, total_memory, .. } in gpus {
        let ((major, minor), memory) = (compute_capability, HumanBytes(total_memory));
        let details = format!("compute capability {major}.{minor}, {memory}");
        print_line(format_args!("GPU {ordinal}:   {name}, {details}"))?;
    }
    let library = |(major, minor, patch), path: PathBuf| {
        format!("{major}.{minor}.{patch}, from {}", path.display())
    };
    print_found("NCCL:", nccl_info().map(|found| library(found.version, found.path)))?;
    print_found("nvCOMP:", nvcomp_info().map(|found| library(found.version, found.path)))
}

/// Prints what was found, or why it was not.
fn print_found(label: &str, found: Result<String, impl Display>) -> Result<()> {
    let text = found.unwrap_or_else(|error| format!("none, because {error}"));
    print_line(format_args!("{label:9}{text}"))
}
