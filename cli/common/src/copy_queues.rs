//! Asks the CUDA driver for one queue for each copy engine, where a job has only one rank.
//!
//! The driver takes about 50 ms to make and free its usual eight, and one is as fast for files and
//! for spills. Several ranks keep them all, so that no copy waits behind another rank's rows.

use std::env;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::ranks::launched;

const COPY_QUEUES: &str = "CUDA_DEVICE_MAX_COPY_CONNECTIONS";
const ALL_QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

static HAS_ASKED: AtomicBool = AtomicBool::new(false);

/// It does nothing if the user has chosen a count, or if a launcher started this process. The driver
/// must not be loaded yet, so it is not known whether this process will start ranks itself.
///
/// # Safety
/// No other thread may use the environment meanwhile.
pub unsafe fn ask_for_one_copy_queue() {
    let is_chosen = [COPY_QUEUES, ALL_QUEUES].iter().any(|name| env::var_os(name).is_some());
    if !is_chosen && matches!(launched(), Ok(None)) {
        HAS_ASKED.store(true, Relaxed);
        // SAFETY: the caller ensures that no other thread uses the environment.
        unsafe { env::set_var(COPY_QUEUES, "1") };
    }
}

/// Keeps a rank that this process starts from inheriting the request.
pub(crate) fn restore_copy_queues(rank: &mut Command) {
    if HAS_ASKED.load(Relaxed) {
        rank.env_remove(COPY_QUEUES);
    }
}
