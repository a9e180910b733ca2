//! Statuses, and the errors that explain them.

use std::ffi::{CString, c_char};
use std::fmt::Display;

use gpushuffle::{ErrorKind, Rank, comm, memory, partition};

use crate::boundary::free;

/// How a call ended. Later versions may add values, so treat an unknown one as a failure.
pub type gsh_status = i32;

/// The call succeeded.
pub const GSH_OK: gsh_status = 0;
/// An argument is invalid, a call is out of order, or ranks passed different settings.
pub const GSH_INVALID_ARGUMENT: gsh_status = 1;
/// This rank or another ran out of memory within its limits, even after spilling.
pub const GSH_OUT_OF_MEMORY: gsh_status = 2;
/// Another rank failed or is gone. `gsh_communicator_check` tells whether the job can go on.
pub const GSH_PEER_FAILED: gsh_status = 3;
/// A wait timed out.
pub const GSH_TIMEOUT: gsh_status = 4;
/// The work was cancelled or shut down.
pub const GSH_CANCELLED: gsh_status = 5;
/// A file, the network or one of the caller's Arrow streams failed.
pub const GSH_IO: gsh_status = 6;
/// A CUDA driver call failed.
pub const GSH_CUDA: gsh_status = 7;
/// An NCCL call failed.
pub const GSH_NCCL: gsh_status = 8;
/// A GPU, the driver or NCCL is missing, or a thread could not be started.
pub const GSH_UNAVAILABLE: gsh_status = 9;
/// A bug in the library. The handle that was passed to the call can now only be freed.
pub const GSH_INTERNAL: gsh_status = 10;
/// Memory ran out in the middle of a partition's join or group-by. Retrying cannot recover it.
pub const GSH_PARTITION_LOST: gsh_status = 11;

/// Why a call failed. Thread-safe.
#[derive(Debug)]
pub struct gsh_error {
    pub(crate) status: gsh_status,
    pub(crate) message: CString,
    rank: Option<Rank>,
}

pub(crate) type Result<T, E = gsh_error> = std::result::Result<T, E>;

/// The status that the call returned, or `GSH_OK` for null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_error_status(error: Option<&gsh_error>) -> gsh_status {
    error.map_or(GSH_OK, |error| error.status)
}

/// The error's message, valid until the error is freed. Null gives an empty string.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_error_message(error: Option<&gsh_error>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

/// The rank that failed, that cancelled, or that owns the requested partition. Otherwise -1.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_error_rank(error: Option<&gsh_error>) -> i64 {
    error.and_then(|error| error.rank).map_or(-1, |rank| rank.0.into())
}

/// Frees an error.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_error_free(error: Option<Box<gsh_error>>) {
    free(error);
}

pub(crate) fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

impl gsh_error {
    pub(crate) fn new(status: gsh_status, message: impl Display) -> Self {
        gsh_error { status, message: c_string(message), rank: None }
    }

    /// Puts a location in front of the message.
    pub(crate) fn at(self, place: impl Display) -> Self {
        let message = c_string(format_args!("at {place}: {}", self.message.to_string_lossy()));
        gsh_error { message, ..self }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(GSH_INVALID_ARGUMENT, message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(GSH_INTERNAL, format_args!("internal error: {message}"))
    }
}

fn status_of(kind: ErrorKind) -> gsh_status {
    match kind {
        ErrorKind::InvalidArgument => GSH_INVALID_ARGUMENT,
        ErrorKind::OutOfMemory => GSH_OUT_OF_MEMORY,
        ErrorKind::PeerFailed => GSH_PEER_FAILED,
        ErrorKind::Timeout => GSH_TIMEOUT,
        ErrorKind::Cancelled => GSH_CANCELLED,
        ErrorKind::Io => GSH_IO,
        ErrorKind::Cuda => GSH_CUDA,
        ErrorKind::Nccl => GSH_NCCL,
        ErrorKind::Unavailable => GSH_UNAVAILABLE,
        ErrorKind::PartitionLost => GSH_PARTITION_LOST,
        _ => GSH_INTERNAL,
    }
}

/// Converts by way of `gpushuffle_ops::Error`, which wraps each of the others and keeps its
/// message.
macro_rules! from_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for gsh_error {
            fn from(error: $error) -> Self {
                let error = gpushuffle_ops::Error::from(error);
                gsh_error { rank: error.rank(), ..Self::new(status_of(error.kind()), error) }
            }
        }
    )*};
}

from_errors!(
    memory::Error,
    partition::Error,
    comm::Error,
    gpushuffle::Error,
    gpushuffle_ops::Error
);
