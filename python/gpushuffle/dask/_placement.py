"""Assigns each worker a device, and counts the workers that share each device and host."""

import os
from collections import Counter
from dataclasses import dataclass

from .. import _native


@dataclass(frozen=True)
class HostInfo:
    """A worker's host name and visible GPUs. Those are UUIDs, since workers number them freely."""

    name: str
    gpus: tuple[str, ...]

    @staticmethod
    def local(*, wants_gpu: bool) -> "HostInfo":
        uuids = _native.gpu_uuids() if wants_gpu else []
        return HostInfo(os.uname().nodename, tuple(f"{uuid:032x}" for uuid in uuids))


@dataclass(frozen=True)
class RankPlacement:
    """A worker's GPU, or None for the CPU, and how many ranks share its device and its host."""

    gpu: int | None
    ranks_on_device: int
    ranks_on_host: int


def place_ranks(
    hosts: dict[str, HostInfo], kept: dict[str, int | None]
) -> dict[str, RankPlacement]:
    """Workers keep the GPUs in `kept`, and each other one takes its least used GPU."""
    users: Counter[tuple[str | None, str | None]] = Counter()

    def device(host: HostInfo, gpu: int | None) -> tuple[str | None, str | None]:
        return (host.name, None) if gpu is None else (None, host.gpus[gpu])

    chosen = {}
    for worker in sorted(hosts, key=lambda worker: worker not in kept):
        host = hosts[worker]
        loads = [users[device(host, gpu)] for gpu in range(len(host.gpus))]
        chosen[worker] = kept.get(worker, loads.index(min(loads)) if loads else None)
        users[device(host, chosen[worker])] += 1
    per_host = Counter(host.name for host in hosts.values())
    return {
        worker: RankPlacement(gpu, users[device(hosts[worker], gpu)], per_host[hosts[worker].name])
        for worker, gpu in chosen.items()
    }
