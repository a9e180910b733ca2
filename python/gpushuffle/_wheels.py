"""Finds the NVIDIA libraries that pip installs. The native code does not know `sys.path`."""

import contextlib
import ctypes
import os
import sys
from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Library:
    variable: str
    file: str

    def in_wheel(self) -> str | None:
        paths = (os.path.join(entry, self.file) for entry in sys.path if entry)
        return next(filter(os.path.isfile, paths), None)

    def load(self) -> None:
        """Loads the wheel's copy, so that the native code then finds it by its name."""
        if self.variable not in os.environ and (path := self.in_wheel()):
            # If the native code finds no other copy, it reports the error.
            with contextlib.suppress(OSError):
                ctypes.CDLL(path)


NCCL = Library("GPUSHUFFLE_NCCL_LIBRARY", "nvidia/nccl/lib/libnccl.so.2")
NVCOMP = Library("GPUSHUFFLE_NVCOMP_LIBRARY", "nvidia/libnvcomp/lib64/libnvcomp.so.5")


def load_nvcomp(context: _native.Context) -> None:
    if context.gpu is not None:
        NVCOMP.load()
