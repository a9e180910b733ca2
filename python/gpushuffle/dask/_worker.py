"""What a worker keeps while it is in a cluster."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from distributed import Worker, get_worker

from .. import _nccl
from .._communicator import Communicator, Root, Transport
from .._context import Context, ContextOptions, Tier, restore_default_context, set_default_context
from .._profile import Measurement, Meter
from ..errors import Error, PeerFailedError
from ._seats import Machine, Seat

# Dask spills its own data at 60% of a worker's memory, and kills the worker at 95%.
SHARE_OF_WORKER_MEMORY = 0.3


class Work(Protocol):
    def cancel(self) -> None: ...


class Member:
    communicator: Communicator | None = None
    context: Context | None = None
    _last_default: Context | None = None
    _root: Root | None = None
    _shares_gpu = False

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.work: dict[int, Any] = {}
        self._meters: dict[str, Meter] = {}

    def machine(self, wants_gpu: bool) -> Machine:
        return Machine.here(wants_gpu=wants_gpu)

    def sit(self, seats: dict[str, Seat], options: ContextOptions) -> None:
        """The context outlives the communicators, so a pool that is shared stays the one in use."""
        self.leave()
        seat = seats[self.worker.address]
        self._shares_gpu = seat.gpu is not None and seat.on_device > 1
        if self.context is not None:
            return
        own: ContextOptions = {"spill_dir": self.worker.local_directory}
        if limit := self.worker.memory_manager.memory_limit:
            own["host_limit"] = int(limit * SHARE_OF_WORKER_MEMORY)
        own |= options
        if seat.gpu is not None:
            own["device"] = f"cuda:{seat.gpu}"
        self.context = Context(**own, shared_by=(seat.on_device, seat.on_host))
        self._last_default = set_default_context(self.context)

    def listen(self, size: int, is_one_host: bool, transport: Transport, timeout: float) -> bytes:
        self._root = Communicator.listen(
            size,
            interface=None if is_one_host else self.worker.ip,
            transport=transport,
            timeout=timeout,
            join_timeout=timeout,
        )
        return self._root.address

    def join(self, workers: list[str], address: bytes, timeout: float) -> str:
        root, self._root = self._root, None
        rank = workers.index(self.worker.address)
        # A cluster whose workers listen on loopback cannot grow to a second host.
        on_loopback = self.worker.ip in ("127.0.0.1", "::1", "localhost")
        with _nccl.configured(shares_gpu=self._shares_gpu, on_loopback=on_loopback):
            if root is not None:
                self.communicator = root.accept(self.context)
            else:
                self.communicator = Communicator.join(
                    address, context=self.context, rank=rank, join_timeout=timeout
                )
        return self.communicator.transport

    def is_connected(self) -> bool:
        try:
            self.joined().check()
        except Error:
            return False
        return True

    def joined(self) -> Communicator:
        if self.communicator is None:
            raise PeerFailedError(f"worker {self.worker.address} is not connected to the others")
        return self.communicator

    def begin(self, id: int, make: Callable[..., Work], *arguments: object) -> None:
        self.work[id] = make(self, id, *arguments)

    def finish_inserting(self, id: int) -> None:
        self.work[id].finish_inserting()

    def end(self, id: int) -> None:
        if id in self.work:
            self.work.pop(id).cancel()
        if self.context is not None:
            # Dask would count idle slabs as memory that it cannot spill.
            self.context.release_unused()

    def start_meter(self, name: str, tier: Tier) -> None:
        self._meters[name] = Meter(self.joined().context, tier)

    def stop_meter(self, name: str) -> Measurement | None:
        return self._meters.pop(name).read() if name in self._meters else None

    def leave(self) -> None:
        if self.communicator is not None:
            self.communicator.leave()
        self.communicator = self._root = None

    def close(self, cluster: str) -> None:
        self.leave()
        del _members[cluster, self.worker.address]
        if self.context is not None:
            restore_default_context(self.context, self._last_default)


_members: dict[tuple[str, str], Member] = {}


async def call(cluster: str, method: str, *arguments: object, dask_worker: Worker) -> object:
    """For `Client.run`. It holds up neither the worker's event loop nor its task threads."""
    member = _members.setdefault((cluster, dask_worker.address), Member(dask_worker))
    return await asyncio.to_thread(getattr(member, method), *arguments)


def step(cluster: str, id: int, method: str, *arguments: object) -> Any:
    """For tasks. Dask runs one again, on any worker, if its result is lost."""
    member = _members.get((cluster, get_worker().address))
    if member is None or id not in member.work:
        raise PeerFailedError("a partition has been lost with its worker: shuffle again")
    return getattr(member.work[id], method)(*arguments)
