//! Stream-ordered GPU and host memory, with pools, hard limits and spilling.
//!
//! - A [`Device`] is a GPU or the CPU, and a [`Stream`] orders work on it.
//! - A [`resource`] allocates, and a [`Buffer`] frees itself in stream order.
//! - A [`Context`] joins a device, a stream and resources under device, host and disk limits. It
//!   keeps within them by moving [`Spillable`]s down a [`Tier`].
//!
//! There is no global state to set up, and the NVIDIA driver is loaded only when a GPU is opened.
//!
//! ```
//! use gpushuffle_memory::{Context, Device, Size, Tier};
//!
//! let device = Device::cuda(0).unwrap_or(Device::cpu());
//! let context = Context::builder(device).device_limit("64MiB".parse::<Size>()?).build()?;
//! let buffer = context.upload(4, &[(0, &[1, 2, 3, 4])])?;
//! assert_eq!(buffer.to_vec()?, [1, 2, 3, 4]);
//! assert_eq!(context.usage(Tier::Device).counters.current_bytes, 4);
//! # Ok::<(), gpushuffle_memory::Error>(())
//! ```

mod advisory_lock;
mod budget;
mod buffer;
mod context;
pub mod cuda;
#[cfg(feature = "simulation")]
mod deferred;
mod device;
mod error;
mod host_memory;
mod local_path;
pub mod resource;
mod size;
mod spill;
mod stream;
mod workers;

pub use budget::{Budget, Reservation};
pub use buffer::Buffer;
pub use context::{Allocator, Context, ContextBuilder, Usage};
pub use device::Device;
pub use error::{Error, ErrorKind, Result, Tier, Unavailable};
pub use size::Size;
pub use spill::{Fetched, Resident, SpillStorage, SpillWriter, Spillable};
pub use stream::{Event, Stream};

/// Every allocation starts at a multiple of this many bytes, and takes a multiple of it.
pub const ALIGNMENT: usize = 256;

/// Items for the project's other crates. They are not public API, and may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::context::retry::retry_exclusively;
    pub use crate::context::transfers::{
        download_in_order, download_pieces, upload_in_order, upload_into,
    };
    pub use crate::cuda::module::{Grid, Kernel, Module};
    pub use crate::cuda::nvtx::NvtxRange;
    pub use crate::cuda::search::LibrarySearch;
    #[cfg(feature = "simulation")]
    pub use crate::deferred::deferred_stream;
    pub use crate::device::{load_module, while_current, while_profiling};
    pub use crate::error::limit_too_small;
    pub use crate::local_path::refuse_url;
    pub use crate::size::HumanBytes;
    pub use crate::stream::{is_stream_of, sleep_until_done};
    pub use crate::workers::Workers;
}
