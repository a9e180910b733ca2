"""Runs docs/recipes.md from top to bottom, and checks each result without gpushuffle."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import EXAMPLES, FLIGHTS, run, run_python

PAGE = (EXAMPLES.parent / "docs/recipes.md").read_text()


@pytest.fixture(scope="module", autouse=True)
def after_the_recipes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Makes the directory that the recipes have run in the current one."""
    with contextlib.chdir(tmp_path_factory.mktemp("recipes")):
        Path("examples").symlink_to(EXAMPLES)
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", PAGE, re.DOTALL):
            if language == "python":
                run_python(code)
            else:
                run("sh", "-ec", code.replace("--device cuda", "--device cpu"))
        yield


def murmur3(data: bytes, seed: int) -> int:
    """Spark's MurmurHash3_x86_32, which is the standard one if the length is a multiple of 4."""

    def rotate(word: int, bits: int) -> int:
        return (word << bits | word >> (32 - bits)) % 2**32

    whole, state = len(data) // 4 * 4, seed
    words = [data[start : start + 4] for start in range(0, whole, 4)]
    for chunk in words + [bytes([byte]) for byte in data[whole:]]:
        word = int.from_bytes(chunk, "little", signed=True)
        word = rotate(word * 0xCC9E2D51 % 2**32, 15) * 0x1B873593 % 2**32
        state = (rotate(state ^ word, 13) * 5 + 0xE6546B64) % 2**32
    state ^= len(data)
    state = (state ^ state >> 16) * 0x85EBCA6B % 2**32
    state = (state ^ state >> 13) * 0xC2B2AE35 % 2**32
    return state ^ state >> 16


def spark_hash(data: bytes | None) -> int:
    unsigned = 42 if data is None else murmur3(data, 42)
    return unsigned - 2**32 * (unsigned >= 2**31)


def test_every_recipe_has_a_test() -> None:
    for title in re.findall(r"^## (.*)", PAGE, re.MULTILINE):
        assert "test_" + title.lower().replace(" ", "_") in globals()


def test_deduplicate_a_corpus() -> None:
    first = {}
    for file in sorted(Path("corpus").iterdir()):
        for document in pq.read_table(file).to_pylist():
            first.setdefault(document["text"], document)
    assert len(first) < pq.read_table("corpus").num_rows
    assert pq.read_table("unique").sort_by("id").to_pylist() == list(first.values())


def test_bucket_for_spark() -> None:
    # Spark itself gives these for hash(1) and hash('Spark').
    assert spark_hash((1).to_bytes(4, "little")) == -559580957
    assert spark_hash(b"Spark") == 228093765
    flights = pq.read_table(FLIGHTS)
    keys = flights["tailnum"].to_pylist()
    buckets = np.array([spark_hash(None if key is None else key.encode()) % 8 for key in keys])
    # Spark finds a file's bucket with this pattern.
    pattern = re.compile(r".*_(\d+)(?:\..*)?")
    files = {int(pattern.fullmatch(file.name)[1]): file for file in Path("buckets").glob("part*")}
    assert sorted(files) == list(range(8))
    for bucket, file in files.items():
        assert pq.read_table(file) == flights.filter(buckets == bucket)


def test_join_two_large_tables() -> None:
    orders, customers = pq.read_table("orders.parquet"), pq.read_table("customers.parquet")
    expected = orders.join(customers, "customer", "id", join_type="left outer")
    assert 0 < expected["region"].null_count < len(expected)
    assert pq.read_table("with-regions").sort_by("order") == expected.sort_by("order")
    [rank] = json.loads(Path("join.json").read_text())["ranks"]
    assert rank["tiers"]["disk"]["spilled_bytes"] > 0


def test_run_on_eight_gpus() -> None:
    ranks = json.loads(Path("ranks.json").read_text())["ranks"]
    assert len(ranks) == 8 and all(rank["rows_read"] > 0 for rank in ranks)
    orders = pq.read_table("orders.parquet")
    keys, key_of_row = np.unique(orders["customer"], return_inverse=True)
    partitions = np.array([murmur3(key.tobytes(), 0) % 64 for key in keys])[key_of_row]
    for partition in range(64):
        found = pq.read_table(f"by-customer/part.{partition}.parquet")
        assert found == orders.filter(partitions == partition)
