"""Gives each worker a device, and counts who shares it."""

import os
from collections import Counter
from dataclasses import dataclass

from .. import _native


@dataclass(frozen=True)
class Machine:
    """What a worker sees. `gpus` has each visible GPU's UUID, since its number may be any."""

    host: str
    gpus: tuple[str, ...]

    @staticmethod
    def here(*, wants_gpu: bool) -> "Machine":
        uuids = _native.gpu_uuids() if wants_gpu else []
        return Machine(os.uname().nodename, tuple(f"{uuid:032x}" for uuid in uuids))


@dataclass(frozen=True)
class Seat:
    gpu: int | None
    on_device: int
    on_host: int


def assign(machines: dict[str, Machine], kept: dict[str, int | None]) -> dict[str, Seat]:
    """Workers keep the GPUs in `kept`, and the others take the first that is least used."""
    users: Counter[tuple[str | None, str | None]] = Counter()

    def device(machine: Machine, gpu: int | None) -> tuple[str | None, str | None]:
        return (machine.host, None) if gpu is None else (None, machine.gpus[gpu])

    chosen = {}
    for worker in sorted(machines, key=lambda worker: worker not in kept):
        machine = machines[worker]
        loads = [users[device(machine, gpu)] for gpu in range(len(machine.gpus))]
        chosen[worker] = kept.get(worker, loads.index(min(loads)) if loads else None)
        users[device(machine, chosen[worker])] += 1
    hosts = Counter(machine.host for machine in machines.values())
    return {
        worker: Seat(gpu, users[device(machines[worker], gpu)], hosts[machines[worker].host])
        for worker, gpu in chosen.items()
    }
