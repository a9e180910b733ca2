#!/usr/bin/env python3
"""Joins TPC-H lineitem to orders with the command, groups that, and compares with DuckDB.

DATA holds lineitem.parquet and orders.parquet, as from
`tpchgen-cli parquet -s 0.05 --tables lineitem,orders --output-dir DATA`.
Flags that this script does not know go to every command, such as --ranks 3.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

# A few large groups, and many small ones.
GROUPINGS = {"few": ["o_orderpriority", "l_returnflag"], "many": ["o_custkey"]}
AGGREGATES = [
    "count",
    "count:o_comment",
    "sum:l_extendedprice",
    "sum:o_totalprice",
    "sum:l_linenumber",
    "min:l_shipdate",
    "min:l_comment",
    "max:o_clerk",
    "max:l_discount",
    "mean:l_quantity",
    "mean:l_partkey",
]
MEAN_TOLERANCE = 1e-12

Row = dict[str, Any]


def save_duckdb_answer(data: Path, keys: list[str], path: Path) -> None:
    import duckdb

    def expression(aggregate: str) -> str:
        function, _, column = aggregate.partition(":")
        # Parquet would get DuckDB's 128-bit sum of integers as a float.
        cast = "::bigint" if aggregate == "sum:l_linenumber" else ""
        return f'{function}({column or "*"}){cast} as "{aggregate.replace(":", "_")}"'

    database = duckdb.connect()
    for table in ("lineitem", "orders"):
        database.read_parquet(str(data / f"{table}.parquet")).create_view(table)
    database.sql(
        f"select {', '.join([*keys, *map(expression, AGGREGATES)])} "
        f"from lineitem join orders on l_orderkey = o_orderkey group by {', '.join(keys)}"
    ).write_parquet(str(path))


def rows_of(path: Path, keys: list[str]) -> list[Row]:
    return sorted(pq.read_table(path).to_pylist(), key=lambda row: [row[key] for key in keys])


def compare(found: list[Row], expected: list[Row]) -> None:
    if not expected or len(found) != len(expected):
        sys.exit(f"there are {len(found)} groups, and DuckDB has {len(expected)}")
    for ours, theirs in zip(found, expected, strict=True):
        for name, value in theirs.items():
            is_close = isinstance(value, float) and math.isclose(
                ours[name], value, rel_tol=MEAN_TOLERANCE
            )
            if ours[name] != value and not is_close:
                sys.exit(f"{name} is {ours[name]!r}, and DuckDB has {theirs}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("binary", type=Path, help="the gpushuffle command")
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("data", type=Path, metavar="DATA")
    answers = parser.add_mutually_exclusive_group()
    answers.add_argument("--save", action="store_true", help="keep DuckDB's answers in DATA")
    answers.add_argument("--saved", action="store_true", help="use those, and not DuckDB")
    options, flags = parser.parse_known_args()

    def run(*words: str | Path, out: Path) -> None:
        binary = options.binary.resolve()
        job = [binary, *words, "--device", options.device, "--out", out, *flags]
        for command in (job, [binary, "verify", out]):
            if subprocess.run(command, check=False).returncode != 0:
                sys.exit(f"{command[1]} failed")

    with tempfile.TemporaryDirectory() as name:
        scratch, data = Path(name), options.data
        sides = [data / "lineitem.parquet", data / "orders.parquet"]
        joined = scratch / "joined"
        run("join", *sides, "--on=l_orderkey", "--right-on=o_orderkey", out=joined)
        for grouping, keys in GROUPINGS.items():
            answer = (data if options.save or options.saved else scratch) / f"{grouping}.duckdb.pq"
            if not options.saved:
                save_duckdb_answer(data, keys, answer)
            aggregates = [f"--agg={aggregate}" for aggregate in AGGREGATES]
            run("group-by", joined, f"--on={','.join(keys)}", *aggregates, out=scratch / grouping)
            expected = rows_of(answer, keys)
            compare(rows_of(scratch / grouping, keys), expected)
            print(f"equal to DuckDB: {len(expected)} groups by {', '.join(keys)}", flush=True)


if __name__ == "__main__":
    main()
