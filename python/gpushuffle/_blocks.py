"""Brings a cluster's blocks, whose types were each inferred apart, to one schema."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa

from ._table import Table
from .errors import InvalidArgumentError


@dataclass(frozen=True)
class Survey:
    """What one block says of the schema."""

    schema: pa.Schema
    only_null: set[str]
    dictionary_entries: dict[str, int]


def survey(block: pa.Table) -> Survey:
    columns = dict(zip(block.column_names, block.columns, strict=True))
    return Survey(
        block.schema,
        {name for name, column in columns.items() if column.null_count == len(column)},
        {
            name: sum(len(chunk.dictionary) for chunk in column.chunks)
            for name, column in columns.items()
            if pa.types.is_dictionary(column.type)
        },
    )


def unify(surveys: list[Survey], describe: Callable[[str], object] = str) -> pa.Schema:
    """A column that holds only nulls has no say in its type, unless all do."""
    fields = []
    for name in dict.fromkeys(name for each in surveys for name in each.schema.names):
        having = [each for each in surveys if name in each.schema.names]
        telling = [each for each in having if name not in each.only_null]
        typed = [each for each in having if not pa.types.is_null(each.schema.field(name).type)]
        found = [each.schema.field(name) for each in telling or typed[:1] or having]
        kind = common_type(describe(name), (field.type for field in found))
        entries = sum(each.dictionary_entries.get(name, 0) for each in having)
        if pa.types.is_dictionary(kind) and entries >= 1 << (kind.index_type.bit_width - 1):
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        fields.append(found[0].with_type(kind).with_nullable(True))
    return pa.schema(fields)


def common_type(column: object, types: Iterable[pa.DataType]) -> pa.DataType:
    schemas = [pa.schema([("", kind)]) for kind in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException as error:
        found = " and ".join(dict.fromkeys(str(schema.field(0).type) for schema in schemas))
        raise InvalidArgumentError(f"column {column!r} has the types {found}") from error


def conform(block: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.ChunkedArray:
        own = block[field.name] if field.name in block.column_names else None
        if own is not None and own.type == field.type:
            return own
        if own is None or own.null_count == len(own):
            return pa.chunked_array([pa.nulls(len(block), field.type)])
        try:
            return own.cast(field.type)
        except pa.ArrowException as error:
            message = f"a column of {own.type} does not fit {field.type}: {error}"
            raise InvalidArgumentError(message) from error

    return pa.Table.from_arrays([column(field) for field in schema], schema=schema)


def gather(next_piece: Callable[[], Table | None], empty: Callable[[], Table]) -> pa.Table:
    """A partition may be more than one array can address, so it is taken in pieces."""
    return pa.concat_tables(map(pa.table, list(iter(next_piece, None)) or [empty()]))
