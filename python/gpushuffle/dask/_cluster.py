"""The driver's side of a cluster: it connects the workers, and notices when one is lost."""

import contextlib
import itertools
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, Self, Unpack

from distributed import Client, Future, KilledWorker, default_client, wait

from .. import errors
from .._arguments import natural
from .._communicator import Transport
from .._context import ContextOptions, Tier, cluster_wants_gpu
from .._profile import Measurements, Profile
from . import _member
from ._seats import Seat, assign

POLL_SECONDS = 0.25

_open: list["Cluster"] = []


class Cluster:
    """Connects a client's workers, once there are at least `workers`. Closing it disconnects them.

    Each worker gets a context with `options`, which is its default context until then. Workers on
    a host take its GPUs in turn. `timeout` bounds the wait for workers, and how long a frozen one
    can go unnoticed. If workers come or go, the next operation connects those that are there.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        workers: int = 1,
        transport: Transport = "auto",
        timeout: float = 60,
        **options: Unpack[ContextOptions],
    ) -> None:
        if unknown := options.keys() - ContextOptions.__optional_keys__:
            raise errors.InvalidArgumentError(f"a context has no options {sorted(unknown)}")
        self._wants_gpu = cluster_wants_gpu(options.get("device", "auto"))
        self._client: Any = client or default_client()
        self._wanted_transport, self._timeout, self._options = transport, timeout, options
        self._name, self._ids, self._lock = uuid.uuid4().hex, itertools.count(), threading.RLock()
        self._seats: dict[str, Seat] = {}
        self._transport = ""
        self._wait_for_workers(natural("workers", workers, least=1))
        _open.append(self)
        try:
            self._connect()
        except BaseException:
            self.close()
            raise

    @property
    def workers(self) -> list[str]:
        """The addresses of the workers that were last connected, by rank."""
        return sorted(self._seats)

    @property
    def transport(self) -> str:
        """What moves the rows: "nccl" or "tcp"."""
        return self._transport

    def close(self) -> None:
        """Frees the workers' communicators and contexts. Results stay valid."""
        if self in _open:
            _open.remove(self)
            self._tell_survivors("close", self._name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wait_for_workers(self, count: int) -> None:
        try:
            self._client.wait_for_workers(count, timeout=self._timeout)
        except TimeoutError as error:
            message = f"{len(self._live())} of {count} workers came within {self._timeout} s"
            raise errors.TimeoutError(message) from error

    def _live(self) -> list[str]:
        return sorted(self._client.nthreads())

    def _connect(self) -> None:
        """Does nothing if all the workers that are there are connected."""
        self._wait_for_workers(1)
        live = self._live()
        if live == self.workers and all(self._call("is_connected").values()):
            return
        machines = self._call("machine", self._wants_gpu, on=live)
        kept = {worker: seat.gpu for worker, seat in self._seats.items()}
        self._seats = assign({worker: machines[worker] for worker in live}, kept)
        is_one_host = len({machine.host for machine in machines.values()}) == 1
        self._call("sit", self._seats, self._options)
        terms = len(live), is_one_host, self._wanted_transport, self._timeout
        address = self._call("listen", *terms, on=live[:1])[live[0]]
        self._transport = self._call("join", live, address, self._timeout)[live[0]]

    def _call(self, method: str, *arguments: object, on: list[str] | None = None) -> dict[str, Any]:
        """Calls a method of each worker's `Member`."""
        if on is None:
            self._check_workers()
        outcomes: dict[str, Any] = self._client.run(
            _member.call,
            self._name,
            method,
            *arguments,
            workers=on or self.workers,
            on_error="return",
        )
        for worker, outcome in outcomes.items():
            if isinstance(outcome, OSError) and not isinstance(outcome, errors.Error):
                raise self._lost(worker) from outcome
            if isinstance(outcome, BaseException):
                raise outcome
        return outcomes

    def _tell_survivors(self, method: str, *arguments: object) -> dict[str, Any]:
        """For cleaning up, which must not hide the error that it follows."""
        if self._client.status != "running":
            return {}
        survivors = [worker for worker in self._live() if worker in self._seats]
        outcomes: dict[str, Any] = self._client.run(
            _member.call, self._name, method, *arguments, workers=survivors, on_error="ignore"
        )
        return outcomes

    def _check_workers(self) -> None:
        for worker in self._seats.keys() - self._live():
            raise self._lost(worker)

    def _lost(self, worker: str) -> errors.PeerFailedError:
        error = errors.PeerFailedError(f"worker {worker} is gone")
        error.rank = self.workers.index(worker) if worker in self._seats else None
        return error

    @contextlib.contextmanager
    def _operation(self, make: Callable[..., _member.Work], *arguments: object) -> Iterator[int]:
        """Has each worker make its side of an operation, and free it at the end."""
        with self._lock:
            self._connect()
            id = next(self._ids)
            try:
                self._call("begin", id, make, *arguments)
                yield id
            finally:
                self._tell_survivors("end", id)

    def _steps(
        self, id: int, method: str, calls: list[tuple[str, tuple[Any, ...]]]
    ) -> list[Future[Any]]:
        """Runs a method of an operation as tasks, each on its worker, and waits for them."""
        futures = [
            self._client.submit(
                _member.step,
                self._name,
                id,
                method,
                *arguments,
                key=(f"gpushuffle_{method}-{self._name}{id}", index),
                workers=[worker],
                allow_other_workers=False,
            )
            for index, (worker, arguments) in enumerate(calls)
        ]
        try:
            self._wait(futures)
            # Dask would wait for ever to run such a task again on a worker that is gone.
            unbound = {future.key: None for future in futures}
            self._client.sync(self._client.scheduler.set_restrictions, worker=unbound)
            self._check_workers()
        except BaseException:
            self._client.cancel(futures)
            raise
        return futures

    def _wait(self, futures: list[Future[Any]]) -> None:
        while True:
            with contextlib.suppress(TimeoutError, CancelledError):
                wait(futures, timeout=POLL_SECONDS)
            statuses = [future.status for future in futures]
            if all(status == "finished" for status in statuses):
                return
            self._check_workers()
            for future, status in zip(futures, statuses, strict=True):
                if status in ("error", "cancelled"):
                    try:
                        future.result()
                    except KilledWorker as error:
                        raise self._lost(error.last_worker.address) from error


def current(cluster: Cluster | None) -> Cluster:
    if cluster is None and _open:
        return _open[-1]
    if cluster is None or cluster not in _open:
        raise errors.InvalidArgumentError("this needs a gpushuffle.dask.Cluster that is open")
    return cluster


def profile(cluster: Cluster | None = None, *, tier: Tier = "device") -> Profile:
    """As `gpushuffle.profile`, for each worker that is in the cluster from start to end."""

    def start() -> Callable[[], Measurements]:
        own, name = current(cluster), uuid.uuid4().hex
        with own._lock:
            own._connect()
            own._call("start_meter", name, tier)

        def stop() -> Measurements:
            readings = own._tell_survivors("stop_meter", name)
            return {worker: reading for worker, reading in sorted(readings.items()) if reading}

        return stop

    return Profile(start)
