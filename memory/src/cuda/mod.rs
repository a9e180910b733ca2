//! What only the GPU back end has: the driver, its GPUs, and kernels.

mod driver;
mod gpu;
mod module;
mod stream;

pub(crate) use driver::{OUT_OF_MEMORY, call};
pub(crate) use gpu::{Gpu, call_on};
pub use gpu::{GpuInfo, driver_version, gpus};
pub use module::{Grid, Kernel, Module};
pub(crate) use stream::{CudaEvent, CudaStream};
