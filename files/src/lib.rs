//! Shuffles Parquet files into one file per partition, within a context's memory limits.
//!
//! ```
//! use gpushuffle::{Context, Device, Partitioning};
//! use gpushuffle_files::FileShuffle;
//!
//! # let (input, out) = ("../examples/flights.parquet", tempfile::tempdir()?);
//! let context = Context::new(Device::cpu())?;
//! let report = FileShuffle::new([input], &out, Partitioning::hash(["tailnum"], 8)).run(&context)?;
//! assert_eq!(report.manifest.files.len(), 8);
//! assert!(out.path().join("part.7.parquet").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod budget;
mod error;
mod inputs;
mod job;
mod manifest;
mod meetings;
mod output;
mod parquet_in;
mod parquet_out;
mod parquet_types;
mod parquet_weight;
mod read;
mod write;

pub use error::{Error, Result};
pub use job::{FileShuffle, Phase, Progress, Report};
pub use manifest::{Manifest, PartFile};
pub use parquet_out::Compression;
