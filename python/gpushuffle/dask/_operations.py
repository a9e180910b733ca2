"""The shuffle and the merge.

Both run at once and not as part of a graph, since Dask may repeat a task, or run it anywhere, and
a rank's share of a shuffle can be run only once and only there.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.delayed import delayed
from distributed import Future

from .. import _native
from .._arguments import Hash
from .._blocks import common_type, survey, unify
from ..errors import InvalidArgumentError
from ._cluster import Cluster, current
from ._frames import object_places, to_arrow
from ._member import Work
from ._work import Merge, Shuffle, Side

Labels = Hashable | list[Hashable]
JOIN_KINDS = {
    "inner": "inner",
    "left": "left",
    "right": "left",
    "outer": "full",
    "leftsemi": "semi",
    "leftanti": "anti",
}


def shuffle(
    frame: dd.DataFrame,
    on: Labels,
    *,
    partitions: int | None = None,
    ignore_index: bool = False,
    hash: Hash | None = None,
    seed: int | None = None,
    cluster: Cluster | None = None,
) -> dd.DataFrame:
    """Brings rows with equal keys into one partition, in the order that they had.

    It computes `frame`, and returns a frame that is held by the workers, as `persist` does. By
    default that has as many partitions, and the cluster is the last that was opened.
    """
    cluster, meta = current(cluster), _meta_of(frame)
    places = _places(meta, _labels(on))
    keys, pickled = [str(place) for place in places], object_places(meta, not ignore_index, places)
    partitions = frame.npartitions if partitions is None else partitions
    # Bad options are refused before anything is computed.
    _native.Partitioning(partitions, keys, hash=hash, seed=seed)
    blocks = _compute(cluster, frame, pickled, with_index=not ignore_index)
    meta = meta.reset_index(drop=True) if ignore_index else meta
    terms = blocks.schema, keys, partitions, hash, seed, pickled
    return _run(cluster, [blocks], partitions, meta, Shuffle, *terms)


def merge(
    left: dd.DataFrame,
    right: dd.DataFrame,
    on: Labels | None = None,
    *,
    how: Literal["inner", "left", "right", "outer", "leftsemi", "leftanti"] = "inner",
    left_on: Labels | None = None,
    right_on: Labels | None = None,
    suffixes: tuple[str, str] = ("_x", "_y"),
    partitions: int | None = None,
    cluster: Cluster | None = None,
) -> dd.DataFrame:
    """Gives the rows that `left.merge(right)` would, in no set order. It runs as `shuffle` does."""
    cluster, metas = current(cluster), [_meta_of(left), _meta_of(right)]
    if how not in JOIN_KINDS:
        raise InvalidArgumentError(f"how cannot be {how!r}: it is one of {', '.join(JOIN_KINDS)}")
    labels = _merge_keys(metas, on, left_on, right_on)
    places = [_places(meta, own) for meta, own in zip(metas, labels, strict=True)]
    keys = [f"key{index}" for index in range(len(places[0]))]
    partitions = max(left.npartitions, right.npartitions) if partitions is None else partitions
    _native.Partitioning(partitions, keys)

    # A pair of keys with one label gives one column. Other keys stay columns of their side too.
    is_filter = JOIN_KINDS[how] in ("semi", "anti")
    pairs = [] if is_filter else [i for i in range(len(keys)) if labels[0][i] == labels[1][i]]
    shared = [{own[index]: keys[index] for index in pairs} for own in places]
    kept = [
        {str(place): f"{prefix}{place}" for place in range(meta.shape[1]) if place not in own}
        for prefix, meta, own in zip(("left", "right"), metas, shared, strict=True)
    ]
    if is_filter:
        kept[1], meta = {}, metas[0].reset_index(drop=True)
    else:
        meta = _merged_meta(metas, labels, suffixes, [(places[0][i], places[1][i]) for i in pairs])
    outputs = [shared[0].get(place, f"left{place}") for place in range(metas[0].shape[1])]
    outputs += kept[1].values()

    pickled = [object_places(own, False, keys) for own, keys in zip(metas, places, strict=True)]
    pairs_in = zip((left, right), pickled, strict=True)
    inputs = [_compute(cluster, frame, own, with_index=False) for frame, own in pairs_in]
    names = {own.get(str(at)) for own, side in zip(kept, pickled, strict=True) for at in side}
    pickled_outputs = {place for place, name in enumerate(outputs) if name in names}
    key_fields = [
        (key, common_type(label, [_decoded(inputs[side], places[side][index]) for side in (0, 1)]))
        for index, (key, label) in enumerate(zip(keys, labels[0], strict=True))
    ]
    sides = []
    for blocks, own_keys, own in zip(inputs, places, kept, strict=True):
        others = [blocks.schema.field(source).with_name(name) for source, name in own.items()]
        sources = [*map(str, own_keys), *own]
        sides.append(Side(blocks.schema, sources, pa.schema([*key_fields, *others])))
    if how == "right":
        inputs, sides = inputs[::-1], sides[::-1]
    terms = sides, keys, partitions, JOIN_KINDS[how], outputs, pickled_outputs
    return _run(cluster, inputs, partitions, meta, Merge, *terms)


@dataclass(frozen=True)
class Blocks:
    """A frame's partitions as Arrow tables on the workers."""

    futures: list[Future[Any]]
    schema: pa.Schema


