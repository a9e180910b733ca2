//! `gpushuffle info`.

use std::ffi::c_int;

use gpushuffle::Device;
use gpushuffle::memory::{HumanBytes, cuda};

use crate::{Result, say};

pub fn run() -> Result<()> {
    say(format_args!("gpushuffle {}", env!("CARGO_PKG_VERSION")))?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let memory = HumanBytes(Device::cpu().free_memory()?);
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
    match nccl_version() {
        Some(code) => {
            say(format_args!("NCCL:    {}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
        }
        None => say("NCCL:    none, because libnccl.so.2 is not on the library path"),
    }
}

fn nccl_version() -> Option<c_int> {
    let mut code = 0;
    // SAFETY: NCCL is safe to load, and declares the function so.
    let status = unsafe {
        let library = libloading::Library::new("libnccl.so.2").ok()?;
        library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"ncclGetVersion").ok()?(&mut code)
    };
    (status == 0).then_some(code)
}
