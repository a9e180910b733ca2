"""What is accepted and refused through Arrow's PyCapsule protocols."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpushuffle
from gpushuffle import InvalidArgumentError


def round_trip(data, **options):
    return pa.table(gpushuffle.shuffle(data, round_robin=True, partitions=1, **options)[0])


def test_a_list_of_tables_may_differ_in_item_names_and_nullability(context):
    strict = pa.schema([("n", pa.int64(), False), ("l", pa.list_(pa.field("", "int64", False)))])
    first = pa.table({"n": [1], "l": [[2]]}, strict)
    pq.write_table(pa.table({"n": [None, 3], "l": [[None], [4]]}), file := io.BytesIO())
    expected = {"n": [1, None, 3], "l": [[2], [None], [4]]}
    assert round_trip([first, pq.read_table(file)], context=context).to_pydict() == expected
    assert round_trip([first, first], context=context).schema == strict
    with pytest.raises(InvalidArgumentError, match='"n" cannot hold nulls'):
        round_trip(iter([first, pq.read_table(file)]), context=context)


def test_only_a_slices_own_items_are_checked():
    lists = pa.array([[None], [1, 2], [3], [None]]).slice(1, 2)
    strict = pa.list_(pa.field("item", pa.int64(), nullable=False))
    lists = pa.Array.from_buffers(strict, 2, lists.buffers()[:2], 0, 1, [lists.values])
    assert round_trip(pa.table({"l": lists}))["l"].to_pylist() == [[1, 2], [3]]


def test_metadata_that_is_not_text_is_refused_by_its_key():
    table = pa.table({"n": [1]}, metadata={b"fine": "é".encode(), b"pickled": b"\x80\x04"})
    with pytest.raises(InvalidArgumentError, match='not UTF-8 under "pickled"'):
        round_trip(table)


def test_a_request_for_other_columns_is_refused():
    table = gpushuffle.shuffle(pa.table({"n": [1]}), "n", partitions=1)[0]
    wider = pa.schema([("n", pa.int64()), ("m", pa.int64())])
    with pytest.raises(InvalidArgumentError, match="2 columns are asked for"):
        table.__arrow_c_stream__(wider.__arrow_c_schema__())
    assert pa.table(table, schema=pa.schema([("n", pa.int32())]))["n"].type == pa.int32()


def test_a_mapping_with_an_arrow_protocol_is_read_by_that():
    class Frame(dict):
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table(dict(self)).__arrow_c_stream__()

    assert round_trip(Frame(text=["a", None])).to_pydict() == {"text": ["a", None]}


def test_nested_fields_are_widened_by_position():
    twins = pa.StructArray.from_arrays([[1], [2]], names=["", ""])
    strict = pa.array([[1]], pa.list_(pa.field("item", pa.int64(), nullable=False), 1))
    first = pa.table({"twins": twins, "list": strict})
    second = pa.table({"twins": twins, "list": pa.array([[None]], pa.list_(pa.int64(), 1))})
    both = round_trip([first, second])
    assert both["twins"].type == twins.type and both["list"].to_pylist() == [[1], [None]]


def test_a_table_has_columns_by_name_and_is_made_only_by_the_package():
    rows = pa.table({"n": [1, 2]})
    first, second = gpushuffle.shuffle(rows, "n", partitions=2)
    assert "n" in first and "m" not in first and first.schema == second.schema
    with pytest.raises(TypeError, match="not iterable"):
        list(first)
    with pytest.raises(InvalidArgumentError, match="only gpushuffle makes a Table"):
        gpushuffle.Table(rows)
    with pytest.raises(InvalidArgumentError, match="not a set"):
        gpushuffle.shuffle(rows, {"n"}, partitions=2)
    with pytest.raises(InvalidArgumentError, match="not a dict"):
        gpushuffle.group_by(rows, "n", {"count": "n"})


def test_results_feed_another_call_a_piece_at_a_time():
    context = gpushuffle.Context("cpu", host_limit="12MiB")
    rows = pa.table({name: np.arange(500_000) for name in "kabc"} | {"one": np.ones(500_000, "i1")})
    kept = gpushuffle.distinct(rows, "k", context=context)
    counted = gpushuffle.group_by(kept, "one", ["count"], context=context)
    assert pa.table(counted)["count"].to_pylist() == [500_000]
