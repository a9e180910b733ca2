"""Repartitions a dataset. The driver handles only references to its blocks."""

from typing import Any, Unpack

import pyarrow as pa
import ray
import ray.data

from .. import _native, errors
from .._arguments import Hash, Keys, key_names, natural
from .._blocks import Survey, conform, gather, survey, unify
from .._communicator import Transport
from .._context import ContextOptions, cluster_wants_gpu
from ._bulk import BulkShuffler
from ._profile import measure_ranks


def repartition(
    dataset: ray.data.Dataset,
    on: Keys,
    *,
    partitions: int,
    hash: Hash | None = None,
    seed: int | None = None,
    workers: int | None = None,
    transport: Transport = "auto",
    timeout: float = 60,
    **options: Unpack[ContextOptions],
) -> ray.data.Dataset:
    """Gives a dataset whose block `i` is partition `i`, with its rows in the order that they had.

    It computes `dataset`, and then runs `workers` actors until it returns: by default one for each
    GPU, or else for each node. Each has a context with `options`. `timeout` bounds the wait for
    them to start, and how long a frozen one can go unnoticed.
    """
    keys = key_names(on)
    _native.Partitioning(partitions, keys, hash=hash, seed=seed)
    blocks = _blocks_in_order(dataset)
    count, gpus_each = _actors(workers, options.get("device", "auto"))
    options = {**options, "device": "cuda" if gpus_each else "cpu"}
    remote: Any = ray.remote(num_cpus=0, num_gpus=gpus_each, scheduling_strategy="SPREAD")
    make = remote(Rank)
    actors = [make.remote() for _ in range(count)]
    terms = {"hash": hash, "seed": seed, "transport": transport, "timeout": timeout, **options}
    try:
        opened = [actor.open.remote(count, partitions, keys, **terms) for actor in actors]
        if ray.wait(opened, num_returns=count, timeout=timeout)[1]:
            raise errors.TimeoutError(f"Ray did not start {count} actors within {timeout} s")
        _get(opened)
        report = measure_ranks(actors)
        outputs = _shuffle(actors, blocks, partitions)
        report()
    except ray.exceptions.RayActorError as error:
        raise errors.PeerFailedError(f"an actor of the shuffle is gone: {error}") from error
    finally:
        for actor in actors:
            ray.kill(actor)
    result: ray.data.Dataset = ray.data.from_arrow_refs(outputs)
    result.context.execution_options.preserve_order = True
    return result


class Rank:
    """An actor. Its work begins in `open`, since Ray reports a failed constructor as a death."""

    def open(self, count: int, partitions: int, keys: list[str], **terms: Any) -> None:
        self._bulk = BulkShuffler(count, partitions, keys, rmm_pool_size=None, **terms)

    def listen(self) -> bytes:
        return self._bulk.setup_root()[1]

    def join(self, address: bytes, rank: int) -> None:
        self._bulk.setup_worker(address, rank)

    def survey(self, block: Any) -> Survey:
        return survey(_as_arrow(block))

    def insert(self, block: Any, schema: pa.Schema) -> None:
        self._bulk.insert_chunk(conform(_as_arrow(block), schema), schema.names)

    def finish(self) -> None:
        self._bulk.insert_finished()

    def extract(self, partition: int) -> tuple[pa.Table, None]:
        """The second result tells the driver of a failure, without its fetching the first."""
        own = self._bulk._complete()
        assert own is not None, "every dataset has a block"
        return gather(lambda: own.extract_piece(partition, to_host=True), own.empty_table), None


def _as_arrow(block: Any) -> pa.Table:
    """A dataset of Arrow blocks may have some of pandas among them."""
    return block if isinstance(block, pa.Table) else pa.table(block)


def _blocks_in_order(dataset: ray.data.Dataset) -> list[Any]:
    if not isinstance(dataset, ray.data.Dataset):
        raise errors.InvalidArgumentError(f"a {type(dataset).__name__} is not a Ray dataset")
    execution = dataset.context.execution_options
    was_preserved, execution.preserve_order = execution.preserve_order, True
    try:
        blocks: list[Any] = dataset.materialize().to_arrow_refs()
    finally:
        execution.preserve_order = was_preserved
    if not blocks:
        raise errors.InvalidArgumentError("the dataset has no blocks, so it has no schema")
    return blocks


def _actors(workers: int | None, device: str) -> tuple[int, int]:
    """How many there are, and the GPUs of each."""
    gpus = int(ray.cluster_resources().get("GPU", 0)) if cluster_wants_gpu(device) else 0
    if workers is None:
        workers = gpus or sum(node["Alive"] for node in ray.nodes())
    if natural("workers", workers, least=1) > gpus and (gpus or device == "cuda"):
        raise errors.UnavailableError(f"{workers} workers need a GPU each, and Ray has {gpus}")
    return workers, min(gpus, 1)


def _shuffle(actors: list[Any], blocks: list[Any], partitions: int) -> list[Any]:
    [address] = _get([actors[0].listen.remote()])
    _get([actor.join.remote(address, rank) for rank, actor in enumerate(actors)])
    # Ranks take consecutive blocks, and each runs its calls in order, so rows keep theirs.
    shares = [(actors[i * len(actors) // len(blocks)], block) for i, block in enumerate(blocks)]
    schema = unify(_get([actor.survey.remote(block) for actor, block in shares]))
    _get([actor.insert.remote(block, schema) for actor, block in shares])
    _get([actor.finish.remote() for actor in actors])
    outputs = [
        actors[partition % len(actors)].extract.options(num_returns=2).remote(partition)
        for partition in range(partitions)
    ]
    _get([outcome for _, outcome in outputs])
    return [block for block, _ in outputs]


def _get(references: list[Any]) -> list[Any]:
    """Raises the first failure at once, since other calls may be waiting for the one that failed."""
    pending = references
    while pending:
        ready, pending = ray.wait(pending, num_returns=len(pending), timeout=0.25)
        try:
            ray.get(ready)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, errors.Error):
                raise error.cause from None
            raise
    return ray.get(references)
