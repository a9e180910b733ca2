"""Join, group-by and distinct."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from . import _native
from ._arguments import Keys, key_names, natural, optional_key_names
from ._communicator import Communicator, site_of
from ._context import Context
from ._process import ProcessLocal
from ._shuffler import PIECE_BYTES
from ._table import Data, Input, Schema, Source, Table, check_request
from .errors import InvalidArgumentError

JoinKind = Literal["inner", "left", "full", "semi", "anti"]
Broadcast = Literal["auto", "never", "left", "right"]
Piece = tuple[int, Table]
PARTITIONS = 64


class Results(ProcessLocal[_native.Operation]):
    """The result of a join, a group-by or a distinct on one rank, in no set order of rows.

    It is worked out as it is taken, and only once. Iterating gives `(partition, table)` piece by
    piece, on the GPU if any input was, so it may be larger than memory. So does passing it to
    another call of this package. `pyarrow.table(it)` and other readers of Arrow streams take all
    that is left to the host at once, where it stays for the next such reader while this lives.
    Using it again once its rows have been taken in any other way is an error.
    """

    def __init__(self, native: _native.Operation, *, to_host: bool) -> None:
        self._native, self._to_host = native, to_host
        self._streamed: list[Piece] = []
        self._has_given_rows = self._was_passed_on = self._is_streamed = False

    @property
    def schema(self) -> Schema:
        return Schema(self._native.schema)

    @property
    def partitions(self) -> list[int]:
        """Those that can be extracted on this rank, in order."""
        return self._native.partitions

    def set_concurrency(self, concurrency: int) -> None:
        """Says how many partitions will be under way at once, so that they share the limit."""
        self._native.set_concurrency(natural("concurrency", concurrency, least=1))

    def wait(self, timeout: float | None = None) -> None:
        """Waits until every rank has all its rows."""
        self._native.wait(timeout)

    def extract_piece(self, partition: int, max_bytes: int = PIECE_BYTES) -> Table | None:
        """A partition's next rows, within `max_bytes` and the limits. None once it has none."""
        partition = natural("partition", partition)
        max_bytes = natural("max_bytes", max_bytes, bits=64)
        piece = self._native.extract_piece(partition, max_bytes, self._to_host)
        self._has_given_rows |= piece is not None
        return None if piece is None else Table(piece)

    def extract_any_piece(self, max_bytes: int = PIECE_BYTES) -> tuple[int, Table] | None:
        """As `extract_piece`, for the first partition that has rows left."""
        max_bytes = natural("max_bytes", max_bytes, bits=64)
        found = self._native.extract_any_piece(max_bytes, self._to_host)
        self._has_given_rows |= found is not None
        return None if found is None else (found[0], Table(found[1]))

    def empty_table(self) -> Table:
        """A table without rows that has the result's dictionaries."""
        return Table(self._native.empty_table())

    def cancel(self) -> None:
        """Frees what is left, and fails later calls on every rank that is not complete."""
        self._native.cancel()

    def __iter__(self) -> Iterator[tuple[int, Table]]:
        return itertools.chain(self._streamed, self._rest(self.extract_any_piece))

    def _rest(self, take: Callable[[], Piece | None]) -> Iterator[Piece]:
        """Fails where nothing is left because an earlier use has taken it."""
        if not self._has_given_rows:
            return iter(take, None)
        if self._was_passed_on or (first := take()) is None:
            raise InvalidArgumentError(
                "the rows of these Results have been taken already: to use them twice, "
                "keep them first, as with pyarrow.table(results)"
            )
        return itertools.chain([first], iter(take, None))

    def _as_source(self) -> Source:
        """For this package's own calls, which take a piece at a time and leave it where it is."""

        def tables() -> Iterator[_native.Table]:
            for _, table in self:
                self._was_passed_on = self._has_given_rows
                yield table._native

        return self._native.schema, tables()

    def __arrow_c_schema__(self) -> object:
        return self._native.schema.capsule()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        # An error inside a stream would lose its type, and some consumers ask for it twice.
        check_request(self._native.schema, requested_schema)

        def take() -> Piece | None:
            found = self._native.extract_any_piece(PIECE_BYTES, True)
            return found and (found[0], Table(found[1]))

        if not self._is_streamed:
            for piece in self._rest(take):
                self._streamed.append(piece)
            self._is_streamed = True
        tables = [table._native for _, table in self._streamed]
        return _native.Table.stream(self._native.schema, tables)


