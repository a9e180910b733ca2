"""Repartitions a dataset. The driver handles only references to its blocks."""

from typing import Any, Unpack

import pyarrow as pa
import ray
import ray.data

from .. import _native, errors
from .._arguments import Hash, Keys, check_uint, key_names
from .._blocks import BlockSchema, block_schema, cast_to_schema, extract_to_host, unify_schemas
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
    GPU, or else for each node. Each has a context with `options`. `timeout` is the most seconds
    to wait for them to start, or for one to respond.
    """
    keys = key_names(on)
    _native.Partitioning(partitions, keys, hash=hash, seed=seed)
    blocks = _blocks_in_order(dataset)
    count, gpus_each = _plan_actors(workers, options.get("device", "auto"))
    options = {**options, "device": "cuda" if gpus_each else "cpu"}
    remote: Any = ray.remote(num_cpus=0, num_gpus=gpus_each, scheduling_strategy="SPREAD")
    make = remote(RankActor)
    actors = [make.remote() for _ in range(count)]
    arguments = {"hash": hash, "seed": seed, "transport": transport, "timeout": timeout, **options}
    try:
        opened = [actor.open.remote(count, partitions, keys, **arguments) for actor in actors]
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


class RankActor:
    """One rank. It is set up in `open`, since Ray reports a failed constructor as a dead actor."""

    def open(self, count: int, partitions: int, keys: list[str], **arguments: Any) -> None:
        self._bulk = BulkShuffler(count, partitions, keys, rmm_pool_size=None, **arguments)

    def listen(self) -> bytes:
        return self._bulk.setup_root()[1]

    def join(self, address: bytes, rank: int) -> None:
        self._bulk.setup_worker(address, rank)

    def block_schema(self, block: Any) -> BlockSchema:
        return block_schema(_as_arrow(block))

    def insert(self, block: Any, schema: pa.Schema) -> None:
        self._bulk.insert_chunk(cast_to_schema(_as_arrow(block), schema), schema.names)

    def finish(self) -> None:
        self._bulk.insert_finished()

    def extract(self, partition: int) -> tuple[pa.Table, None]:
        """The driver fetches only the second result, which shows a failure without moving rows."""
        shuffler = self._bulk._wait_for_shuffle()
        assert shuffler is not None, "every dataset has a block"
        return extract_to_host(shuffler, partition), None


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


def _plan_actors(workers: int | None, device: str) -> tuple[int, int]:
    """Returns the number of actors, and the number of GPUs that each gets."""
    gpus = int(ray.cluster_resources().get("GPU", 0)) if cluster_wants_gpu(device) else 0
    if workers is None:
        workers = gpus or sum(node["Alive"] for node in ray.nodes())
    if check_uint("workers", workers, least=1) > gpus and (gpus or device == "cuda"):
        raise errors.UnavailableError(f"{workers} workers need a GPU each, and Ray has {gpus}")
    return workers, min(gpus, 1)


def _shuffle(actors: list[Any], blocks: list[Any], partitions: int) -> list[Any]:
    [address] = _get([actors[0].listen.remote()])
    _get([actor.join.remote(address, rank) for rank, actor in enumerate(actors)])
    # Ranks take consecutive blocks, and each runs its calls in order, so rows keep their order.
    assigned = [(actors[i * len(actors) // len(blocks)], block) for i, block in enumerate(blocks)]
    schema = unify_schemas(_get([actor.block_schema.remote(block) for actor, block in assigned]))
    _get([actor.insert.remote(block, schema) for actor, block in assigned])
    _get([actor.finish.remote() for actor in actors])
    outputs = [
        actors[partition % len(actors)].extract.options(num_returns=2).remote(partition)
        for partition in range(partitions)
    ]
    _get([outcome for _, outcome in outputs])
    return [block for block, _ in outputs]


def _get(references: list[Any]) -> list[Any]:
    """Raises the first failure at once, since other calls may be waiting for the failed one."""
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
