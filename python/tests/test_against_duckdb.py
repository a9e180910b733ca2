"""Every aggregate, keep rule and join against DuckDB, on seeded random tables."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import import_peer, require_gpu

import gpushuffle

ROWS = 12_000
# Each aggregate, and the SQL that gives the same.
AGGREGATES = {
    "n=count": "count(*)",
    "count-distinct:text": "count(DISTINCT text)",
    "count-distinct:real": "count(DISTINCT real)",
    "count-distinct:pair": "count(DISTINCT pair)",
    "first:text": "first(text ORDER BY row)",
    "last:real": "last(real ORDER BY row)",
    "last:pair": "last(pair ORDER BY row)",
    "list:small": "list(small ORDER BY row)",
    "list:items": "list(items ORDER BY row)",
    "any:flag": "bool_or(flag)",
    "all:flag": "bool_and(flag)",
    "sum:flag": "sum(flag)::BIGINT",
    "sum:delay": "to_microseconds(sum(epoch_us(delay))::BIGINT)",
    "avg:delay": "to_microseconds((sum(epoch_us(delay)) // count(delay))::BIGINT)",
    "max:pair.n": "max(pair.n)",
    "var:far": "var_samp(far - 1e9)",
    "stddev:small": "stddev_samp(small)",
    "avg:small": "avg(small)",
}
UNORDERED = {key: sql for key, sql in AGGREGATES.items() if "ORDER" not in sql}
KEEP = {
    "first": "row",
    "last": "row DESC",
    "min:real": "real NULLS LAST, row",
    "max:real": "real DESC NULLS LAST, row",
    "max:text": "text DESC NULLS LAST, row",
    "min:pair.n": "pair.n NULLS LAST, row",
}
KEYS = [["text"], ["real", "flag"], ["pair"], ["items", "small"], ["pair.word"]]


def random_table(seed, rows=ROWS, spread=40):
    """A tenth of every column but `row` is null. Keys take about `spread` values."""
    rng = np.random.default_rng(seed)

    def nulls():
        return rng.random(rows) < 0.1

    def numbers(count):
        return rng.integers(0, count, rows)

    def words(count):
        return pa.array(np.char.add("é" * 20, numbers(count).astype(str)), mask=nulls())

    reals = np.where(rng.random(rows) < 0.05, np.nan, numbers(spread) / 2)
    lengths, short = numbers(3), pa.array(numbers(5), pa.int8(), mask=nulls())
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    items = pa.array(rng.integers(0, 3, offsets[-1]), mask=rng.random(offsets[-1]) < 0.1)
    columns = {
        "row": np.arange(rows),
        "text": words(spread),
        "real": pa.array(reals, mask=nulls()),
        "small": pa.array(numbers(spread) - 5, pa.int16(), mask=nulls()),
        "flag": pa.array(rng.random(rows) < 0.9, mask=nulls()),
        "far": pa.array(1e9 + rng.random(rows), mask=nulls()),
        "delay": pa.array(numbers(10**9) - 10**9 // 2, pa.duration("us"), mask=nulls()),
        "pair": pa.StructArray.from_arrays(
            [short, words(spread)], ["n", "word"], mask=pa.array(nulls())
        ),
        "items": pa.ListArray.from_arrays(offsets, items, mask=pa.array(nulls())),
    }
    return pa.table(columns)


class Cluster:
    """Runs an operation on ranks that are threads, each with its share of the rows in order."""

    def __init__(self, device, ranks, spills):
        limit = "1MiB" if spills else "256MiB"
        options = {"device_limit": limit, "threads": 2, "shared_by": (ranks, ranks)}
        self.contexts = [gpushuffle.Context(device, **options) for _ in range(ranks)]

    def run(self, operation, tables, *arguments, **options):
        def on_rank(ranks):
            def share(table):
                start, end = (len(table) * (ranks.rank + n) // ranks.size for n in (0, 1))
                batches = table[start:end].to_batches(3000)
                return pa.RecordBatchReader.from_batches(table.schema, batches)

            shares = map(share, tables)
            result = operation(*shares, *arguments, partitions=3, communicator=ranks, **options)
            rows = [row for _, piece in result for row in pa.table(piece).to_pylist()]
            ranks.barrier()
            return rows

        with ThreadPoolExecutor(len(self.contexts)) as pool:
            parts = pool.map(on_rank, gpushuffle.Communicator.in_process(self.contexts))
            return [tuple(row.values()) for part in parts for row in part]


@pytest.fixture(params=[(1, False), (1, True), (3, False), (3, True)], ids=str)
def setting(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def cluster(request, setting):
    import_peer("duckdb")
    if request.param == "cuda":
        require_gpu()
    made = Cluster(request.param, *setting)
    yield made
    spilled = sum(c.usage(tier).spilled_bytes for c in made.contexts for tier in ("host", "disk"))
    assert (spilled > 0) == setting[1]


def sql(query, **tables):
    connection = import_peer("duckdb").connect()
    for name, table in tables.items():
        connection.register(name, table)
    return connection.execute(query).fetchall()


def assert_same(found, expected, case):
    """Rows are sorted by their text, so columns that are rounded must come after unique keys."""

    def is_same(ours, theirs):
        if isinstance(ours, float) and isinstance(theirs, float):
            return math.isclose(ours, theirs, rel_tol=1e-9) or repr(ours) == repr(theirs)
        return repr(ours) == repr(theirs)

    assert len(found) == len(expected), case
    for ours, theirs in zip(sorted(found, key=repr), sorted(expected, key=repr), strict=True):
        assert all(map(is_same, ours, theirs)) and len(ours) == len(theirs), (case, ours, theirs)


def test_aggregates(cluster):
    for seed, keys in enumerate([*KEYS, []]):
        table = random_table(seed, spread=[40, 1500][seed % 2])
        # Without ordered aggregates, rows take another way. One list of all would not fit 1 MiB.
        aggregates = UNORDERED if seed in (3, 5) else AGGREGATES
        query = f"SELECT {', '.join([*keys, *aggregates.values()])} FROM t GROUP BY ALL"
        found = cluster.run(gpushuffle.group_by, [table], keys, list(aggregates))
        assert_same(found, sql(query, t=table), keys)


def test_keep_rules_and_duplicates(cluster):
    for seed, (keep, order) in enumerate(KEEP.items()):
        table, keys = random_table(seed, spread=[40, 1500][seed % 2]), KEYS[seed % len(KEYS)]
        place = f"row_number() OVER (PARTITION BY {', '.join(keys)} ORDER BY {order})"
        for duplicates, test in [(False, "= 1"), (True, "> 1")]:
            found = cluster.run(
                gpushuffle.distinct, [table], keys, keep=keep, duplicates=duplicates
            )
            expected = sql(f"SELECT row FROM t QUALIFY {place} {test}", t=table)
            assert_same([row[:1] for row in found], expected, (keep, keys, duplicates))
    table = table.select(["real", "flag", "pair"])
    found = cluster.run(gpushuffle.distinct, [table])
    assert_same(found, sql("SELECT DISTINCT * FROM t", t=table), "whole rows")


def test_joins(cluster):
    def side(seed, unit):
        table = random_table(seed, 8000, spread=4000)
        ticks = np.random.default_rng(seed).integers(0, 8000, len(table))
        ticks = ticks * 500 if unit == "ms" else ticks
        return table.append_column("at", pa.array(ticks, pa.timestamp(unit)))

    left, right = side(1, "s"), side(2, "ms")
    pairs = [("text", "text"), ("small", "real"), ("real", "small"), ("at", "at")]
    pairs += [("pair", "pair"), ("pair.word", "text")]
    kinds = ["right", "outer", "inner", "left", "semi", "anti"]
    for turn, (ours, theirs) in enumerate(pairs):
        for how in ("right", kinds[turn] if turn else "outer"):
            options = {"right_on": theirs, "how": how, "suffix": "_2"}
            # Nulls inside structs match, so with all rows the result would be huge.
            sides = [table[:1500] if ours == "pair" else table for table in (left, right)]
            found = cluster.run(gpushuffle.join, sides, ours, **options)
            columns = [0] if how in ("semi", "anti") else [0, left.num_columns]
            selected = ", ".join(["l.row", "r.row"][: len(columns)])
            kind = "full" if how == "outer" else how
            query = f"SELECT {selected} FROM l {kind} JOIN r ON l.{ours} = r.{theirs}"
            found = [tuple(row[at] for at in columns) for row in found]
            assert_same(found, sql(query, l=sides[0], r=sides[1]), (how, ours, theirs))
