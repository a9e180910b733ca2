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
from .._arguments import check_keys, check_uint
from .._communicator import Transport
from .._context import ContextOptions, Tier, cluster_wants_gpu
from .._profile import Measurements, Profile
from . import _worker
from ._placement import RankPlacement, place_ranks

POLL_SECONDS = 0.25

_open_clusters: list["Cluster"] = []


class Cluster:
    """Connects a client's workers, once there are at least `workers`. Closing it disconnects them.

    Each worker gets a context with `options`, which is its default context until the cluster
    closes. Workers on a host take its GPUs in turn. `timeout` is the most seconds to wait for
    workers to start or to respond. If workers come or go, the next operation reconnects them.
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
        check_keys("options", options, ContextOptions.__optional_keys__)
        self._wants_gpu = cluster_wants_gpu(options.get("device", "auto"))
        self._client: Any = client or default_client()
        self._wanted_transport, self._timeout, self._options = transport, timeout, options
        self._name, self._ids, self._lock = uuid.uuid4().hex, itertools.count(), threading.RLock()
        self._placements: dict[str, RankPlacement] = {}
        self._transport = ""
        self._wait_for_workers(check_uint("workers", workers, least=1))
        _open_clusters.append(self)
        try:
            self._connect()
        except BaseException:
            self.close()
            raise

    @property
    def workers(self) -> list[str]:
        """The addresses of the workers that were last connected, by rank."""
        return sorted(self._placements)

    @property
    def transport(self) -> str:
        """What moves the rows: "nccl" or "tcp"."""
        return self._transport

    def close(self) -> None:
        """Frees the workers' communicators and contexts. Results stay valid."""
        if self in _open_clusters:
            _open_clusters.remove(self)
            self._call_live_workers("close", self._name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wait_for_workers(self, count: int) -> None:
        try:
            self._client.wait_for_workers(count, timeout=self._timeout)
        except TimeoutError as error:
            message = f"{len(self._live_workers())} of {count} workers came in {self._timeout} s"
            raise errors.TimeoutError(message) from error

    def _live_workers(self) -> list[str]:
        return sorted(self._client.nthreads())

    def _connect(self) -> None:
        """Connects all live workers, unless they are connected already."""
        self._wait_for_workers(1)
        live = self._live_workers()
        if live == self.workers and all(self._call("is_connected").values()):
            return
        hosts = self._call("host_info", self._wants_gpu, on=live)
        kept = {worker: placement.gpu for worker, placement in self._placements.items()}
        self._placements = place_ranks({worker: hosts[worker] for worker in live}, kept)
        is_one_host = len({host.name for host in hosts.values()}) == 1
        self._call("open_context", self._placements, self._options)
        arguments = len(live), is_one_host, self._wanted_transport, self._timeout
        address = self._call("listen", *arguments, on=live[:1])[live[0]]
        self._transport = self._call("join", live, address, self._timeout)[live[0]]

    def _call(self, method: str, *arguments: object, on: list[str] | None = None) -> dict[str, Any]:
        """Calls a method of each worker's `WorkerRank`."""
        if on is None:
            self._check_workers()
        results: dict[str, Any] = self._client.run(
            _worker.call,
            self._name,
            method,
            *arguments,
            workers=on or self.workers,
            on_error="return",
        )
        for worker, result in results.items():
            if isinstance(result, OSError) and not isinstance(result, errors.Error):
                raise self._lost_worker_error(worker) from result
            if isinstance(result, BaseException):
                raise result
        return results

    def _call_live_workers(self, method: str, *arguments: object) -> dict[str, Any]:
        """As `_call`, but ignores failures, so that a clean-up does not hide an earlier error."""
        if self._client.status != "running":
            return {}
        survivors = [worker for worker in self._live_workers() if worker in self._placements]
        results: dict[str, Any] = self._client.run(
            _worker.call, self._name, method, *arguments, workers=survivors, on_error="ignore"
        )
        return results

    def _check_workers(self) -> None:
        for worker in self._placements.keys() - self._live_workers():
            raise self._lost_worker_error(worker)

    def _lost_worker_error(self, worker: str) -> errors.PeerFailedError:
        error = errors.PeerFailedError(f"worker {worker} is gone")
        error.rank = self.workers.index(worker) if worker in self._placements else None
        return error

    @contextlib.contextmanager
    def _operation(
        self, make: Callable[..., _worker.Operation], *arguments: object
    ) -> Iterator[int]:
        """Has each worker make its side of an operation, and free it at the end."""
        with self._lock:
            self._connect()
            id = next(self._ids)
            try:
                self._call("begin_operation", id, make, *arguments)
                yield id
            finally:
                self._call_live_workers("end_operation", id)

    def _run_tasks(
        self, id: int, method: str, calls: list[tuple[str, tuple[Any, ...]]]
    ) -> list[Future[Any]]:
        """Runs a method of an operation as tasks, each on its worker, and waits for them."""
        futures = [
            self._client.submit(
                _worker.run_task,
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
            # Unpin the finished tasks. Dask would wait for ever to rerun one on a lost worker.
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
                        raise self._lost_worker_error(error.last_worker.address) from error


def resolve_cluster(cluster: Cluster | None) -> Cluster:
    if cluster is None and _open_clusters:
        return _open_clusters[-1]
    if cluster is None or cluster not in _open_clusters:
        raise errors.InvalidArgumentError("this needs a gpushuffle.dask.Cluster that is open")
    return cluster


def profile(cluster: Cluster | None = None, *, tier: Tier = "device") -> Profile:
    """As `gpushuffle.profile`, for each worker that is in the cluster from start to end."""

    def start() -> Callable[[], Measurements]:
        resolved, name = resolve_cluster(cluster), uuid.uuid4().hex
        with resolved._lock:
            resolved._connect()
            resolved._call("start_meter", name, tier)

        def stop() -> Measurements:
            readings = resolved._call_live_workers("stop_meter", name)
            return {worker: reading for worker, reading in sorted(readings.items()) if reading}

        return stop

    return Profile(start)
