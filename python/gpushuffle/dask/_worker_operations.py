"""A worker's side of a shuffle and of a merge."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import _native
from .._arguments import Hash
from .._blocks import conform, gather
from .._operations import Results
from .._shuffler import Shuffler
from .._table import schema_of, tables_in
from ._frames import to_pandas
from ._member import Member

SOURCE = pa.field("source", pa.uint32(), nullable=False)


class Shuffle:
    """Rows carry the number of their input partition, so their order is not Dask's placement."""

    def __init__(
        self,
        member: Member,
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
            communicator=member.joined(),
            id=id,
        )
        self.finish_inserting = self._shuffler.finish_inserting

    def insert(self, block: pa.Table, side: int, number: int) -> None:
        source = pa.array(np.full(len(block), number, np.uint32))
        self._shuffler.insert(conform(block, self._schema).append_column(SOURCE, source))

    def extract(self, partition: int) -> pd.DataFrame:
        shuffler = self._shuffler
        rows = gather(lambda: shuffler.extract_piece(partition, to_host=True), shuffler.empty_table)
        return to_pandas(_in_order_of_source(rows).columns[:-1], self._meta, self._pickled)

    def cancel(self) -> None:
        self._shuffler.cancel()


def _in_order_of_source(rows: pa.Table) -> pa.Table:
    """Rows come in long runs of one source, which are put in order without a copy."""
    if len(rows) == 0:
        return rows
    sources = rows[SOURCE.name].to_numpy()
    edges = [0, *(np.flatnonzero(sources[1:] != sources[:-1]) + 1), len(rows)]
    runs = np.argsort(sources[edges[:-1]], kind="stable")
    return pa.concat_tables(rows.slice(edges[run], edges[run + 1] - edges[run]) for run in runs)


@dataclass(frozen=True)
class Side:
    """One side of a merge. `joined` has its columns for the join, each taken from one of `own`."""

    own: pa.Schema
    sources: list[str]
    joined: pa.Schema


class Merge:
    def __init__(
        self,
        member: Member,
        id: int,
        sides: list[Side],
        keys: list[str],
        partitions: int,
        how: str,
        outputs: list[str],
        pickled: set[int],
        meta: pd.DataFrame,
    ) -> None:
        self._sides, self._outputs, self._meta = sides, outputs, meta
        self._pickled = pickled
        self._context = member.joined().context
        site, rule = (member.joined()._native, id), _native.Partitioning(partitions, keys)
        schemas = [schema_of(side.joined) for side in sides]
        # In pandas, nulls match.
        self._join = _native.Operation.join(
            site, schemas, rule, _native.JoinRule(how, None, True, "never"), None
        )
        self._join.set_concurrency(member.worker.state.nthreads)
        self.finish_inserting = self._join.finish_inserting

    def insert(self, block: pa.Table, side: int, number: int) -> None:
        own = self._sides[side]
        block = conform(block, own.own).select(own.sources).rename_columns(own.joined.names)
        for table in tables_in(conform(block, own.joined), self._context):
            self._join.insert(table, side)

    def extract(self, partition: int) -> pd.DataFrame:
        results = Results(self._join, to_host=True)
        rows = gather(lambda: results.extract_piece(partition), results.empty_table)
        return to_pandas(rows.select(self._outputs).columns, self._meta, self._pickled)

    def cancel(self) -> None:
        self._join.cancel()
