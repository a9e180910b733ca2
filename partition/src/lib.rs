//! Partitions Arrow tables on the GPU or the CPU, with equal results.
//!
//! A [`Partitioner`] scatters a [`Table`] straight into [`Packed`] bytes, ready to send or spill,
//! and joins a partition's [`Part`]s back into one table. Rows keep their order throughout.
//!
//! ```
//! use arrow_array::record_batch;
//! use gpushuffle_memory::{Context, Device};
//! use gpushuffle_partition::{PartitionId, Partitioner, Partitioning};
//!
//! let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
//! let batch = record_batch!(("city", Utf8, ["Oslo", "Lima", "Oslo"]), ("n", Int32, [1, 2, 3]))?;
//! let partitioner = Partitioner::new(&context, batch.schema(), &Partitioning::hash(["city"], 4))?;
//!
//! let packed = partitioner.pack(&batch)?;
//! let mut rows = Vec::new();
//! for id in (0..4).map(PartitionId) {
//!     let mut parts = Vec::new();
//!     for packed in &packed {
//!         parts.extend(packed.part(id)?);
//!     }
//!     rows.push(partitioner.unpack(&parts)?.to_batch()?.num_rows());
//! }
//! rows.sort();
//! assert_eq!(rows, [0, 0, 1, 2]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("the packed form and the kernels' arguments need a 64-bit little-endian host");

mod arrow_buffers;
mod assignment;
mod backend;
mod backlog;
mod cpu;
mod cuda;
mod decode;
mod dictionary;
mod error;
pub mod ffi;
mod field_path;
mod keys;
mod layout;
mod modulus;
mod nested_types;
mod nulls;
mod pack;
mod packed;
mod packing;
mod part;
mod part_run;
mod partitioned_table;
mod partitioner;
mod partitioning;
mod ranges;
mod rows;
mod slices;
mod table;
mod unpack;

pub use backlog::Backlog;
pub use dictionary::Translation;
pub use error::{Error, Result};
pub use packed::Packed;
pub use packing::Packing;
pub use part::Part;
pub use partitioner::Partitioner;
pub use partitioning::{Column, HashFunction, Ownership, PartitionId, Partitioning, Scheme};
pub use ranges::SortKey;
pub use rows::Rows;
pub use table::Table;

/// The items that the project's other crates need from this one. They may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::dictionary::ONE_ORDER_KEY;
    pub use crate::ffi::array::borrow_array;
    pub use crate::ffi::exported::set_owned_consumer_stream;
    pub use crate::field_path::FieldPath;
    pub use crate::nested_types::{children, has_dictionary};
    pub use crate::packed::part_run;
    pub use crate::packing::has_rows_on_device;
    pub use crate::part_run::PartRun;
    pub use crate::partitioned_table::PartitionedTable;
    pub use crate::partitioner::{
        pack_parts, packs_in_any_order, partitioner_with, repack, unpack_runs,
    };
    pub use crate::partitioning::{range_with_positions, splitters_of};
    pub use crate::ranges::{RangeFinder, Splitters};
    pub use crate::rows::{CheckedRows, SchemaCheck};
    pub use crate::slices::split_until_accepted;
    pub use crate::table::raw::{
        RawArray, RawData, raw_columns, split_table, table_from_raw, without_unused_bitmaps,
    };
    pub use crate::table::{device_bytes_of, dictionaries_of};
    pub use crate::unpack::SpacedPartitions;
}
