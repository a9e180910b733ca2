"""Import and export of columns by DLPack."""

import gc
import weakref

import numpy as np
import pyarrow as pa
import pytest

import gpushuffle
from gpushuffle import Table


class Legacy:
    """A producer from before version 1 of DLPack."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [lambda array: array, Legacy])
@pytest.mark.parametrize(
    "dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_an_array_round_trips_in_the_same_memory(dtype, wrap):
    array = np.arange(9, dtype=dtype)[2:]
    table = Table.from_dlpack({"n": wrap(array)})
    back = np.from_dlpack(wrap(table["n"]))
    assert (back.ctypes.data, back.dtype, back.shape) == (array.ctypes.data, array.dtype, (7,))
    assert not back.flags.writeable
    assert pa.table(table)["n"].to_pylist() == list(range(2, 9))


def test_memory_lives_until_its_last_user_goes():
    array = np.arange(5)
    table, alive = Table.from_dlpack({"n": array}), weakref.ref(array)
    back, unused = np.from_dlpack(table["n"]), table["n"].__dlpack__()
    del array, table
    assert alive() is not None and back.sum() == 10
    del back
    assert alive() is not None
    del unused
    gc.collect()
    assert alive() is None


def test_a_mapping_of_arrays_is_data():
    for rows in 0, 10:
        parts = gpushuffle.shuffle({"n": np.arange(rows)}, round_robin=True, partitions=2)
        assert np.from_dlpack(parts[1]["n"]).tolist() == list(range(1, rows, 2))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": np.zeros((2, 2))}, "2 dimensions"),
        ({"a": np.zeros(4)[::2]}, "contiguous"),
        ({"a": np.zeros(4, bool)}, "integers or IEEE floats"),
        ({"a": np.array(["text"])}, "cannot be shared"),
        ({"a": np.zeros(4), "b": np.zeros(3)}, "differ in length"),
        ({}, "needs a column"),
    ],
)
def test_arrays_that_cannot_be_columns_are_refused(columns, message):
    with pytest.raises(gpushuffle.InvalidArgumentError, match=message):
        Table.from_dlpack(columns)


def test_columns_that_cannot_be_arrays_are_refused(context):
    rows = pa.table({"gaps": [1, None], "text": ["a", "b"], "day": pa.array([1, 2], pa.date32())})
    [table] = gpushuffle.shuffle(rows, "text", partitions=1, context=context)
    assert np.from_dlpack(table["day"]).tolist() == [1, 2]
    for name, message in ("gaps", "nulls"), ("text", "Utf8"):
        with pytest.raises(BufferError, match=message):
            table.to_device(context)[name].__dlpack__()
    with pytest.raises(gpushuffle.InvalidArgumentError, match="'nope' does not name"):
        table["nope"]
