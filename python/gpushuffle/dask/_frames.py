"""Turns pandas partitions into Arrow and back. Columns are named by their positions meanwhile."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import has_known_categories

from ..errors import InvalidArgumentError


def to_arrow(frame: pd.DataFrame, with_index: bool) -> pa.Table:
    """The levels of the index follow the columns."""
    columns = [column for _, column in frame.items()]
    if with_index:
        columns += map(frame.index.get_level_values, range(frame.index.nlevels))
    return pa.table({str(place): _array(column) for place, column in enumerate(columns)})


def _array(column: Any) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise InvalidArgumentError(f"column {column.name!r} has no Arrow type: {error}") from error


def to_pandas(columns: list[pa.ChunkedArray], meta: pd.DataFrame) -> pd.DataFrame:
    """A frame like `meta`. Any further columns are its index.

    It is a copy, so that it counts against Dask's memory limit and not the context's.
    """
    width, has_index = len(meta.columns), len(columns) > len(meta.columns)
    likes = [column for _, column in meta.items()]
    if has_index:
        likes += map(meta.index.get_level_values, range(meta.index.nlevels))
    values = [_series(column, like) for column, like in zip(columns, likes, strict=True)]
    frame = pd.DataFrame(dict(enumerate(values[:width])), copy=False)
    frame.columns = meta.columns
    if isinstance(meta.index, pd.MultiIndex) and has_index:
        frame.index = pd.MultiIndex.from_arrays(values[width:], names=meta.index.names)
    elif has_index:
        frame.index = pd.Index(values[width], dtype=values[width].dtype).rename(meta.index.name)
    return frame


def _series(column: pa.ChunkedArray, like: Any) -> pd.Series:
    dtype, kind = like.dtype, column.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_number and isinstance(dtype, np.dtype) and dtype.kind != "O" and not column.null_count:
        return pd.Series(np.concatenate([chunk.to_numpy() for chunk in column.chunks]), copy=False)
    column = _copy(column)
    if isinstance(dtype, pd.CategoricalDtype):
        values = pd.Categorical(column.to_pandas())
        categories = dtype.categories if has_known_categories(like) else values.categories
        return pd.Series(values.set_categories(categories, ordered=dtype.ordered))
    if hasattr(dtype, "__from_arrow__"):
        return pd.Series(dtype.__from_arrow__(column), copy=False)
    if dtype.kind == "O" and pa.types.is_nested(kind):
        return pd.Series(column.to_pylist(), dtype=object)
    if dtype.kind == "O":
        values = column.to_pandas(integer_object_nulls=True).astype(object)
        return values.where(values.notna(), None) if column.null_count else values
    # Arrow's own memory may not be written to.
    return column.to_pandas().copy()


def _copy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    fits_one_array = column.nbytes < 1 << 31
    groups = [column.chunks] if fits_one_array else [[chunk] for chunk in column.chunks]
    return pa.chunked_array([pa.concat_arrays(group) for group in groups], column.type)
