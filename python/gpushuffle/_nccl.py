"""Sets NCCL's variables while ranks join."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def configured(*, shares_gpu: bool, on_loopback: bool) -> Iterator[None]:
    """Sets what the command does for its ranks, but for what the user has set, and then unsets it.

    NCCL keeps its first interface for the life of the process, so `on_loopback` is only for one
    that will never meet another host.
    """
    settings = {"NCCL_SOCKET_IFNAME": "lo"} if on_loopback else {}
    if shares_gpu:
        # NCCL refuses two ranks on one GPU, unless they seem to be on different hosts. It reads the
        # id once, so that cannot be a rank, which changes when a worker is replaced.
        settings["NCCL_HOSTID"] = f"gpushuffle-{os.uname().nodename}-{os.getpid()}"
        settings |= {"NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
    ours = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)
