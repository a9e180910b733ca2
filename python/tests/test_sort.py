"""Sorts, random shuffles and range partitionings, against DuckDB and pyarrow."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from random_tables import TYPES, random_table
from support import FLIGHTS, import_peer

import gpushuffle

SORTABLE = [type for type in TYPES if not pa.types.is_map(type)]


def numbered(table):
    return table.append_column("row", pa.array(np.arange(len(table))))


def rows_of(data):
    return pa.table(data)["row"].to_pylist()


def on_ranks(size, work):
    ranks = gpushuffle.Communicator.in_process([gpushuffle.Context("cpu") for _ in range(size)])
    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(work, ranks))


@pytest.mark.parametrize("seed", range(len(SORTABLE)))
def test_a_sort_equals_duckdbs(context, seed):
    duckdb, random = import_peer("duckdb"), np.random.default_rng(seed)
    table = numbered(
        random_table(seed, 3000, [SORTABLE[seed], SORTABLE[random.integers(len(SORTABLE))]])
    )
    descending, nulls = (
        [name for name in ("c0", "c1") if random.random() < 0.5],
        ["first", "last"][seed % 2],
    )
    order = [f"{name} {'DESC' * (name in descending)} NULLS {nulls}" for name in ("c0", "c1")]
    expected = duckdb.from_arrow(table).order(f"{', '.join(order)}, row").select("row").fetchall()
    found = gpushuffle.sort(
        table, ["c0", "c1"], descending=descending, nulls=nulls, context=context
    )
    assert rows_of(found) == [row for (row,) in expected]


def test_an_ordered_category_sorts_by_its_order(context):
    pandas = import_peer("pandas")
    sizes = pandas.Categorical(
        ["large", "small", None, "medium"], ["small", "medium", "large"], ordered=True
    )
    found = pa.table(gpushuffle.sort(pandas.DataFrame({"size": sizes}), "size", context=context))
    assert found["size"].to_pylist() == ["small", "medium", "large", None]


def test_shuffle_sorts_or_mixes_its_partitions(context, flights):
    flights, order = numbered(flights), [("dep_delay", "descending")]
    options = {"partitions": 5, "context": context}
    expected = [
        rows_of(pa.table(part).sort_by(order))
        for part in gpushuffle.shuffle(flights, "dest", **options)
    ]
    found = gpushuffle.shuffle(flights, "dest", sort_by="dep_delay", descending=True, **options)
    assert [rows_of(part) for part in found] == expected
    within = gpushuffle.sort(flights, "dep_delay", descending=True, within="dest", **options)
    assert rows_of(within) == [row for part in expected for row in part]

    mixed = gpushuffle.random_shuffle(flights, context=context)
    parts = gpushuffle.shuffle(flights, random=True, seed=mixed.seed, **options)
    assert [row for part in parts for row in rows_of(part)] == rows_of(mixed) != rows_of(flights)
    assert sorted(rows_of(mixed)) == rows_of(flights)


def test_a_partition_of_several_pieces_comes_as_one_table():
    table, context = (
        pa.table({"row": np.arange(300_000)[::-1]}),
        gpushuffle.Context("cpu", device_limit="8MiB"),
    )
    (found,) = gpushuffle.shuffle(
        table, round_robin=True, partitions=1, sort_by="row", context=context
    )
    assert rows_of(found) == list(range(300_000))


def test_splitters_are_given_or_sampled(context):
    table = pa.table({"row": [5, 1, 9, 3, 7, None]})
    given = gpushuffle.shuffle(table, "row", splitters=pa.table({"n": [3, 8]}), context=context)
    assert [rows_of(part) for part in given] == [[1], [5, 3, 7], [9, None]]
    order = {"descending": True, "nulls": "first", "context": context}
    splitters = gpushuffle.find_splitters(table, "row", partitions=3, **order)
    sampled = gpushuffle.shuffle(table, "row", splitters=splitters, **order)
    assert [rows_of(part) for part in sampled] == [[9, None], [5, 7], [1, 3]]
    assert len(gpushuffle.find_splitters(table.slice(0, 0), "row", partitions=3, **order)) == 0


def test_ranks_share_one_order_and_one_drawn_seed(flights):
    flights = numbered(flights)

    def work(rank):
        own = flights.slice(rank.rank * 10_000, 10_000)
        by_dest = rows_of(gpushuffle.sort(own, "dest", partitions=2, communicator=rank))
        mixed = gpushuffle.random_shuffle(own, communicator=rank, id=1)
        splitters = gpushuffle.find_splitters(own, "dest", partitions=4, communicator=rank, id=2)
        return by_dest, rows_of(mixed), mixed.seed, pa.table(splitters)

    by_dest, mixed, seeds, splitters = zip(*on_ranks(3, work), strict=True)
    assert [row for own in by_dest for row in own] == rows_of(flights.sort_by("dest"))
    assert [row for own in mixed for row in own] == rows_of(
        gpushuffle.random_shuffle(flights, seed=seeds[2])
    )
    assert splitters[0] == splitters[1] == splitters[2]


def test_a_rank_without_a_seed_takes_that_of_the_first():
    def work(rank):
        seed = None if rank.rank else 5
        mixed = gpushuffle.random_shuffle(pa.table({"row": [1, 2]}), seed=seed, communicator=rank)
        return mixed.seed, len(rows_of(mixed))

    seeds, rows = zip(*on_ranks(2, work), strict=True)
    assert seeds == (5, 5) and sum(rows) == 4


def test_descending_can_be_a_flag_for_each_key():
    table = pa.table({"a": [1, 2, 2], "b": [0, 2, 1], "row": [0, 1, 2]})
    assert rows_of(gpushuffle.sort(table, ["a", "b"], descending=[True, False])) == [2, 1, 0]


def test_a_splitter_without_an_equal_is_named():
    with pytest.raises(gpushuffle.InvalidArgumentError, match='"x" of type Float64 has no equal'):
        gpushuffle.shuffle(pa.table({"n": [1]}), "n", splitters=pa.table({"x": [2.5]}))


def test_files_that_differ_in_whether_a_dictionary_is_ordered_give_an_unordered_one(tmp_path):
    for ordered in True, False:
        sizes = pa.DictionaryArray.from_arrays([2, 0, 1], ["lo", "mid", "hi"], ordered=ordered)
        pq.write_table(pa.table({"k": sizes}), tmp_path / f"{int(not ordered)}.parquet")
    gpushuffle.sort_files(sorted(tmp_path.iterdir()), tmp_path / "out", "k", partitions=1)
    found = pq.read_table(tmp_path / "out")["k"]
    assert not found.type.ordered and found.to_pylist() == ["hi", "hi", "lo", "lo", "mid", "mid"]


def test_other_readers_see_sorted_files_in_order(context, flights, tmp_path):
    duckdb, polars = import_peer("duckdb"), import_peer("polars")
    manifest = gpushuffle.sort_files(
        FLIGHTS, tmp_path, ["dest", "flight"], descending="flight", partitions=12, context=context
    )
    order = [("dest", "ascending"), ("flight", "descending")]
    expected, files = flights.sort_by(order)["tailnum"].to_pylist(), f"{tmp_path}/*.parquet"
    assert ds.dataset(tmp_path).to_table()["tailnum"].to_pylist() == expected
    assert polars.read_parquet(files)["tailnum"].to_list() == expected
    assert [own for (own,) in duckdb.read_parquet(files).select("tailnum").fetchall()] == expected
    declared = pq.read_metadata(tmp_path / "part.00011.parquet").row_group(0).sorting_columns
    assert pq.SortingColumn.to_ordering(flights.schema, declared) == (tuple(order), "at_end")
    assert manifest == gpushuffle.verify(tmp_path)
    assert (manifest.order[1]["descending"], manifest.files[0].bounds["first"][0]) == (True, "ALB")


def test_a_stream_is_mixed_or_sorted_into_files(cpu, flights, tmp_path):
    flights = numbered(flights)
    mixed = gpushuffle.shuffle_files(
        flights, tmp_path / "mixed", random=True, partitions=3, context=cpu
    )
    expected = gpushuffle.random_shuffle(flights, seed=mixed.seed, context=cpu)
    assert rows_of(ds.dataset(tmp_path / "mixed").to_table()) == rows_of(expected)
    gpushuffle.sort_files(tmp_path / "mixed", tmp_path / "sorted", "row", context=cpu)
    assert rows_of(ds.dataset(tmp_path / "sorted").to_table()) == rows_of(flights)
    gpushuffle.shuffle_files(
        tmp_path / "mixed", tmp_path / "buckets", "dest", sort_by="row", context=cpu
    )
    assert rows_of(pq.read_table(tmp_path / "buckets/part.0.parquet")) == rows_of(flights)


@pytest.mark.parametrize(
    ("call", "options", "words"),
    [
        (gpushuffle.sort, {"on": []}, "no key column"),
        (gpushuffle.sort, {"on": "map"}, "no order"),
        (gpushuffle.sort, {"on": "n", "descending": "m"}, "names 'm', which is not a key"),
        (gpushuffle.sort, {"on": "n", "descending": [True, False]}, "a flag for each key"),
        (gpushuffle.sort, {"on": "n", "nulls": "middle"}, "one of first, last"),
        (gpushuffle.sort, {"on": "n", "hash": "spark"}, "hash needs within"),
        (gpushuffle.random_shuffle, {"seed": -1}, "seed must be 0 to"),
        (gpushuffle.shuffle, {"on": "n"}, "give partitions"),
        (
            gpushuffle.shuffle,
            {"on": "n", "partitions": 2, "descending": True},
            "need keys to sort by",
        ),
        (
            gpushuffle.shuffle,
            {"on": "n", "partitions": 2, "random": True},
            "random does not go with on",
        ),
        (gpushuffle.shuffle, {"on": "n", "splitters": pa.table({"n": [2, 1]})}, "sorts before"),
        (
            gpushuffle.shuffle,
            {"on": "n", "splitters": pa.table({"n": [1]}), "partitions": 3},
            "partitions must be 2",
        ),
    ],
)
def test_bad_arguments_name_their_cause(cpu, call, options, words):
    table = pa.table({"n": [1], "map": pa.array([{"a": 1}], pa.map_(pa.string(), pa.int8()))})
    with pytest.raises(gpushuffle.InvalidArgumentError, match=words):
        call(table, **options, context=cpu)
