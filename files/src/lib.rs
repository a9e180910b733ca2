//! Shuffles Parquet and Arrow IPC files into one file per partition, within a context's memory
//! limits, and [verifies](verify()) the result.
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
mod columns;
mod convert;
mod error;
mod input;
mod job;
mod manifest;
mod meetings;
mod output;
mod placement;
mod threads;
mod verify;

pub use error::{Error, Result};
pub use job::{FileShuffle, Phase, Progress, Report};
pub use manifest::{Manifest, PartFile};
pub use output::{Compression, Format};
pub use placement::Placement;
pub use verify::{Fault, FaultKind, verify};
