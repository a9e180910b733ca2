"""`Table`, `Schema` and `Column`, and the import of other libraries' data by Arrow or DLPack."""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias, cast

from . import _from_cudf, _native, _to_cudf
from ._arguments import check_uint
from ._context import Context, default_context, device_name
from .errors import InvalidArgumentError

DLPACK_CPU, DLPACK_CUDA, DLPACK_CUDA_MANAGED = 1, 2, 13
_PROTOCOLS = [f"__arrow_c_{of}__" for of in ("array", "stream", "device_array", "device_stream")]


class HasSchema(Protocol):
    def __arrow_c_schema__(self) -> object: ...


class HasStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


class HasArray(Protocol):
    def __arrow_c_array__(self) -> tuple[object, object]: ...


class HasDeviceStream(Protocol):
    def __arrow_c_device_stream__(self) -> object: ...


class HasDeviceArray(Protocol):
    def __arrow_c_device_array__(self) -> tuple[object, object]: ...


class LazyFrame(Protocol):
    def collect_batches(self) -> Iterator[Any]: ...


class Dataset(Protocol):
    def scanner(self) -> Any: ...


class Tensor(Protocol):
    def __dlpack__(self, *arguments: Any, **options: Any) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...


class CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


Rows: TypeAlias = HasStream | HasArray | HasDeviceStream | HasDeviceArray | Mapping[str, Tensor]
Data: TypeAlias = Rows | Iterable[Rows] | LazyFrame | Dataset
"""A table by any Arrow PyCapsule protocol, a mapping of names to DLPack arrays, or several. Or else
a Polars `LazyFrame` or a pyarrow `Dataset`, which is read as a stream."""


class Schema:
    """The names and types of a table's columns. `pyarrow.schema(it)` gives the details."""

    def __init__(self, native: _native.Schema) -> None:
        self._native = native

    @property
    def names(self) -> list[str]:
        return self._native.names

    def __arrow_c_schema__(self) -> object:
        return self._native.capsule()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self._native.equals(other._native)

    def __hash__(self) -> int:
        return hash(tuple(self.names))

    def __repr__(self) -> str:
        return f"Schema({self.names})"


class Table:
    """An immutable table on the host or on a GPU.

    Any library that reads Arrow's PyCapsule protocols takes one, as in `pyarrow.table(it)`. The
    device protocols share a GPU's rows, and the others copy them to the host.

    >>> import numpy as np
    >>> table = Table.from_dlpack({"n": np.arange(3)})
    >>> np.from_dlpack(table["n"])
    array([0, 1, 2])
    """

    # Without this, Python would iterate by asking for column 0.
    __iter__ = None

    def __init__(self, native: _native.Table) -> None:
        if not isinstance(native, _native.Table):
            raise InvalidArgumentError(
                "only gpushuffle makes a Table: its functions take other tables as they are"
            )
        self._native = native
        self._consumer: tuple[int, object] | None = None

    @staticmethod
    def from_dlpack(columns: Mapping[str, Tensor], *, context: Context | None = None) -> "Table":
        """Wraps contiguous 1-D arrays without a copy. They must not change while it lives."""
        native = (context or default_context())._native
        capsules = [(name, _capsule(name, array, native)) for name, array in columns.items()]
        return Table(_native.table_from_dlpack(native, capsules))

    @property
    def schema(self) -> Schema:
        return Schema(self._native.schema)

    @property
    def num_rows(self) -> int:
        return self._native.num_rows

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return device_name(self._native.gpu)

    def to_host(self) -> "Table":
        """The rows on the host. They are copied unless they are already there."""
        return Table(self._native.to_host())

    def to_device(self, context: Context | None = None) -> "Table":
        """The rows on a context's device. They are copied unless they are already there."""
        return Table(self._native.to_device((context or default_context())._native))

    def to_cudf(self) -> Any:
        """The rows as a `cudf.DataFrame`. It shares a GPU's memory, so it must not be written to."""
        return _to_cudf.to_cudf(self)

    def to_pylibcudf(self) -> Any:
        """The rows as a `pylibcudf.Table`, which shares a GPU's memory."""
        return _to_cudf.to_pylibcudf(self)

    def with_consumer_stream(self, stream: "CudaStream | int") -> "Table":
        """The same rows, for a library that does all its device work on them on this stream.

        When the library releases them, their memory is freed in that stream's order. Otherwise that
        waits for the whole GPU. A bare handle must stay valid until then. 0 is the default stream.
        """
        handle = stream if isinstance(stream, int) else stream.__cuda_stream__()[1]
        table = Table(self._native)
        table._consumer = check_uint("a stream's handle", handle, bits=64), stream
        return table

    def __len__(self) -> int:
        return self.num_rows

    def __contains__(self, name: object) -> bool:
        return name in self.schema.names

    def __getitem__(self, name: str) -> "Column":
        names = self.schema.names
        if names.count(name) != 1:
            raise InvalidArgumentError(f"{name!r} does not name one of the columns {names}")
        return Column(self._native, names.index(name))

    def __arrow_c_schema__(self) -> object:
        return self._native.schema.capsule()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        check_request(self._native.schema, requested_schema)
        return self.__arrow_c_schema__(), self._native.array()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        check_request(self._native.schema, requested_schema)
        return _native.Table.stream(self._native.schema, [self._native])

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **options: object
    ) -> tuple[object, object]:
        reject_options(options)
        check_request(self._native.schema, requested_schema)
        return self.__arrow_c_schema__(), self._native.device_array(self._consumer)

    def __arrow_c_device_stream__(
        self, requested_schema: object = None, **options: object
    ) -> object:
        reject_options(options)
        check_request(self._native.schema, requested_schema)
        return self._native.device_stream(self._consumer)

    def __reduce__(self) -> tuple[Callable[[Any], "Table"], tuple[object]]:
        """Pickling needs pyarrow, and gives a table on the host."""
        import pyarrow

        return _unpickle, (pyarrow.record_batch(self.to_host()),)

    def __repr__(self) -> str:
        return f"Table({self.num_rows} rows of {self.schema.names} on {self.device})"


