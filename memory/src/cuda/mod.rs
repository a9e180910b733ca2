//! What only the GPU back end has: the driver, its GPUs, kernels, and ranges for its profilers.

mod driver;
mod gpu;
mod module;
mod nvtx;
mod stream;

pub(crate) use driver::{OUT_OF_MEMORY, call};
pub(crate) use gpu::{Gpu, call_on};
pub use gpu::{GpuInfo, driver_version, gpus};
pub use module::{Grid, Kernel, Module};
pub use nvtx::NvtxRange;
pub(crate) use stream::{CudaEvent, CudaStream};
