"""Sets NCCL's environment variables while ranks join."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native


@contextmanager
def configured(*, shares_gpu: bool, on_loopback: bool) -> Iterator[None]:
    """Sets the same variables as the command does, and unsets them at the end. The user's stay.

    NCCL keeps its first interface for the life of the process, so `on_loopback` is only for a
    process that will never connect to another host.
    """
    # NCCL reads its host id only once, and a rank's number changes when a worker is replaced.
    process_name = f"{os.uname().nodename}-{os.getpid()}"
    variables = dict(_native.nccl_variables(process_name, shares_gpu, on_loopback))
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
