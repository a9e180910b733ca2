//! `gpushuffle info`.

use gpushuffle::Device;
use gpushuffle::comm::{NcclInfo, nccl_info};
use gpushuffle::memory::cuda;
use gpushuffle::memory::internal::HumanBytes;
use gpushuffle_cli_common::Result;
use gpushuffle_cli_common::report::say;
use gpushuffle_parquet::{NvcompInfo, nvcomp_info};

pub fn run() -> Result<()> {
    say(format_args!("gpushuffle {}", env!("CARGO_PKG_VERSION")))?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let memory = HumanBytes(Device::cpu().available_memory()?);
    say(format_args!("CPU:     {cores} cores, {memory} of memory available"))?;
    match cuda::driver_version() {
        Ok((major, minor)) => say(format_args!("driver:  CUDA {major}.{minor}"))?,
        Err(error) => say(format_args!("driver:  none, because {error}"))?,
    }
    let gpus = cuda::gpus().unwrap_or_default();
    if gpus.is_empty() {
        say("GPUs:    none")?;
    }
    for cuda::GpuInfo { ordinal, name, compute_capability: (major, minor), total_memory, .. } in
        gpus
    {
        let memory = HumanBytes(total_memory);
        say(format_args!("GPU {ordinal}:   {name}, compute capability {major}.{minor}, {memory}"))?;
    }
    match nccl_info() {
        Ok(NcclInfo { version: (major, minor, patch), path, .. }) => {
            say(format_args!("NCCL:    {major}.{minor}.{patch}, from {}", path.display()))?
        }
        Err(error) => say(format_args!("NCCL:    none, because {error}"))?,
    }
    match nvcomp_info() {
        Ok(NvcompInfo { version: (major, minor, patch), path, .. }) => {
            say(format_args!("nvCOMP:  {major}.{minor}.{patch}, from {}", path.display()))
        }
        Err(error) => say(format_args!("nvCOMP:  none, because {error}")),
    }
}
