"""A worker's side of a shuffle and of a merge."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import _native
from .._arguments import Hash
from .._blocks import cast_to_schema, extract_to_host
from .._communicator import execution_target
from .._operations import Results
from .._shuffler import Shuffler
from .._table import schema_of, tables_in
from ._frames import to_pandas
from ._worker import WorkerRank

SOURCE = pa.field("source", pa.uint32(), nullable=False)


class Shuffle:
    """Tags rows with their input partition, so that order does not depend on where Dask put it."""

    def __init__(
        self,
        rank: WorkerRank,
        id: int,
        schema: pa.Schema,
        keys: list[str],
        partitions: int,
        hash: Hash | None,
        seed: int | None,
        pickled: set[int],
        meta: pd.DataFrame,
    ) -> None:
        self._schema, self._meta, self._pickled = schema, meta, pickled
        self._shuffler = Shuffler(
            schema.append(SOURCE),
            keys,
            partitions=partitions,
            hash=hash,
            seed=seed,
            communicator=rank.require_communicator(),
            id=id,
        )
        self.finish_inserting, self.cancel = self._shuffler.finish_inserting, self._shuffler.cancel

    def insert(self, block: pa.Table, side: int, number: int) -> None:
        source = pa.array(np.full(len(block), number, np.uint32))
        self._shuffler.insert(cast_to_schema(block, self._schema).append_column(SOURCE, source))

    def extract(self, partition: int) -> pd.DataFrame:
        rows = extract_to_host(self._shuffler, partition)
        return to_pandas(_in_order_of_source(rows).columns[:-1], self._meta, self._pickled)


def _in_order_of_source(rows: pa.Table) -> pa.Table:
    """Rows come in long runs of one source, which are put in order without a copy."""
    if len(rows) == 0:
        return rows
    sources = rows[SOURCE.name].to_numpy()
    edges = [0, *(np.flatnonzero(sources[1:] != sources[:-1]) + 1), len(rows)]
    runs = np.argsort(sources[edges[:-1]], kind="stable")
    return pa.concat_tables(rows.slice(edges[run], edges[run + 1] - edges[run]) for run in runs)


@dataclass(frozen=True)
class MergeSide:
    """One side of a merge. Column `i` of `join_schema` comes from the input column `sources[i]`."""

    input_schema: pa.Schema
    sources: list[str]
    join_schema: pa.Schema


class Merge:
    def __init__(
        self,
        rank: WorkerRank,
        id: int,
        sides: list[MergeSide],
        keys: list[str],
        partitions: int,
        how: str,
        outputs: list[str],
        pickled: set[int],
        meta: pd.DataFrame,
    ) -> None:
        self._sides, self._outputs, self._meta = sides, outputs, meta
        self._pickled = pickled
        self._context, target = execution_target(None, rank.require_communicator(), id)
        partitioning = _native.Partitioning(partitions, keys)
        schemas = [schema_of(side.join_schema) for side in sides]
        # Null keys match each other, as in pandas.
        rule = _native.JoinRule(how, None, nulls_match=True, suffix="_right", broadcast="never")
        self._join = _native.Operation.join(target, schemas, partitioning, rule, None)
        self._join.set_concurrency(rank.worker.state.nthreads)
        self.finish_inserting, self.cancel = self._join.finish_inserting, self._join.cancel

    def insert(self, block: pa.Table, side: int, number: int) -> None:
        layout = self._sides[side]
        block = cast_to_schema(block, layout.input_schema).select(layout.sources)
        block = cast_to_schema(block.rename_columns(layout.join_schema.names), layout.join_schema)
        for table in tables_in(block, self._context):
            self._join.insert(table, side)

    def extract(self, partition: int) -> pd.DataFrame:
        rows = extract_to_host(Results(self._join, to_host=True), partition)
        return to_pandas(rows.select(self._outputs).columns, self._meta, self._pickled)
