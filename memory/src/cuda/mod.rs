//! What only the GPU back end has: the driver and its GPUs.

mod driver;
mod event;
mod gpu;
mod module;
mod nvtx;
mod search;
mod stream;

#[doc(hidden)]
pub use self::search::LibrarySearch;
pub(crate) use driver::{OUT_OF_MEMORY, call};
pub(crate) use event::CudaEvent;
pub(crate) use gpu::{Gpu, call_on};
pub use gpu::{GpuInfo, driver_version, gpus};
#[doc(hidden)]
pub use module::{Grid, Kernel, Module};
#[doc(hidden)]
pub use nvtx::NvtxRange;
pub(crate) use stream::CudaStream;
