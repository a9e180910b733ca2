"""The package's exceptions. Each matches one status of the C library."""

import builtins

__all__ = [
    "CancelledError",
    "CudaError",
    "Error",
    "InternalError",
    "InvalidArgumentError",
    "IoError",
    "NcclError",
    "OutOfMemoryError",
    "PartitionLostError",
    "PeerFailedError",
    "TimeoutError",
    "UnavailableError",
]


class Error(Exception):
    """The base of all of gpushuffle's exceptions."""

    rank: int | None = None
    """The rank that failed, cancelled or owns the partition asked for, if that is known."""


class InvalidArgumentError(Error, ValueError):
    """An argument is refused, a call is out of order, or ranks disagree."""


class OutOfMemoryError(Error, MemoryError):
    """This rank or another cannot allocate within its limits, even after spilling."""


class PeerFailedError(Error):
    """Another rank failed or is gone."""


class TimeoutError(Error, builtins.TimeoutError):
    """A wait timed out."""


class CancelledError(Error):
    """The work was cancelled or shut down."""


class IoError(Error, OSError):
    """A file, the network or an Arrow stream given as input failed."""


class CudaError(Error):
    """A call to the CUDA driver failed."""


class NcclError(Error):
    """A call to NCCL failed."""


class UnavailableError(Error):
    """The machine lacks a GPU, a driver or a thread."""


class PartitionLostError(Error, MemoryError):
    """Memory ran out in the middle of a partition's join or group-by. A retry cannot help."""


class InternalError(Error):
    """A bug in gpushuffle."""
