"""`Shuffler`, which shuffles step by step."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from . import _native
from ._arguments import (
    Hash,
    Key,
    Keys,
    Nulls,
    check_uint,
    optional_key_columns,
    refuse_with,
    sort_keys,
)
from ._communicator import Communicator, execution_target
from ._context import Context
from ._process import ProcessLocal
from ._table import (
    Data,
    HasSchema,
    Input,
    Schema,
    Table,
    host_context,
    is_lazy_iterable,
    schema_of,
    tables_in,
)
from .errors import InvalidArgumentError

PIECE_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class PartitionSize:
    """A partition's remaining rows, and the device memory that they take as one table."""

    rows: int
    bytes: int


class Shuffler(ProcessLocal[_native.Shuffler]):
    """Takes rows in any number of inserts, and gives them back partition by partition.

    Rows go by the hash of the columns `on`, by `round_robin`, to the partition that the column
    `by_column` names, or `by_offsets` that `insert_split` gives. With a communicator, every rank
    makes one with the same `id` and arguments. A partition holds its rows by source rank and then
    as inserted. Iterating gives `(partition, table)` for every partition, empty ones too.

    With `splitters`, rows go by ranges of the keys `on`, in the order that `descending` and `nulls`
    give as in `sort`. The splitters are a sorted table with a column for each key, such as
    `find_splitters` returns. A row's partition is the number of those that are at or before it.

    Any threads may call at once. Ctrl-C in a call cancels the shuffle on every rank. As a context
    manager, it frees what is left at the end.

    >>> import pyarrow as pa
    >>> rows = pa.table({"n": [1, 2, 3]})
    >>> with Shuffler(rows.schema, round_robin=True, partitions=2) as shuffler:
    ...     shuffler.insert(rows)
    ...     shuffler.finish_inserting()
    ...     [(id, pa.table(table)["n"].to_pylist()) for id, table in shuffler]
    [(0, [1, 3]), (1, [2])]
    """

    def __init__(
        self,
        schema: HasSchema,
        on: Keys | None = None,
        *,
        partitions: int | None = None,
        hash: Hash | None = None,
        seed: int | None = None,
        round_robin: bool = False,
        by_column: Key | None = None,
        by_offsets: bool = False,
        splitters: Data | None = None,
        descending: Keys | bool = False,
        nulls: Nulls = "last",
        context: Context | None = None,
        communicator: Communicator | None = None,
        id: int = 0,
        ownership: Literal["round_robin", "contiguous"] = "round_robin",
    ) -> None:
        self._context, target = execution_target(context, communicator, id)
        keys = sort_keys(None if splitters is None else [] if on is None else on, descending, nulls)
        if splitters is not None:
            refuse_with(
                "splitters",
                hash=hash,
                seed=seed,
                round_robin=round_robin,
                by_column=by_column,
                by_offsets=by_offsets,
            )
            partitioning = range_partitioning(keys, splitters, partitions, ownership, self._context)
        elif partitions is None:
            raise InvalidArgumentError("give partitions, or splitters")
        else:
            partitioning = _native.Partitioning(
                partitions,
                optional_key_columns(on),
                hash=hash,
                seed=seed,
                round_robin=round_robin,
                by_column=by_column,
                by_offsets=by_offsets,
                ownership=ownership,
            )
        self._schema = schema_of(schema).for_other_rows()
        self._native = _native.Shuffler(target, self._schema, partitioning)

    @classmethod
    def all_gather(cls, schema: HasSchema, *, communicator: Communicator, id: int = 0) -> Self:
        """Makes a shuffler that gives every rank the rows of all ranks, as its partition 0."""
        shuffler = cls.__new__(cls)
        shuffler._context = communicator.context
        shuffler._schema = schema_of(schema).for_other_rows()
        id = check_uint("id", id, bits=64)
        shuffler._native = _native.Shuffler.all_gather(communicator._native, id, shuffler._schema)
        return shuffler

    @property
    def _is_on_cpu(self) -> bool:
        return self._context.device == "cpu"

    @property
    def schema(self) -> Schema:
        return Schema(self._schema)

    @property
    def partitions(self) -> list[int]:
        """The partitions that this rank can extract, in order."""
        return self._native.partitions

    def insert(self, data: Data) -> None:
        """Partitions and packs rows, which may be more than the device holds.

        Batches are inserted one by one, so after an error the earlier ones stay inserted.
        """
        for table in tables_in(data, self._context, self._schema):
            self._native.insert(table)

    def insert_split(self, data: Data, offsets: Iterable[int]) -> None:
        """For `by_offsets`. `offsets` has the row at which each partition but the first begins."""
        starts = [check_uint("an offset", offset, bits=64) for offset in offsets]
        tables = list(
            tables_in(with_copied_arrays(data, self._context), self._context, self._schema)
        )
        rows = sum(table.num_rows for table in tables)
        if starts != sorted(starts) or max(starts, default=0) > rows:
            raise InvalidArgumentError(f"the offsets must be in order, and at most the {rows} rows")
        for table in tables:
            self._native.insert_split(table, [min(start, table.num_rows) for start in starts])
            starts = [max(start - table.num_rows, 0) for start in starts]

    def finish_inserting(self) -> None:
        """Says that no more inserts will begin, and waits for those under way."""
        self._native.finish_inserting()

    def wait(self, timeout: float | None = None) -> None:
        """Waits until every rank has finished inserting, and has all its rows."""
        self._native.wait(timeout)

    def size(self, partition: int) -> PartitionSize:
        """The size of what is left of a partition, without unpacking it."""
        rows, size = self._native.size(check_uint("partition", partition))
        return PartitionSize(rows=rows, bytes=size)

    def extract(self, partition: int, *, to_host: bool = False) -> Table:
        """Waits, and takes out what is left of a partition, to the device or the host."""
        partition = check_uint("partition", partition)
        return Table(self._native.extract(partition, to_host or self._is_on_cpu))

    def extract_any(self, *, to_host: bool = False) -> tuple[int, Table] | None:
        """As `extract`, for whichever partition is ready. None once all have been taken."""
        found = self._native.extract_any(to_host or self._is_on_cpu)
        return None if found is None else (found[0], Table(found[1]))

    def extract_piece(
        self, partition: int, max_bytes: int = PIECE_BYTES, *, to_host: bool = False
    ) -> Table | None:
        """A partition's next rows, within `max_bytes` and the limits. None when none are left."""
        partition = check_uint("partition", partition)
        max_bytes = check_uint("max_bytes", max_bytes, bits=64)
        piece = self._native.extract_piece(partition, max_bytes, to_host or self._is_on_cpu)
        return None if piece is None else Table(piece)

    def empty_table(self) -> Table:
        """A table without rows that has the shuffle's dictionaries."""
        return Table(self._native.empty_table())

    def is_drained(self) -> bool:
        """Whether every partition has been extracted."""
        return self._native.is_drained

    def shut_down(self) -> None:
        """Frees the rows that are left, and makes every waiting and later call fail."""
        self._native.shut_down()

    def cancel(self) -> None:
        """As `shut_down`, but every rank that is not complete gets `CancelledError`."""
        self._native.cancel()

    def __iter__(self) -> Iterator[tuple[int, Table]]:
        return iter(self.extract_any, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # A rank that owns no partition has never waited, so its rows may not have been sent yet.
        try:
            if kind is None and not self.partitions:
                self.finish_inserting()
                self.wait()
        finally:
            self.shut_down()


def range_partitioning(
    keys: list[tuple[Key, bool, bool]],
    splitters: Data,
    partitions: int | None,
    ownership: str,
    context: Context,
) -> _native.Partitioning:
    rows = concatenate(splitters, context, to_host=True)
    if partitions not in (None, len(rows) + 1):
        raise InvalidArgumentError(
            f"partitions must be {len(rows) + 1}, which is one more than the splitters, not {partitions}"
        )
    return _native.Partitioning.range(keys, rows._native, ownership)


def concatenate(data: Data, context: Context, *, to_host: bool) -> Table:
    tables = Input(data, context)
    with Shuffler(Schema(tables.schema), round_robin=True, partitions=1, context=context) as joiner:
        joiner.insert(map(Table, tables))
        joiner.finish_inserting()
        return joiner.extract(0, to_host=to_host)


def with_copied_arrays(data: Any, context: Context) -> Any:
    """For a caller that reads ahead, since a generator may fill the same arrays for its next table."""

    def copied(arrays: Mapping[str, Any]) -> Table:
        is_on_host = next(tables_in(arrays, context)).gpu is None
        return concatenate(arrays, host_context() if is_on_host else context, to_host=is_on_host)

    if not is_lazy_iterable(data):
        return data
    return (copied(item) if isinstance(item, Mapping) else item for item in data)
