"""Jobs from input files to an output directory."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS, in_order, numbered, partitions_of

import gpushuffle
from gpushuffle import InvalidArgumentError


def test_files_are_shuffled_as_tables_are(context, flights, tmp_path):
    def shuffle(**options):
        return gpushuffle.shuffle_files(
            FLIGHTS, tmp_path, "tailnum", partitions=4, context=context, **options
        )

    for file, expected in zip(shuffle().files, partitions_of(flights, "tailnum", 4), strict=True):
        assert (file.rows, file.bytes) == (len(expected), (tmp_path / file.name).stat().st_size)
        assert pq.read_table(tmp_path / file.name) == expected
    with pytest.raises(InvalidArgumentError, match="is not empty"):
        shuffle()
    assert (
        shuffle(format="arrow", compression="zstd", overwrite=True).files[3].name == "part.3.arrow"
    )
    with pytest.raises(OSError, match="missing.parquet"):
        gpushuffle.shuffle_files(tmp_path / "missing.parquet", tmp_path / "o", "k", partitions=1)


def test_jobs_on_files_give_what_those_on_tables_do(context, tmp_path):
    left, right = numbered(900), numbered(300, 1).rename_columns(["other", "row", "text"])
    paths = [tmp_path / "left.parquet", tmp_path / "right.parquet"]
    pq.write_table(left, paths[0])
    pq.write_table(right, paths[1])
    joining = {"right_on": "other", "how": "left", "broadcast": "never"}
    for name, tables, arguments, options in [
        ("join", [left, right], ["key"], joining),
        ("group_by", [left], ["key", ["count", "max:row"]], {}),
        ("distinct", [left], ["key"], {}),
    ]:
        out, options = tmp_path / name, options | {"partitions": 3, "context": context}
        on_files = getattr(gpushuffle, f"{name}_files")
        manifest = on_files(*paths[: len(tables)], out, *arguments, **options)
        expected = in_order(getattr(gpushuffle, name)(*tables, *arguments, **options))
        assert in_order(pq.read_table(out)) == expected
        assert (manifest.scheme, manifest.keys, manifest.seed) == ("cudf", ["key"], 0)
        assert manifest.rows == len(expected["key"])
        assert gpushuffle.verify(out) == manifest
    spread = gpushuffle.join_files(*paths, tmp_path / "b", "row", broadcast="right")
    assert (spread.scheme, spread.keys, spread.rows) == ("none", None, 300)


def test_verify_names_a_faulty_file(tmp_path):
    manifest = gpushuffle.shuffle_files(FLIGHTS, tmp_path, round_robin=True, partitions=2)
    stored = json.loads((tmp_path / "_manifest.json").read_text())
    assert (manifest.scheme, manifest.start) == (stored["scheme"], stored["start"])
    (tmp_path / "part.1.parquet").unlink()
    with pytest.raises(InvalidArgumentError, match="part.1.parquet is missing"):
        gpushuffle.verify(tmp_path)


def test_hive_types_and_urls(cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in/zip=01234").mkdir(parents=True)
    rows, options = pa.table({"k": [1]}), {"hive_types": {"zip": "string"}, "context": cpu}
    gpushuffle.write_parquet(rows, "in/zip=01234/a.parquet", context=cpu)
    gpushuffle.distinct_files("in", "out", "k", **options)
    for found in (
        gpushuffle.read_parquet("in", **options),
        gpushuffle.read_parquet("out", context=cpu),
    ):
        assert pa.table(found)["zip"].to_pylist() == ["01234"]
    for url in "hdfs://bucket/a", Path("hdfs://bucket/a"):
        with pytest.raises(gpushuffle.InvalidArgumentError, match="scheme hdfs"):
            gpushuffle.distinct_files("in", url, "k", context=cpu)
        with pytest.raises(gpushuffle.InvalidArgumentError, match="scheme hdfs"):
            gpushuffle.write_parquet(rows, url, context=cpu)
