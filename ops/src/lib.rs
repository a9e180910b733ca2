//! Join, group-by, distinct and sort on top of the shuffle: on the GPU or the CPU, across ranks, and under
//! the context's memory limits.
//!
//! Each has a shuffler's life cycle. Insert rows, finish inserting, and take each partition's result
//! out in pieces, whose order of rows is unspecified except in a sort.
//!
//! ```
//! use arrow_array::{RecordBatch, record_batch};
//! use gpushuffle::{Context, Device, Partitioning};
//! use gpushuffle_ops::{Join, JoinKind, JoinRule};
//!
//! let context = Context::new(Device::cuda(0).unwrap_or(Device::cpu()))?;
//! let visits = record_batch!(("city", Utf8, ["Oslo", "Lima", "Oslo"]), ("day", Int32, [1, 2, 3]))?;
//! let cities = record_batch!(("city", Utf8, ["Oslo", "Pune"]), ("land", Utf8, ["NO", "IN"]))?;
//! let rule = JoinRule::new(JoinKind::Inner, Partitioning::hash(["city"], 4));
//! let join = Join::new(&context, visits.schema(), cities.schema(), &rule)?;
//! join.insert_left(&visits)?;
//! join.insert_right(&cities)?;
//! join.finish_inserting()?;
//!
//! let mut rows = 0;
//! while let Some((_id, piece)) = join.results().extract_any_piece::<RecordBatch>(1 << 20)? {
//!     rows += piece.num_rows();
//! }
//! assert_eq!(rows, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod cluster;
mod continuation;
mod error;
mod group;
mod input;
mod join;
mod lazy;
mod metadata;
mod operator;
mod pieces;
mod results;
mod sort;
mod state;

pub use error::{Error, Result};
pub use group::{Aggregate, Distinct, DistinctRule, GroupBy, Keep};
pub use join::{Broadcast, Join, JoinKind, JoinRule, Side};
pub use operator::{Extract, Operator};
pub use results::Results;
pub use sort::{RangeSampler, Sort, SortRule};

/// What the project's other crates need of this one. It may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::cluster::{Cluster, Clusterer};
    pub use crate::group::or_whole_row;
    pub use crate::operator::{Prepack, Prepacked};
    pub use crate::results::{CopiedFrom, copied_from};
    pub use crate::sort::{always_copying, with_keys_first};

    /// Rewrites a schema's metadata for a result's rows.
    pub mod metadata {
        pub use crate::metadata::*;
    }
}
