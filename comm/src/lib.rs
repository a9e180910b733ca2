//! Moves bytes between the ranks of a job, over NCCL or TCP or between threads.
//!
//! A [`Communicator`] runs any number of [`Exchange`]s at once. In each, every rank sends buffers
//! to any others, and receivers accept only what they have memory for. A rank that fails, dies or
//! freezes causes an error on all the others.
//!
//! ```
//! use gpushuffle_comm::Communicator;
//! use gpushuffle_memory::{Context, Device};
//!
//! let contexts = [Context::new(Device::cpu())?, Context::new(Device::cpu())?];
//! std::thread::scope(|scope| {
//!     for rank in Communicator::in_process(&contexts)? {
//!         scope.spawn(move || {
//!             let all = rank.all_gather(&[rank.rank().0 as u8]).unwrap();
//!             assert_eq!(all, [[0], [1]]);
//!         });
//!     }
//!     Ok::<(), gpushuffle_comm::Error>(())
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod collectives;
mod communicator;
mod driver;
mod error;
mod exchange;
mod join;
mod net;
mod protocol;
mod rank;
mod scope;
#[cfg(test)]
mod simulator;
mod staging;
mod transport;

pub use communicator::{Communicator, Traffic};
pub use error::{Error, Result};
pub use exchange::{Exchange, Parcel};
pub use join::{CommunicatorOptions, Launch, Rendezvous, Root, RootAddress};
pub use rank::Rank;
pub use transport::{NcclInfo, TransportKind, nccl_info};

/// What the project's other crates need of this one. It may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::collectives::all_gather_on;
    pub use crate::join::file::RendezvousFile;
    pub use crate::join::rendezvous::rendezvous_through;
    pub use crate::scope::{Cause, JobScope};
}
