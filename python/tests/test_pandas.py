"""The pandas and GeoParquet metadata of a result is correct for that result."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpushuffle

LARGE = 2**55 + 1
SIZES = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)


def frame_from(start):
    frame = pd.DataFrame({"k": range(start, start + 3), "n": pd.array([LARGE, None, 0], "Int64")})
    return frame.set_axis(pd.RangeIndex(start, start + 3))


def read(directory):
    return pd.read_parquet(directory).sort_values("k").reset_index(drop=True)


def test_a_range_index_does_not_label_other_rows(context, tmp_path):
    for start in 10, 13:
        frame_from(start).to_parquet(tmp_path / f"{start}.parquet")
    options = {"round_robin": True, "partitions": 2, "context": context}
    gpushuffle.shuffle_files(tmp_path, tmp_path / "_out", **options)
    in_memory = pa.table(gpushuffle.shuffle([frame_from(10), frame_from(13)], **options)[1])
    for frame in pd.read_parquet(tmp_path / "_out/part.1.parquet"), in_memory.to_pandas():
        assert list(frame.index) == [0, 1, 2] and list(frame["k"]) == [11, 13, 15]
        assert list(frame["n"]) == [pd.NA, LARGE, 0]


def test_a_stored_index_stays_with_its_rows(context, tmp_path):
    frame_from(0).set_axis(["a", "b", "c"]).to_parquet(tmp_path / "a.parquet")
    gpushuffle.distinct_files(tmp_path, tmp_path / "_out", "k", partitions=1, context=context)
    labels = pd.read_parquet(tmp_path / "_out/part.0.parquet")["k"].to_dict()
    assert labels == {"a": 0, "b": 1, "c": 2}


def test_integers_keep_their_digits_through_a_join_and_a_group_by(context, tmp_path):
    left, right = frame_from(0), pd.DataFrame({"k": [0], "n": [LARGE]})
    paths = tmp_path / "left.parquet", tmp_path / "right.parquet"
    left.to_parquet(paths[0])
    right.to_parquet(paths[1])
    gpushuffle.join_files(*paths, tmp_path / "joined", "k", how="left", context=context)
    joined = pa.table(gpushuffle.join(left, right, "k", how="left", context=context))
    expected = left.assign(n_right=pd.array([LARGE, None, None], "Int64"))
    for frame in read(tmp_path / "joined"), joined.sort_by("k").to_pandas():
        pd.testing.assert_frame_equal(frame, expected)

    gpushuffle.group_by_files(paths[0], tmp_path / "sums", "k", ["sum:n", "max:n"], context=context)
    sums = read(tmp_path / "sums")
    assert list(sums["sum_n"]) == list(sums["max_n"]) == [LARGE, pd.NA, 0]


def test_a_nullable_integer_is_read_as_the_files_widen_it(context, tmp_path):
    pd.DataFrame({"k": [0], "n": pd.array([1], "Int8"), "m": [1]}).to_parquet(
        tmp_path / "a.parquet"
    )
    wide = pd.array([LARGE, None], "Int64")
    pd.DataFrame({"k": [1, 2], "n": wide, "m": wide}).to_parquet(tmp_path / "b.parquet")
    gpushuffle.shuffle_files(tmp_path, tmp_path / "_out", "k", partitions=1, context=context)
    found = read(tmp_path / "_out")
    assert list(found["n"]) == list(found["m"]) == [1, LARGE, pd.NA]


def test_the_least_and_greatest_category_go_by_its_order(context, tmp_path):
    sizes = ["small", "large", "medium", "medium", "small", None] * 2000
    frame = pd.DataFrame({"k": [0, 0, 0, 1, 1, 2] * 2000, "size": pd.Series(sizes, dtype=SIZES)})
    frame.to_parquet(tmp_path / "a.parquet")
    wanted = ["min:size", "max:size"]
    gpushuffle.group_by_files(tmp_path, tmp_path / "_out", "k", wanted, context=context)
    in_memory = gpushuffle.group_by([frame, frame[:6]], "k", wanted, context=context)
    for found in pq.read_table(tmp_path / "_out"), pa.table(in_memory):
        assert found.sort_by("k").to_pydict() == {
            "k": [0, 1, 2],
            "min_size": ["small", "small", None],
            "max_size": ["large", "medium", None],
        }

    other = frame.assign(size=frame["size"].cat.reorder_categories(SIZES.categories[::-1]))
    with pytest.raises(gpushuffle.InvalidArgumentError, match='"size" differ'):
        pa.table(gpushuffle.group_by([frame, other], "k", wanted, context=context))


def test_distinct_leaves_the_index_out_of_the_key(context):
    frame = pd.DataFrame({"k": [1, 5, 1, 1, 2]}).iloc[[0, 2, 3, 4]]
    found = pa.table(gpushuffle.distinct(frame, context=context)).to_pandas()
    assert found["k"].to_dict() == {0: 1, 4: 2}


def write_geoparquet(path, x, **more):
    column = {"encoding": "WKB", "geometry_types": ["Point"], "bbox": [x] * 4} | more
    geo = json.dumps({"version": "1.1.0", "primary_column": "at", "columns": {"at": column}})
    metadata = {"geo": geo, "hoodie_min_record_key": str(x), "owner": "us"}
    pq.write_table(pa.table({"k": [x], "at": [b"point"]}, metadata=metadata), path)


def test_no_output_claims_the_bounds_of_an_input(context, tmp_path):
    write_geoparquet(tmp_path / "a.parquet", 2)
    write_geoparquet(tmp_path / "b.parquet", 50, geometry_types=["Polygon"])
    column = {"encoding": "WKB", "geometry_types": ["Point", "Polygon"]}
    options = {"partitions": 1, "context": context}
    gpushuffle.shuffle_files(tmp_path, tmp_path / "_a", "k", **options)
    gpushuffle.distinct_files(tmp_path, tmp_path / "_b", "k", **options)
    gpushuffle.join_files(tmp_path, tmp_path, tmp_path / "_c", "k", **options)
    for out, names in ("_a", ["at"]), ("_b", ["at"]), ("_c", ["at", "at_right"]):
        path = tmp_path / out / "part.0.parquet"
        for metadata in pq.read_metadata(path).metadata, pq.read_schema(path).metadata:
            assert json.loads(metadata[b"geo"])["columns"] == dict.fromkeys(names, column)
            assert b"hoodie_min_record_key" not in metadata
            assert (b"owner" in metadata) == (out != "_c")

    write_geoparquet(tmp_path / "c.parquet", 7, crs={"id": {"authority": "EPSG", "code": 3857}})
    with pytest.raises(gpushuffle.InvalidArgumentError, match="coordinate reference system"):
        gpushuffle.shuffle_files(tmp_path, tmp_path / "_d", "k", **options)
