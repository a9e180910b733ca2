"""The installed wheel: importing it, its metadata, its command, its examples and profiling."""

import doctest
import importlib
import importlib.metadata
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import EXAMPLES, FLIGHTS, numbered, partitions_of, run, run_python

import gpushuffle


def test_importing_starts_and_loads_nothing():
    run_python("""
        import os, signal, sys
        def state():
            lists = os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")
            return lists, dict(os.environ), signal.getsignal(signal.SIGINT)
        before = state()
        import gpushuffle
        assert state() == before
        assert not {"pyarrow", "numpy", "pandas", "cupy", "torch", "ray", "dask"} & set(sys.modules)
        assert "libcuda" not in open("/proc/self/maps").read()
    """)


def test_the_wheel_is_typed_and_stable_and_needs_nothing():
    installed = importlib.metadata.distribution("gpushuffle")
    assert installed.version == gpushuffle.__version__
    assert "Tag: cp311-abi3-" in installed.read_text("WHEEL")
    assert all("extra ==" in requirement for requirement in installed.requires)
    assert {"py.typed", "_native.pyi"} <= {file.name for file in installed.files}
    assert not Path(gpushuffle.__file__).is_relative_to(EXAMPLES.parent / "python")


def test_the_examples_in_the_docstrings_run():
    names = [each.name for each in pkgutil.iter_modules(gpushuffle.__path__) if not each.ispkg]
    modules = [gpushuffle, *(importlib.import_module(f"gpushuffle.{name}") for name in names)]
    outcomes = [doctest.testmod(module) for module in modules]
    assert sum(outcome.failed for outcome in outcomes) == 0
    assert sum(outcome.attempted for outcome in outcomes) > 20


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_command_is_installed(flights, tmp_path, ranks):
    flags = "--on", "tailnum", "--partitions", 3, "--device", "cpu", "--ranks", ranks
    run("gpushuffle", "shuffle", FLIGHTS, *flags, "--out", tmp_path / "out")
    written = [pq.read_table(tmp_path / f"out/part.{id}.parquet") for id in range(3)]
    assert written == partitions_of(flights, "tailnum", 3)
    with pytest.raises(AssertionError, match="error: the output directory"):
        run("gpushuffle", "shuffle", FLIGHTS, *flags, "--out", tmp_path / "out")


def test_launched_ranks_find_each_other():
    code = """if True:
        import gpushuffle
        with gpushuffle.Communicator.join_launched() as own:
            ranks = own.all_gather(str(own.rank).encode())
            if own.rank == 0:
                print(ranks)
    """
    assert (
        run("gpushuffle", "launch", "-n", 2, "--", sys.executable, "-c", code) == "[b'0', b'1']\n"
    )


def test_the_deduplication_example_keeps_the_first_of_each_text(tmp_path):
    documents = numbered(5000)
    pq.write_table(documents, tmp_path / "in.parquet", row_group_size=700)
    script = EXAMPLES / "python/deduplicate.py"
    printed = run(sys.executable, script, tmp_path / "in.parquet", tmp_path / "out")
    _, first = np.unique(documents["key"], return_index=True)
    assert printed == f"kept {len(first)} of 5000 documents\n"
    assert pq.read_table(tmp_path / "out").sort_by("row") == documents.take(np.sort(first))


def test_a_profile_measures_blocks_and_functions(context):
    table, kept = pa.table({"n": np.arange(100_000)}), []
    measured = gpushuffle.profile(context)

    @measured
    def shuffle():
        with gpushuffle.Shuffler(table.schema, "n", partitions=1, context=context) as shuffler:
            shuffler.insert(table)
            shuffler.finish_inserting()
            kept.append(shuffler.extract(0))

    shuffle()
    shuffle()
    total = measured.total
    assert (total.calls, list(measured.workers)) == (2, ["local"]) and total.seconds > 0
    assert total.current_bytes == context.usage().current_bytes >= 2 * table.nbytes
    assert table.nbytes * 2 <= total.peak_bytes < total.total_bytes
    assert f"{total.total_bytes:,}" in str(measured)
    with gpushuffle.profile(context) as freeing:
        kept.clear()
    assert (freeing.total.current_bytes, freeing.total.peak_bytes) == (-total.current_bytes, 0)
