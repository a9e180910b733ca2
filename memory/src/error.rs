//! The errors of memory, streams and spill files, and the error kinds that all the crates share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::size::HumanBytes;

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A place where bytes can live, from the fastest to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// The memory that kernels work on. On the CPU back end it is part of the host's.
    Device,
    /// Pinned or pageable host memory.
    Host,
    /// The spill file.
    Disk,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Tier::Device => "device",
            Tier::Host => "host",
            Tier::Disk => "disk",
        })
    }
}

/// The category of an error from any of the gpushuffle crates, for callers to act on. C's statuses
/// and Python's exceptions have the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or some data is refused, a call is out of order, or ranks disagree.
    InvalidArgument,
    /// This rank or another ran out of memory within its limits, even after spilling.
    OutOfMemory,
    /// Another rank failed or is gone.
    PeerFailed,
    /// A wait timed out.
    Timeout,
    /// The work was cancelled or shut down.
    Cancelled,
    /// A file, the network or a stream of the caller's failed.
    Io,
    /// The CUDA driver refused a call.
    Cuda,
    /// NCCL refused a call.
    Nccl,
    /// The machine lacks a GPU, a driver, NCCL or a thread.
    Unavailable,
    /// Memory ran out in the middle of a partition's join or group-by, and a retry cannot help.
    PartitionLost,
    /// A bug. A Rust call panics instead, so only bindings that catch panics give this.
    Internal,
}

/// An error of this crate. Resources and contexts stay usable after any but a sticky CUDA error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tier has no room for a request.
    #[error("out of {tier} memory: no room for {}{}", HumanBytes(*requested), within(*limit))]
    OutOfMemory {
        /// The tier that is full.
        tier: Tier,
        /// The bytes asked for.
        requested: usize,
        /// The limit that refused them, or `None` if the driver or the system did.
        limit: Option<usize>,
    },
    /// A limit leaves too little room to do any work.
    #[error(
        "the {tier} limit of {} is too small: the least that works is {}MiB",
        HumanBytes(*limit), least >> 20
    )]
    LimitTooSmall {
        /// The tier that the limit is for.
        tier: Tier,
        /// The limit given.
        limit: usize,
        /// The smallest limit that would be accepted.
        least: usize,
    },
    /// Text that is not a size.
    #[error("{text:?} is not a size: write it like 10GB, 512MiB, 1.5g, 80%, auto or none")]
    InvalidSize {
        /// The text given.
        text: String,
    },
    /// Options that contradict each other or the device.
    #[error("{option} cannot be used: {reason}")]
    InvalidOption {
        /// The option at fault.
        option: &'static str,
        /// Why it is refused.
        reason: &'static str,
    },
    /// A byte range that does not lie within its buffer.
    #[error("bytes {start}..{end} are outside a buffer of {len} bytes")]
    OutOfBounds {
        /// The first byte of the range.
        start: usize,
        /// The byte after the range.
        end: usize,
        /// The buffer's length.
        len: usize,
    },
    /// There is no GPU that can be used.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The CUDA driver refused a call.
    #[error("{call} failed with CUDA error {code}: {message}")]
    Cuda {
        /// The driver function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The driver's description of that code.
        message: String,
    },
    /// A file could not be made, written or read.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was being done, such as "write spilled data in".
        action: &'static str,
        /// The file or its directory.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// Bytes read from the spill file do not match their checksum.
    #[error("spilled data fails its checksum at byte {offset} of the spill file")]
    CorruptSpill {
        /// Where the damaged block starts.
        offset: u64,
    },
    /// The system would not start a thread.
    #[error("cannot start a thread: {message}")]
    Thread {
        /// The system's error message.
        message: String,
    },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Error::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    /// The error's category.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            Error::Unavailable(_) | Error::Thread { .. } => ErrorKind::Unavailable,
            Error::Cuda { .. } => ErrorKind::Cuda,
            Error::Io { .. } | Error::CorruptSpill { .. } => ErrorKind::Io,
            _ => ErrorKind::InvalidArgument,
        }
    }

    /// Whether the call may succeed once some memory has been freed.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Error::OutOfMemory { .. })
    }
}

/// An [`Error::LimitTooSmall`], with `least` rounded up to whole MiB so that the figure in the
/// message works as a limit.
pub fn limit_too_small(tier: Tier, limit: usize, least: usize) -> Error {
    let least = least.checked_next_multiple_of(1 << 20).unwrap_or(least);
    Error::LimitTooSmall { tier, limit, least }
}

fn within(limit: Option<usize>) -> String {
    limit.map_or_else(String::new, |limit| format!(" within the limit of {}", HumanBytes(limit)))
}

/// What a machine lacks for the GPU back end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The driver's library is not installed.
    #[error("the NVIDIA driver is missing: libcuda.so.1 is not on the library path")]
    NoDriver,
    /// The driver predates CUDA 12.2.
    #[error("the NVIDIA driver is too old: version 535 (CUDA 12.2) or later is needed")]
    OldDriver,
    /// The driver is installed but does not start.
    #[error("the NVIDIA driver does not start: {message}")]
    DriverFailed {
        /// The driver's error message.
        message: String,
    },
    /// The driver shows no GPU with that number.
    #[error("there is no GPU {ordinal}: the driver shows {visible} (see CUDA_VISIBLE_DEVICES)")]
    NoSuchGpu {
        /// The number asked for.
        ordinal: usize,
        /// How many GPUs the driver shows.
        visible: usize,
    },
    /// The GPU predates Turing.
    #[error("{name} has compute capability {major}.{minor}, and 7.5 or later is needed")]
    OldGpu {
        /// The GPU's product name.
        name: String,
        /// Its major compute capability.
        major: u32,
        /// Its minor compute capability.
        minor: u32,
    },
}
