"""Objects and arrays that are used twice, or in a forked child."""

import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import import_peer, in_order, numbered

import gpushuffle

TAKEN = pytest.raises(gpushuffle.InvalidArgumentError, match="have been taken")


def test_results_that_were_consumed_raise_rather_than_seem_empty(context):
    def results():
        return gpushuffle.distinct(numbered(90), "key", context=context)

    twice = results()
    with TAKEN:
        gpushuffle.join(twice, twice, "key", context=context)
    for use_again in pa.table, list, gpushuffle.distinct:
        iterated = results()
        assert list(iterated)
        with TAKEN:
            use_again(iterated)


def test_results_that_an_arrow_reader_has_seen_give_their_rows_again(context):
    results = gpushuffle.distinct(numbered(90), "key", context=context)
    rows = in_order(results)
    assert in_order(pa.concat_tables(pa.table(piece) for _, piece in results)) == rows
    assert in_order(gpushuffle.join(results, results, "key", how="semi", context=context)) == rows


def split_at_no_offset(tables, context, _):
    schema = pa.schema({"n": pa.int64()})
    with gpushuffle.Shuffler(schema, by_offsets=True, partitions=1, context=context) as shuffler:
        shuffler.insert_split(tables, [])
        shuffler.finish_inserting()
        return shuffler.extract(0)


def through_a_file(tables, context, out):
    gpushuffle.write_parquet(tables, out, context=context)
    return pq.read_table(out)


def through_a_job(tables, context, out):
    gpushuffle.shuffle_files(tables, out, "n", partitions=1, context=context)
    return pq.read_table(out)


READERS = {
    "sort": lambda tables, context, _: gpushuffle.sort(tables, "n", context=context),
    "shuffle": lambda tables, context, _: gpushuffle.shuffle(
        tables, "n", partitions=1, context=context
    )[0],
    "join": lambda tables, context, _: gpushuffle.join(
        tables, pa.table({"n": [1, 2, 3]}), "n", context=context
    ),
    "insert_split": split_at_no_offset,
    "write_parquet": through_a_file,
    "shuffle_files": through_a_job,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_generator_may_fill_the_same_arrays_again(context, reader, tmp_path):
    # A GPU must still be reading one table when the generator goes on.
    module, rows = ("numpy", 100_000) if context.device == "cpu" else ("cupy", 1 << 24)
    array = import_peer(module).zeros(rows, "int64")

    def tables():
        for value in 2, 1, 3:
            array[:] = value
            yield {"n": array}

    found = pa.table(READERS[reader](tables(), context, tmp_path / "out"))["n"]
    assert np.bincount(found).tolist() == [0, rows, rows, rows]
    if reader == "sort":
        assert np.array_equal(found, np.repeat([1, 2, 3], rows))


def test_a_forked_child_cannot_use_its_parents_objects_and_exits_cleanly():
    code = """
        import os, sys, warnings, pyarrow as pa, gpushuffle
        warnings.simplefilter("ignore")
        rows = pa.table({"k": range(1 << 20)})
        context = gpushuffle.Context("cpu", host_limit="8MiB")
        gpushuffle.set_default_context(context)
        ranks = gpushuffle.Communicator.in_process([context])
        [part] = gpushuffle.shuffle(rows[:9], "k", partitions=1)
        shuffler = gpushuffle.Shuffler(rows.schema, "k", partitions=16)
        shuffler.insert([rows] * 2)
        shuffler.finish_inserting()
        assert context.usage("disk").spilled_bytes
        if os.fork() == 0:
            for use in context.usage, shuffler.extract_any, ranks[0].barrier:
                try:
                    use()
                except gpushuffle.InvalidArgumentError as error:
                    print("before a fork" in str(error))
            print(len(pa.table(gpushuffle.distinct(part))))
            sys.exit()
        assert os.wait()[1] == 0
        print(sum(len(shuffler.extract(partition)) for partition in range(16)))
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (done.stdout.split(), done.stderr) == (["True"] * 3 + ["9", str(2 << 20)], "")
