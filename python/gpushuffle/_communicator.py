"""Connects the ranks of a job, and runs collectives among them."""

from dataclasses import dataclass
from typing import Literal, Self

from . import _native, _nccl, _wheels
from ._arguments import Path, check_uint
from ._context import Context, default_context
from ._process import ProcessLocal
from .errors import InvalidArgumentError

Transport = Literal["auto", "nccl", "tcp"]


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """The bytes that this rank has exchanged with one peer, not counting control messages."""

    peer: int
    bytes_sent: int
    bytes_received: int


class Communicator(ProcessLocal[_native.Communicator]):
    """One rank of a job. As a context manager, it leaves the job at the end.

    Rank 0 calls `listen`, and passes the address to the others for `join`. Ctrl-C in a barrier, a
    broadcast or an all-gather leaves the job.

    >>> from concurrent.futures import ThreadPoolExecutor
    >>> root = Communicator.listen(2)
    >>> with ThreadPoolExecutor() as threads:
    ...     other = threads.submit(Communicator.join, root.address, context=Context("cpu"))
    ...     root.accept(Context("cpu")).rank, other.result().rank
    (0, 1)
    """

    def __init__(self, native: _native.Communicator, context: Context) -> None:
        self._native, self._context = native, context

    @staticmethod
    def listen(
        size: int,
        *,
        interface: str | None = None,
        transport: Transport = "auto",
        timeout: float = 60,
        join_timeout: float = 120,
    ) -> "Root":
        """Starts a job of `size` ranks, on loopback or on an interface's name or address.

        A rank that has not responded for `timeout` seconds counts as lost.
        """
        options = _native.CommunicatorOptions(None, interface, transport, timeout, join_timeout)
        return Root(options.listen(check_uint("size", size, least=1)))

    @staticmethod
    def join(
        address: bytes,
        *,
        context: Context | None = None,
        rank: int | None = None,
        interface: str | None = None,
        join_timeout: float = 120,
    ) -> "Communicator":
        """Joins a job, and waits for all its ranks. Without `rank`, it gets an unused number."""
        rank = None if rank is None else check_uint("rank", rank)
        options = _native.CommunicatorOptions(rank, interface, "auto", join_timeout, join_timeout)
        context = _prepare_context(context)
        return Communicator(options.join(context._native, address), context)

    @staticmethod
    def join_launched(
        *,
        context: Context | None = None,
        rendezvous: Path | None = None,
        interface: str | None = None,
        transport: Transport = "auto",
        timeout: float = 60,
        join_timeout: float = 120,
    ) -> "Communicator":
        """Joins as the rank that `gpushuffle launch`, mpirun, srun or torchrun made this process.

        Except under `gpushuffle launch`, it needs `rendezvous`, a file that every host sees.
        Without a context, the ranks of a host take its GPUs in turn.
        """
        options = _native.CommunicatorOptions(None, interface, transport, timeout, join_timeout)
        if context is not None:
            gpu = None if context.device == "cpu" else int(context.device.removeprefix("cuda:"))
        else:
            gpus = _native.gpu_count()
            gpu = _native.CommunicatorOptions.local_rank() % gpus if gpus else None
        peers = options.rendezvous(gpu, rendezvous)
        device = "cpu" if gpu is None else f"cuda:{gpu}"
        context = _prepare_context(context or Context(device, shared_by=peers.shared_by))
        with _nccl.configured(shares_gpu=peers.is_any_gpu_shared, on_loopback=False):
            return Communicator(peers.join(context._native), context)

    @staticmethod
    def in_process(contexts: list[Context]) -> list["Communicator"]:
        """A job whose ranks are threads of this process, one for each context."""
        ranks = _native.Communicator.in_process([context._native for context in contexts])
        return [Communicator(*pair) for pair in zip(ranks, contexts, strict=True)]

    @property
    def rank(self) -> int:
        return self._native.rank

    @property
    def size(self) -> int:
        return self._native.size

    @property
    def context(self) -> Context:
        return self._context

    @property
    def transport(self) -> Literal["nccl", "tcp", "in_process"]:
        return self._native.transport

    @property
    def why_not_nccl(self) -> str | None:
        """Why `transport="auto"` chose TCP, or None if it did not."""
        return self._native.why_not_nccl

    def traffic(self) -> list[Traffic]:
        """The bytes that this rank has exchanged with each peer."""
        return [
            Traffic(peer=peer, bytes_sent=sent, bytes_received=received)
            for peer, sent, received in self._native.traffic()
        ]

    def check(self) -> None:
        """Raises if a rank has been lost or has left, after which no new shuffle can work."""
        self._native.check()

    def barrier(self) -> None:
        """Waits until every rank has called this."""
        self._native.barrier()

    def broadcast(self, root: int, data: bytes = b"") -> bytes:
        """Returns the bytes that rank `root` passed, on every rank."""
        return self._native.broadcast(check_uint("root", root), data)

    def all_gather(self, data: bytes) -> list[bytes]:
        """Returns the bytes that each rank passed, in rank order, on every rank."""
        return self._native.all_gather(data)

    def leave(self) -> None:
        """Leaves the job. Whatever is not complete then fails on every rank."""
        self._native.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def __repr__(self) -> str:
        return f"Communicator(rank {self.rank} of {self.size}, over {self.transport})"


class Root(ProcessLocal[_native.Root]):
    """A job that is waiting for its ranks, from `Communicator.listen`."""

    def __init__(self, native: _native.Root) -> None:
        self._native = native

    @property
    def address(self) -> bytes:
        """The address for `Communicator.join`. It holds a secret, so give it only to the ranks."""
        return self._native.address

    def accept(self, context: Context | None = None) -> Communicator:
        """Waits for the other ranks, and returns rank 0."""
        context = _prepare_context(context)
        return Communicator(self._native.accept(context._native), context)


def _prepare_context(context: Context | None) -> Context:
    """Returns the context or the default one, with NCCL loaded if it is on a GPU."""
    context = context or default_context()
    if context.device != "cpu":
        _wheels.NCCL.load()
    return context


def execution_target(
    context: Context | None, communicator: Communicator | None, id: int
) -> tuple[Context, "_native.ExecutionTarget"]:
    """Returns an operation's context, and what it runs on: that context or a communicator."""
    if communicator is None:
        context = context or default_context()
        return context, context._native
    if context not in (None, communicator.context):
        raise InvalidArgumentError("context must be None or the communicator's own context")
    return communicator.context, (communicator._native, check_uint("id", id, bits=64))
