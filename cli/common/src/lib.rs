//! What the `gpushuffle` command shares with its benchmarks: the flags for devices, ranks and
//! memory, the launcher, and the writing of reports.
//!
//! This crate serves only the project's other crates, and may change in any version.

#![doc(hidden)]

mod copy_queues;
mod device;
mod launcher;
mod limits;
mod nccl;
mod ranks;
mod report;
mod signals;

use std::path::Path;

pub use copy_queues::ask_for_one_copy_queue;
pub use device::{ChosenDevice, DEVICE_CHOICES, DeviceChoice};
pub use launcher::{COMMAND_LINE, launch, report_to_launcher};
pub use limits::MemoryFlags;
pub use nccl::nccl_variables;
pub use ranks::{RankFlags, RankPlacement};
pub use report::{check_report_path, flag_value, print_line, write_report};
pub use signals::interruptible;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Finds a `gpushuffle::Error`, which may be wrapped in an error of `files` or `ops`.
fn shuffle_error<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a gpushuffle::Error> {
    use gpushuffle_files::Error::{Operation, Shuffle};
    use gpushuffle_ops::Error as OperationError;
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Shuffle(error)), _) | (_, Some(OperationError::Shuffle(error))) => Some(error),
        (Some(Operation(OperationError::PartitionLost { cause, .. })), _) => Some(cause),
        _ => error.downcast_ref(),
    }
}

pub fn refuse_url(path: &Path) -> Result<()> {
    gpushuffle::memory::internal::refuse_url(path)
        .map_err(|error| format!("cannot use {}: {error}", path.display()).into())
}

fn create_directory(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path)
        .map_err(|error| format!("cannot make {}: {error}", path.display()).into())
}