class Column:
    """A table's column, for any `from_dlpack`. It must be numbers or times, without nulls.

    The array shares the table's memory, so it must not be written to.
    """

    def __init__(self, table: _native.Table, index: int) -> None:
        self._table, self._index = table, index

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._table.gpu
        return (DLPACK_CPU, 0) if gpu is None else (DLPACK_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a column cannot be copied or moved to another device by DLPack")
        is_versioned = max_version is not None and max_version[0] >= 1
        return _native.column_to_dlpack(self._table, self._index, stream, is_versioned)


class Input:
    """The tables in a `Data` argument, which can be read once. `names` renames the columns."""

    def __init__(self, data: Data, context: Context, names: list[str] | None = None) -> None:
        sources = _sources(data, context, names)
        first = next(sources, None)
        if first is None:
            raise InvalidArgumentError("the data holds no table, so it has no schema")
        # cuDF marks a field nullable only in the tables where it has nulls.
        known = [first, *sources] if isinstance(data, list | tuple) else [first]
        self.schema = functools.reduce(_native.Schema.widened, (schema for schema, _ in known))
        if isinstance(data, Iterator) or len(known) > 1:
            self.schema = self.schema.for_other_rows()
        self._sources: Iterator[Source] = itertools.chain(known, sources)
        self.context, self.has_gpu_rows = context, False

    def __iter__(self) -> Iterator[_native.Table]:
        for _, tables in self._sources:
            for table in tables:
                self.has_gpu_rows |= table.gpu is not None
                yield table

    def _as_source(self) -> "Source":
        return self.schema, self

    def select(self, names: list[str]) -> None:
        """Keeps only these columns, in this order. It copies nothing."""
        columns = [self.schema.names.index(name) for name in names]
        self.schema = self.schema.select(columns)
        self._sources = (
            (self.schema, (table.select(columns) for table in tables))
            for _, tables in self._sources
        )


def tables_in(
    data: Data, context: Context, like: _native.Schema | None = None
) -> Iterator[_native.Table]:
    """As `Input`, but it finds no schema, so `data` may be an empty list.

    A table that has no names of its own takes those of `like`.
    """
    for _, tables in _sources(data, context, None, like):
        yield from tables


def schema_of(schema: HasSchema) -> _native.Schema:
    if _is_a(schema, "cudf", "DataFrame"):
        schema = _from_cudf.schema_of_frame(schema)
    if not hasattr(schema, "__arrow_c_schema__"):
        raise InvalidArgumentError(f"a {type(schema).__name__} has no __arrow_c_schema__")
    return _native.Schema(schema.__arrow_c_schema__())


def check_request(schema: _native.Schema, capsule: object) -> None:
    """Arrow lets a producer ignore a request for other types, but not one for other columns."""
    if capsule is not None and (wanted := _native.count_fields(capsule)) != len(schema.names):
        raise InvalidArgumentError(f"{wanted} columns are asked for, of {schema.names}")


Source: TypeAlias = tuple[_native.Schema, Iterable[_native.Table]]


def _sources(
    data: Any, context: Context, names: list[str] | None, like: _native.Schema | None = None
) -> Iterator[Source]:
    if source := _source(data, context, names, like):
        yield source
        return
    is_many = isinstance(data, Iterable) and not isinstance(data, str | bytes)
    waits_between_items = is_lazy_iterable(data) and context._native.gpu is not None
    for item in data if is_many else [data]:
        if isinstance(item, str | os.PathLike):
            raise InvalidArgumentError(
                f"{str(item)!r} is a path, not a table: give it to shuffle_files, sort_files, "
                "join_files, group_by_files or distinct_files, or read it with read_parquet"
            )
        if not (source := _source(item, context, names, like)):
            raise InvalidArgumentError(
                f"this {type(item).__name__} is not a table: it has none of Arrow's PyCapsule "
                "protocols, and is not a mapping of names to DLPack arrays"
            )
        yield source
        if waits_between_items:
            # It may fill the same arrays again for its next table, on a stream of its own.
            context._native.synchronize_stream()


def is_lazy_iterable(data: object) -> bool:
    """Whether `data` makes its tables one by one, as a generator does."""
    is_many = isinstance(data, Iterable) and not isinstance(data, str | bytes | list | tuple)
    return is_many and not is_table(data)


def is_table(data: object) -> bool:
    """Whether `data` is one table or stream, and not several or something else."""
    is_lazy = _is_a(data, "polars", "LazyFrame") or _is_a(data, "pyarrow.dataset", "Dataset")
    return is_lazy or isinstance(data, Mapping) or any(hasattr(data, name) for name in _PROTOCOLS)


def _is_a(data: object, module: str, name: str) -> bool:
    """Imports nothing, since `data` can only be of a module that is imported already."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _source(
    data: Any, context: Context, names: list[str] | None, like: _native.Schema | None
) -> Source | None:
    if _from_cudf.is_cudf(data) and context._native.gpu is not None:
        source = _from_cudf.source_of(data, context._native, like, names)
        return source.schema, source
    if _is_a(data, "polars", "LazyFrame"):
        schema_only, _ = next(_sources(data.clear().collect(), context, names))
        batches = _sources(_batches_of(data), context, names)
        return schema_only, (table for _, tables in batches for table in tables)
    if _is_a(data, "pyarrow.dataset", "Dataset"):
        data = data.scanner().to_reader()
    if isinstance(data, Mapping) and not any(hasattr(data, name) for name in _PROTOCOLS):
        data = Table.from_dlpack(data, context=context)
    if isinstance(data, Table) and names in (None, data.schema.names):
        return data._native.schema, [data._native]
    if names is None and hasattr(data, "_as_source"):
        return cast(Source, data._as_source())
    # The device protocols come first, since they never copy.
    for prefix, is_device in ("__arrow_c_device", True), ("__arrow_c", False):
        if stream := getattr(type(data), f"{prefix}_stream__", None):
            schema, capsule = None, stream(data)
        elif array := getattr(type(data), f"{prefix}_array__", None):
            schema, capsule = array(data)
        else:
            continue
        source = _native.Source(context._native, schema, capsule, is_device, names)
        return source.schema, source
    return None


def _batches_of(lazy_frame: Any) -> Iterator[object]:
    """A generator, so that the query starts only once its rows are needed."""
    yield from lazy_frame.collect_batches()


def _capsule(name: str, array: Tensor, context: _native.Context) -> object:
    if not hasattr(array, "__dlpack__"):
        raise InvalidArgumentError(f"column {name!r} is a {type(array).__name__}, without DLPack")
    is_on_gpu = array.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_CUDA_MANAGED)
    stream = context.stream if is_on_gpu else None
    try:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            # A producer from before DLPack 1.0 does not take `max_version`.
            return array.__dlpack__(stream=stream)
    except BufferError as error:
        raise InvalidArgumentError(f"column {name!r} cannot be shared: {error}") from error


def reject_options(options: Mapping[str, object]) -> None:
    if unknown := [name for name, value in options.items() if value is not None]:
        raise NotImplementedError(f"these options are not supported: {unknown}")


@functools.cache
def host_context() -> Context:
    """Avoids the default context, which might start CUDA in a process that needs no GPU."""
    return Context("cpu", threads=1)


def _unpickle(batch: HasArray) -> Table:
    return Table(next(tables_in(batch, host_context())))
