//! Access to the CUDA driver: its version, and the GPUs that it shows.

mod driver;
mod event;
mod gpu;
pub(crate) mod module;
pub(crate) mod nvtx;
pub(crate) mod search;
mod stream;

pub(crate) use driver::{Handle, OUT_OF_MEMORY, call};
pub(crate) use event::CudaEvent;
pub(crate) use gpu::{Gpu, call_on};
pub use gpu::{GpuInfo, driver_version, gpus};
pub(crate) use stream::CudaStream;