def join(
    left: Data,
    right: Data,
    on: Keys,
    *,
    right_on: Keys | None = None,
    how: JoinKind = "inner",
    nulls_match: bool = False,
    broadcast: Broadcast = "auto",
    sizes: tuple[int, int] | None = None,
    partitions: int = PARTITIONS,
    context: Context | None = None,
    communicator: Communicator | None = None,
    id: int = 0,
) -> Results:
    """Joins on equal keys. A null key matches nothing, unless `nulls_match` is set.

    The result has the left columns, and then the right ones that are not keys, with `_right` added
    to a name that the left has. With a communicator, every rank calls this with its own rows.

    `broadcast` is the side that every rank gets whole. "auto" takes one that is small by `sizes`,
    which estimate each side's bytes over all ranks, and neither without them.

    >>> import pyarrow as pa
    >>> visits, lands = pa.table({"city": ["Oslo", "Lima"]}), pa.table({"city": ["Oslo"], "n": [1]})
    >>> pa.table(join(visits, lands, on="city")).to_pydict()
    {'city': ['Oslo'], 'n': [1]}
    """
    rule = _native.Partitioning(partitions, key_names(on))
    context, site = site_of(context, communicator, id)
    sides = Input(left, context), Input(right, context)
    options = _native.JoinRule(how, optional_key_names(right_on), nulls_match, broadcast)
    if sizes is not None:
        sizes = natural("sizes", sizes[0], bits=64), natural("sizes", sizes[1], bits=64)
    operation = _native.Operation.join(site, [side.schema for side in sides], rule, options, sizes)
    return _run(operation, *sides)


def group_by(
    data: Data,
    on: Keys,
    aggregates: Iterable[str] = (),
    *,
    partitions: int = PARTITIONS,
    context: Context | None = None,
    communicator: Communicator | None = None,
    id: int = 0,
) -> Results:
    """Gives each key and its aggregates: "count", or count, sum, min, max or mean of a column.

    >>> import pyarrow as pa
    >>> visits = pa.table({"city": ["Oslo", "Oslo"], "days": [1, 2]})
    >>> pa.table(group_by(visits, "city", ["count", "sum:days"])).to_pydict()
    {'city': ['Oslo'], 'count': [2], 'sum_days': [3]}
    """
    rule = _native.Partitioning(partitions, key_names(on))
    context, site = site_of(context, communicator, id)
    rows = Input(data, context)
    return _run(_native.Operation.group_by(site, rows.schema, rule, key_names(aggregates)), rows)


def distinct(
    data: Data,
    on: Keys | None = None,
    *,
    partitions: int = PARTITIONS,
    context: Context | None = None,
    communicator: Communicator | None = None,
    id: int = 0,
) -> Results:
    """Keeps the first row of each key, by rank and then by position.

    The default key is the whole row, without a pandas frame's index.

    >>> import pyarrow as pa
    >>> pa.table(distinct(pa.table({"city": ["Oslo", "Oslo"], "day": [1, 2]}), "city")).to_pydict()
    {'city': ['Oslo'], 'day': [1]}
    """
    context, site = site_of(context, communicator, id)
    rows = Input(data, context)
    index, names = set(rows.schema.index_columns), rows.schema.names
    whole_row = [name for name in names if name not in index] or names
    rule = _native.Partitioning(partitions, whole_row if on is None else key_names(on))
    return _run(_native.Operation.distinct(site, rows.schema, rule), rows)


def _run(operation: _native.Operation, *sides: Input) -> Results:
    try:
        for side, tables in enumerate(sides):
            for table in tables:
                operation.insert(table, side)
        operation.finish_inserting()
    except BaseException:
        # The traceback keeps the operation alive, and the other ranks would wait for it.
        operation.cancel()
        raise
    return Results(operation, to_host=not any(side.has_gpu_rows for side in sides))
