"""Finds pip's NCCL, and sets NCCL's variables for a cluster's workers."""

import contextlib
import ctypes
import os
import sys

LIBRARY_VARIABLE = "GPUSHUFFLE_NCCL_LIBRARY"


def in_wheel() -> str | None:
    """The native search cannot know this interpreter's path."""
    paths = (os.path.join(entry, "nvidia/nccl/lib/libnccl.so.2") for entry in sys.path if entry)
    return next(filter(os.path.isfile, paths), None)


def load() -> None:
    """Loads the wheel's library, which the native search then finds by its name."""
    if LIBRARY_VARIABLE not in os.environ and (library := in_wheel()):
        # The native search says why, if it finds no other.
        with contextlib.suppress(OSError):
            ctypes.CDLL(library)


def configure(*, shares_gpu: bool, is_one_host: bool) -> None:
    """Sets what the command does for its ranks, and leaves what the user has set."""
    settings = {"NCCL_SOCKET_IFNAME": "lo"} if is_one_host else {}
    if shares_gpu:
        # NCCL refuses two ranks on one GPU, unless they seem to be on different hosts. It reads the
        # id once, so that cannot be a rank, which changes when a worker is replaced.
        settings["NCCL_HOSTID"] = f"gpushuffle-{os.uname().nodename}-{os.getpid()}"
        settings |= {"NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
    for name, value in settings.items():
        os.environ.setdefault(name, value)
