"""Sets NCCL's variables for a cluster's workers."""

import os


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
