"""The file functions' options and streams, and other tools reading what they write."""

import random
import sqlite3

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import gpushuffle as gs

ROWS = pa.table({"n": range(5000), "k": [f"k{n % 7}" for n in range(5000)]})


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(ROWS, "in.parquet")


def written(out="out"):
    gs.verify(out)
    return pl.DataFrame(gs.read_parquet(out)).sort("n").to_dict(as_series=False)


def csv_stream():
    pa.csv.write_csv(ROWS, "in.csv")
    return pa.csv.open_csv("in.csv", pa.csv.ReadOptions(block_size=4096))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        lambda: ROWS.to_batches(100),
        lambda: iter(ROWS.to_batches(100)),
        csv_stream,
        lambda: pl.scan_parquet("in.parquet"),
        lambda: ds.dataset("in.parquet"),
        lambda: duckdb.connect().sql("from 'in.parquet'"),
        lambda: gs.read_parquet("in.parquet"),
        lambda: iter(["in.parquet"]),
    ],
)
def test_any_stream_is_an_input(make):
    manifest = gs.shuffle_files(make(), "out", "k", partitions=3)
    assert (manifest.rows, manifest.partitions) == (5000, 3)
    assert written() == ROWS.to_pydict()


def test_every_operation_takes_streams_beside_files():
    names = pl.LazyFrame({"k": ["k0", "k1"], "name": ["zero", "one"]})
    assert gs.join_files("in.parquet", names, "a", "k", partitions=2).rows == 1430
    assert gs.join_files(csv_stream(), names, "b", "k", how="anti", partitions=2).rows == 3570
    assert gs.group_by_files(csv_stream(), "c", "k", ["sum:n"], partitions=2).rows == 7
    gs.distinct_files(csv_stream(), "out", "k", partitions=2, columns=["k", "n"])
    assert list(written().items()) == [("k", [f"k{n}" for n in range(7)]), ("n", list(range(7)))]


def test_lazy_inputs_work_as_tables_too_and_may_be_empty():
    for data in pl.scan_parquet("in.parquet"), ds.dataset("in.parquet"):
        assert sum(map(len, gs.shuffle(data, on="k", partitions=2))) == 5000
    gs.shuffle_files(
        pl.scan_parquet("in.parquet").filter(pl.col("n") < 0), "out", "k", partitions=2
    )
    assert written() == {"n": [], "k": []}


def test_a_stream_is_read_on_the_calling_thread():
    cursor = sqlite3.connect(":memory:").execute("values (1), (2), (3)")
    gs.shuffle_files((pa.table({"n": row}) for row in cursor), "out", "n", partitions=2)
    assert written() == {"n": [1, 2, 3]}


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_failed_stream_raises_its_own_exception_and_leaves_nothing(error, tmp_path):
    def tables():
        yield from [ROWS, ROWS]
        raise error("mine")

    with pytest.raises(error, match="mine"):
        gs.shuffle_files(tables(), "out", "k", partitions=2)
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


def test_a_stream_whose_columns_change_is_refused():
    with pytest.raises(gs.Error, match="extra"):
        gs.shuffle_files(
            iter([ROWS, ROWS.append_column("extra", ROWS[0])]), "out", "k", partitions=2
        )


def test_mistakes_are_named():
    with pytest.raises(gs.InvalidArgumentError, match=r"is a path.*shuffle_files"):
        gs.shuffle("in.parquet", on="k", partitions=2)
    with pytest.raises(gs.InvalidArgumentError, match="give partitions"):
        gs.shuffle_files(ROWS, "out", "k")
    with pytest.raises(gs.InvalidArgumentError, match="partition_bi"):
        gs.shuffle_files("in.parquet", "out", "k", partition_bi="k")
    with pytest.raises(gs.InvalidArgumentError, match="max_file_size"):
        gs.shuffle_files("in.parquet", "out", "k", max_file_size="50%")


def test_input_options_and_the_warning_for_skipped_files(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.jsonl").write_text('{"n": 1}')
    pq.write_table(pa.table({"n": [2], "new": ["x"]}), "logs/b.parquet")
    (tmp_path / "logs/README.md").write_text("About")
    with pytest.warns(UserWarning, match="README.md") as caught:
        manifest = gs.shuffle_files("logs", "out", "n", union_by_name=True, format="jsonl")
    with pytest.warns(UserWarning, match="README.md") as again:
        assert gs.read_parquet("logs", union_by_name=True).schema.names == ["n", "new"]
    assert [warning.filename for warning in (*caught, *again)] == [__file__] * 2
    assert (manifest.format, manifest.partitions) == ("jsonl", 1)
    assert written() == {"n": [1, 2], "new": [None, "x"]}
    pq.write_table(pa.table({"n": pa.array([], pa.int8())}), "types.parquet")
    assert pa.table(gs.read_parquet("logs/a.jsonl", schema="types.parquet"))["n"].type == pa.int8()


def test_output_options():
    options = {"compression": "zstd", "compression_level": 9, "row_group_size": 100}
    manifest = gs.shuffle_files(
        "in.parquet",
        "out",
        "n",
        partitions=2,
        hash="spark",
        layout="spark",
        max_file_size="8KB",
        **options,
    )
    assert {file.partition for file in manifest.files} == {0, 1} and len(manifest.files) > 2
    assert all(file.bytes <= 8000 and file.name.startswith("part-") for file in manifest.files)
    assert pq.read_metadata(f"out/{manifest.files[0].name}").row_group(0).num_rows == 100
    assert written() == ROWS.to_pydict()


@pytest.mark.parametrize(
    ("format", "words", "size"), [("parquet", 20_000, 1_000_000), ("arrow", 400, 100_000)]
)
def test_dictionaries_count_in_a_files_size(format, words, size):
    values = [random.Random(n).randbytes(100).hex() for n in range(words)]
    rows = pa.table(
        {"k": pa.DictionaryArray.from_arrays([n * 7 % words for n in range(100_000)], values)}
    )
    manifest = gs.shuffle_files(
        rows, "out", round_robin=True, partitions=1, format=format, max_file_size=size
    )
    assert size / 4 < max(file.bytes for file in manifest.files) <= size
    assert pa.table(gs.read_parquet("out")).to_pydict() == rows.to_pydict()


def test_pandas_and_duckdb_read_a_directory_of_a_nullable_column():
    pd.DataFrame({"n": [0, 1], "is new": pd.array([True, False], "boolean")}).to_parquet(
        "in.parquet"
    )
    gs.shuffle_files("in.parquet", "out", partition_by="is new")
    assert list(pd.read_parquet("out").sort_values("n")["is new"]) == ["true", "false"]
    assert duckdb.connect().sql("from 'out/**/*.parquet'").columns == ["n", "is new"]


def test_other_tools_read_the_directories():
    rows = {"n": list(range(7)), "k": ["a b", "x/y", "50%", "é+", "a=b", "..", None]}
    gs.shuffle_files(pa.table(rows), "out", partitions=2, partition_by="k")
    found = [
        ds.dataset("out", partitioning="hive").to_table(),
        duckdb.connect().sql("from 'out/**/*.parquet'").to_arrow_table(),
        pl.read_parquet("out/**/*.parquet", hive_partitioning=True).to_arrow(),
    ]
    assert [table.sort_by("n").to_pydict() for table in found] == [rows] * 3