def _compute(cluster: Cluster, frame: Any, pickled: set[int], *, with_index: bool) -> Blocks:
    tables = [
        delayed(to_arrow)(partition, with_index, sorted(pickled))
        for partition in frame.to_delayed()
    ]
    futures = cluster._client.compute([*tables, *map(delayed(survey), tables)])
    labels = [*frame.columns, *frame._meta.index.names]
    surveys = cluster._client.gather(futures[len(tables) :])
    return Blocks(futures[: len(tables)], unify(surveys, lambda name: labels[int(name)]))


def _run(
    cluster: Cluster,
    inputs: list[Blocks],
    partitions: int,
    meta: pd.DataFrame,
    make: Callable[..., Work],
    *terms: object,
) -> dd.DataFrame:
    with cluster._operation(make, *terms, meta) as id:
        workers, inserts = cluster.workers, []
        for side, blocks in enumerate(inputs):
            holders = cluster._client.who_has(blocks.futures)
            for number, block in enumerate(blocks.futures):
                near = [worker for worker in holders.get(block.key, ()) if worker in workers]
                worker = near[0] if near else workers[number % len(workers)]
                inserts.append((worker, (block, side, number)))
        cluster._steps(id, "insert", inserts)
        # The workers free their blocks once nothing here refers to them.
        for blocks in inputs:
            while blocks.futures:
                blocks.futures.pop().release()
        cluster._call("finish_inserting", id)
        owners = [(workers[number % len(workers)], (number,)) for number in range(partitions)]
        futures = cluster._steps(id, "extract", owners)
    # This frame claims no divisions and no partitioning by columns, since Dask's hash is not ours.
    with dask.config.set({"dataframe.convert-string": False}):
        result: dd.DataFrame = dd.from_delayed(futures, meta=meta, verify_meta=False)
    return result


def _meta_of(frame: object) -> pd.DataFrame:
    if not isinstance(frame, dd.DataFrame) or not isinstance(frame._meta, pd.DataFrame):
        kind = f"{type(frame).__module__}.{type(frame).__name__}"
        raise InvalidArgumentError(f"a {kind} is not a Dask DataFrame of pandas partitions")
    return frame._meta


def _labels(labels: Labels) -> list[Hashable]:
    return labels if isinstance(labels, list) else [labels]


def _places(meta: pd.DataFrame, labels: list[Hashable]) -> list[int]:
    columns = list(meta.columns)
    if not labels:
        raise InvalidArgumentError("no key column is given")
    for label in labels:
        if not isinstance(label, Hashable) or columns.count(label) != 1:
            raise InvalidArgumentError(f"{label!r} does not name one of the columns {columns}")
    return [columns.index(label) for label in labels]


def _merge_keys(
    metas: list[pd.DataFrame], on: Labels | None, left_on: Labels | None, right_on: Labels | None
) -> list[list[Hashable]]:
    if left_on is None and right_on is None:
        common = [label for label in metas[0].columns if label in metas[1].columns]
        return [common if on is None else _labels(on)] * 2
    if on is not None or left_on is None or right_on is None:
        raise InvalidArgumentError("give either on, or both left_on and right_on")
    if len(_labels(left_on)) != len(_labels(right_on)):
        raise InvalidArgumentError("left_on and right_on must name as many columns")
    return [_labels(left_on), _labels(right_on)]


def _merged_meta(
    metas: list[pd.DataFrame],
    labels: list[list[Hashable]],
    suffixes: tuple[str, str],
    shared: list[tuple[int, int]],
) -> pd.DataFrame:
    left, right = metas
    try:
        merged = left.merge(right, left_on=labels[0], right_on=labels[1], suffixes=suffixes)
    except ValueError as error:
        raise InvalidArgumentError(str(error)) from error
    # Only the labels are taken from pandas, whose types for keys depend on the rows.
    columns = [column.reset_index(drop=True) for meta in metas for _, column in meta.items()]
    for own, other in shared:
        columns[own] = pd.concat([columns[own], columns[left.shape[1] + other]], ignore_index=True)
    dropped = {left.shape[1] + other for _, other in shared}
    meta = pd.concat([each for place, each in enumerate(columns) if place not in dropped], axis=1)
    return meta.set_axis(merged.columns, axis=1)


def _decoded(blocks: Blocks, place: int) -> pa.DataType:
    kind = blocks.schema.field(place).type
    return kind.value_type if pa.types.is_dictionary(kind) else kind
