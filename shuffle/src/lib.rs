//! An out-of-core shuffle for Arrow tables, on the GPU or the CPU, under hard memory limits.
//!
//! Insert batches into a [`Shuffler`], and take out one table for each partition. A partition
//! holds its rows by source rank and then as they were inserted, whatever the device, the limits or the timing.
//!
//! ```
//! use arrow_array::{RecordBatch, record_batch};
//! use gpushuffle::{Context, Device, Partitioning, Shuffler};
//!
//! let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
//! let batch = record_batch!(("city", Utf8, ["Oslo", "Lima", "Oslo"]), ("n", Int32, [1, 2, 3]))?;
//! let shuffler = Shuffler::new(&context, batch.schema(), &Partitioning::hash(["city"], 4))?;
//! shuffler.insert(&batch)?;
//! shuffler.insert(&batch)?;
//! shuffler.finish_inserting()?;
//!
//! let mut rows = Vec::new();
//! while let Some((_id, partition)) = shuffler.extract_any::<RecordBatch>()? {
//!     rows.push(partition.num_rows());
//! }
//! rows.sort();
//! assert_eq!(rows, [0, 0, 2, 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

mod bytes;
mod error;
mod extract;
mod forms;
mod life_cycle;
mod merge;
mod only_insert;
mod peek;
mod peers;
mod prepacked;
mod ranges;
mod route;
mod shuffler;
mod state;
mod store;

pub use bytes::{ByteShuffler, Message};
pub use error::{Error, Result};
pub use forms::TableForm;
pub use gpushuffle_comm::{self as comm, Communicator, Rank};
pub use gpushuffle_memory::{self as memory, Context, Device, ErrorKind, Size};
pub use gpushuffle_partition::{
    self as partition, PartitionId, Partitioning, Rows, SortKey, Table,
};
pub use shuffler::{PartitionSize, Shuffler};
pub use {arrow_array, arrow_schema};

/// What the project's other crates need of this one. It may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::forms::FromTable;
    pub use crate::life_cycle::{check_owner, scope_across};
    pub use crate::only_insert::insert_as_only;
    pub use crate::peek::{discard, peek, peek_pieces};
    pub use crate::prepacked::{packs_in_any_order, prepack};
    pub use crate::shuffler::shuffler_in;
}
