//! Stream-ordered GPU and host memory, with pools, hard limits and spilling.
//!
//! - A [`Device`] is a GPU or the CPU, and a [`Stream`] orders work on it.
//! - A [`resource`] allocates, and a [`Buffer`] frees itself in stream order.
//! - A [`Context`] joins a device, a stream and resources under device, host and disk limits. It
//!   keeps within them by moving [`Spillable`]s down a [`Tier`].
//!
//! There is no global state to set up, and the NVIDIA driver is loaded only when a GPU is asked for.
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

mod budget;
mod buffer;
mod context;
pub mod cuda;
#[cfg(feature = "simulation")]
mod deferred;
mod device;
mod error;
mod gate;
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
#[doc(hidden)]
pub use size::HumanBytes;
pub use size::Size;
pub use spill::{Fetched, Resident, SpillStorage, SpillWriter, Spillable};
pub use stream::{Event, Stream};
#[doc(hidden)]
pub use workers::Workers;

/// Every allocation starts at a multiple of this many bytes, and takes a multiple of it.
pub const ALIGNMENT: usize = 256;
#[doc(hidden)]
pub use local_path::refuse_url;
