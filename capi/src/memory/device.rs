//! Devices: the CPU and the GPUs.

use std::ffi::c_char;

use gpushuffle::Device;
use gpushuffle::memory::cuda::{self, GpuInfo};
use gpushuffle::memory::{Error, Unavailable};

use crate::boundary::{
    Handle, Poisonable, SizedOut, call_into, call_on, call_on_into, free, handle, sized_struct,
};
use crate::error::{gsh_error, gsh_status};

/// Where kernels run: one GPU, or the CPU. Thread-safe.
pub struct gsh_device(Poisonable<Device>);
handle!(gsh_device, Device, "device");

/// A GPU's properties, as the driver reports them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_gpu_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// Its product name.
    pub name: [c_char; 256],
    /// Its major compute capability.
    pub compute_capability_major: u32,
    /// Its minor compute capability.
    pub compute_capability_minor: u32,
    /// The bytes of device memory.
    pub total_memory: usize,
    /// How many streaming multiprocessors it has.
    pub multiprocessors: usize,
    /// The most bytes of shared memory that one block can have.
    pub shared_memory_per_block: usize,
    /// The newest CUDA that the driver supports, as 1000 times major plus 10 times minor.
    pub driver_version: u64,
}
sized_struct!(gsh_gpu_info, first_size = 304);

/// How many GPUs are visible. Without a working driver the status is `GSH_UNAVAILABLE`, and the
/// message says what is missing.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_gpu_count(
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || match cuda::gpus() {
        Err(Error::Unavailable(Unavailable::NoSuchGpu { .. })) => Ok(0),
        gpus => Ok(gpus?.len()),
    })
}

/// Describes a visible GPU, without making a CUDA context on it.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_gpu_get_info(
    ordinal: usize,
    out: SizedOut<gsh_gpu_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || {
        let (gpus, (major, minor)) = (cuda::gpus()?, cuda::driver_version()?);
        let missing = || Error::from(Unavailable::NoSuchGpu { ordinal, visible: gpus.len() });
        let gpu: &GpuInfo = gpus.get(ordinal).ok_or_else(missing)?;
        let mut name = [0; 256];
        name[..255].iter_mut().zip(gpu.name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        Ok(gsh_gpu_info {
            struct_size: 0,
            name,
            compute_capability_major: gpu.compute_capability.0,
            compute_capability_minor: gpu.compute_capability.1,
            total_memory: gpu.total_memory,
            multiprocessors: gpu.multiprocessors,
            shared_memory_per_block: gpu.shared_memory_per_block,
            driver_version: (1000 * major + 10 * minor).into(),
        })
    })
}

/// The CPU, whose device memory is host memory.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_device_new_cpu(
    out: Option<&mut *mut gsh_device>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || Ok(gsh_device::new(Device::cpu())))
}

/// Opens the visible GPU with this ordinal, through its primary context, which the CUDA runtime
/// shares. If there is none the status is `GSH_UNAVAILABLE`, and the message says what is missing.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_device_new_cuda(
    ordinal: usize,
    out: Option<&mut *mut gsh_device>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_into(out, error, || Ok(gsh_device::new(Device::cuda(ordinal)?)))
}

/// The GPU's ordinal, or -1 for the CPU.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_device_ordinal(
    device: Option<&gsh_device>,
    out: Option<&mut i64>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| {
        Ok(device.gpu_info().map_or(-1, |g| g.ordinal as i64))
    })
}

/// The bytes that could be allocated now.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_device_available_memory(
    device: Option<&gsh_device>,
    out: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(device, out, error, |device| Ok(device.available_memory()?))
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_device_free(device: Option<Box<gsh_device>>) {
    free(device);
}

/// Blocks until the work on all of the device's streams is done, other libraries' included.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_device_synchronize(
    device: Option<&gsh_device>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(device, error, |device| Ok(device.synchronize()?))
}
