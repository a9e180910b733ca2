"""cuDF's tables in and out, and one pool for both libraries. These need a GPU and cuDF."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support import manual_examples, partitions_of, run_python

import gpushuffle


@pytest.fixture
def cudf(gpu):
    return pytest.importorskip("cudf")


def mixed(rows=5000):
    def column(make, type, nulls=7):
        return pa.array([None if row % nulls == 3 else make(row) for row in range(rows)], type)

    return pa.table(
        {
            "key": column(lambda row: f"k{row * row % 211}", pa.string()),
            "row": pa.array(np.arange(rows)),
            "items": column(lambda row: [None, "a", "bc"][: row % 4], pa.list_(pa.string()), 5),
            "flag": column(lambda row: row % 3 == 0, pa.bool_(), 11),
            "meta": column(
                lambda row: {"n": row, "tags": [row]},
                pa.struct({"n": pa.int32(), "tags": pa.list_(pa.int64())}),
            ),
            "price": column(lambda row: Decimal(row) / 100, pa.decimal128(12, 2)),
            "time": column(lambda row: row * 10**9, pa.timestamp("us", "Europe/Oslo")),
        }
    )


def rows_of(table):
    return sorted(table.to_pylist(), key=lambda row: row["row"])


def test_a_frame_is_shuffled_on_the_gpu_and_comes_back_the_same(cudf, gpu):
    frame = cudf.DataFrame.from_arrow(mixed())
    for own in frame, frame.iloc[77:4000], frame.iloc[:0], frame.iloc[:3]:
        own = own.reset_index(drop=True)
        parts = gpushuffle.shuffle(own, "key", partitions=3, context=gpu)
        assert {part.device for part in parts} == {"cuda:0"}
        expected = partitions_of(mixed().take(pa.array(own["row"].to_numpy())), "key", 3)
        for part, wanted in zip(parts, expected, strict=True):
            assert pa.table(part).to_pylist() == wanted.to_pylist()
            assert list(part.to_cudf().dtypes) == list(frame.dtypes)
            assert part.to_cudf().to_arrow().to_pylist() == wanted.to_pylist()


def test_an_index_and_categories_move_with_their_rows(cudf, gpu):
    from cudf.testing import assert_eq

    sizes = cudf.CategoricalDtype(["small", "medium", "large"], ordered=True)
    frame = cudf.DataFrame(
        {"size": cudf.Series(["large", None, "small", "medium"], dtype=sizes), "n": [1, 2, 3, 4]}
    )
    for own in frame, frame.set_index(cudf.Index([9, 8, 7, 6], name="id")):
        found, expected = (
            gpushuffle.sort(own, "size", context=gpu).to_cudf(),
            own.iloc[[2, 3, 0, 1]],
        )
        assert_eq(found, expected.reset_index(drop=True) if own is frame else expected)
    with gpushuffle.Shuffler(
        frame.to_arrow().schema, "size", partitions=1, context=gpu
    ) as shuffler:
        shuffler.insert([frame.head(0), frame.iloc[:1], frame.iloc[1:]])
        shuffler.finish_inserting()
        assert_eq(shuffler.extract(0).to_cudf(), frame)
    none = gpushuffle.sort(frame.head(0), "size", context=gpu).to_cudf()
    assert len(none) == 0 and none["size"].dtype == sizes


def test_strings_take_the_offsets_of_a_shufflers_schema(cudf, gpu):
    table = mixed().select(["key", "row"])
    frame = gpushuffle.sort(cudf.DataFrame.from_arrow(table), "row", context=gpu).to_cudf()
    with gpushuffle.Shuffler(table.schema, 0, partitions=1, context=gpu) as shuffler:
        shuffler.insert([frame, frame.to_pylibcudf()[0]])
        shuffler.finish_inserting()
        assert pa.table(shuffler.extract(0)) == pa.concat_tables([table, table])


def test_a_sliced_table_of_pylibcudf_gives_its_own_rows(cudf, gpu):
    import pylibcudf as plc

    table = mixed()
    whole = cudf.DataFrame.from_arrow(table).to_pylibcudf()[0]
    with gpushuffle.Shuffler(table.schema, 0, partitions=1, context=gpu) as shuffler:
        shuffler.insert(plc.copying.split(whole, [1, 77, 77, 4096]))
        shuffler.finish_inserting()
        assert pa.table(shuffler.extract(0)) == table


def test_frames_of_one_shape_fit_together_however_they_were_made(cudf, gpu):
    import pandas as pd
    from cudf.testing import assert_eq

    rows = np.arange(600)
    frame = cudf.from_pandas(
        pd.DataFrame({"row": rows, "text": rows.astype(str), "kind": pd.Categorical(rows % 300)})
    )
    late = frame[frame["row"] >= 200]
    assert_eq(gpushuffle.sort(late, "row", context=gpu).to_cudf(), late)
    parts = [frame.iloc[:200], late.reset_index(drop=True)]
    assert_eq(gpushuffle.sort(parts, "row", context=gpu).to_cudf(), frame)
    with gpushuffle.Shuffler(frame, "row", partitions=1, context=gpu) as shuffler:
        shuffler.insert(parts)
        shuffler.finish_inserting()
        assert_eq(shuffler.extract(0).to_cudf(), frame)


def test_nested_columns_keep_their_labels_and_nulls(cudf, gpu):
    fields = {
        "n": pa.int64(),
        "time": pa.timestamp("us", "Europe/Oslo"),
        "price": pa.decimal128(9, 2),
    }
    structs = pa.array([None, {"n": 1, "time": 5, "price": Decimal("0.25")}], pa.struct(fields))
    table = pa.table({"s": structs})
    [on_host] = gpushuffle.shuffle(table, round_robin=True, partitions=1, context=gpu)
    found = on_host.to_device(gpu).to_cudf()["s"]
    assert found.struct.field("n").to_arrow().to_pylist() == [None, 1]
    assert found.dtype == cudf.DataFrame.from_arrow(table)["s"].dtype


def test_cudf_computes_on_pieces_that_start_at_any_row(cudf, gpu):
    rows = np.arange(5000)
    table = pa.table({"row": rows, "flag": pa.array(rows % 3 == 0, mask=rows % 7 == 0)})
    pieces = gpushuffle.distinct(cudf.DataFrame.from_arrow(table), "row", context=gpu)
    counted = sum(int(piece.to_cudf()["flag"].fillna(False).sum()) for _, piece in pieces)
    assert counted == ((rows % 3 == 0) & (rows % 7 != 0)).sum()


def test_a_table_without_names_takes_those_of_the_schema(cudf, gpu):
    table = mixed()
    with gpushuffle.Shuffler(table.schema, 0, partitions=3, context=gpu) as shuffler:
        # The first has no nulls, and cuDF then says that it can have none.
        for rows in table.slice(0, 3), table.slice(3):
            shuffler.insert(cudf.DataFrame.from_arrow(rows).to_pylibcudf()[0])
        with pytest.raises(
            gpushuffle.InvalidArgumentError, match="has 1 columns, and the schema has 7"
        ):
            shuffler.insert(cudf.DataFrame({"n": [1]}).to_pylibcudf()[0])
        shuffler.finish_inserting()
        for (_, part), wanted in zip(sorted(shuffler), partitions_of(table, "key", 3), strict=True):
            assert pa.table(part) == wanted
            assert (
                part.to_pylibcudf().to_arrow().column(2).to_pylist() == wanted["items"].to_pylist()
            )


@pytest.mark.parametrize("has_names", [True, False])
def test_every_operator_takes_and_gives_cudfs_tables(cudf, gpu, has_names):
    table = mixed().select(["key", "row", "items"])
    table = table if has_names else table.rename_columns(["0", "1", "2"])
    frame, row = cudf.DataFrame.from_arrow(table), table.column_names[1]
    given = frame if has_names else frame.to_pylibcudf()[0]
    for operate in (
        lambda data: gpushuffle.join(data, data, 1, right_on=1, context=gpu),
        lambda data: gpushuffle.group_by(data, 0, [f"{row}=min:{row}", "count"], context=gpu),
        lambda data: gpushuffle.distinct(data, [2, 0], context=gpu),
        lambda data: gpushuffle.sort(data, [0, 2], descending=0, context=gpu),
        lambda data: gpushuffle.random_shuffle(data, seed=1, context=gpu),
    ):
        expected = pa.table(operate(table)).sort_by(row)
        assert operate(given).to_cudf().to_arrow().sort_by(row).to_pylist() == expected.to_pylist()
        assert operate(given).to_pylibcudf().shape() == expected.shape
    assert (
        gpushuffle.sort(table, row, context=gpu).to_cudf().to_arrow().to_pylist()
        == table.to_pylist()
    )


def test_a_frame_serves_as_a_shufflers_schema(cudf, gpu):
    table = mixed()
    frame = cudf.DataFrame.from_arrow(table)
    with gpushuffle.Shuffler(frame, "key", partitions=1, context=gpu) as shuffler:
        shuffler.insert([frame.head(0), frame.iloc[:77], frame.iloc[77:]])
        shuffler.finish_inserting()
        [(_, found)] = shuffler
    assert found.to_cudf().to_arrow().to_pylist() == table.to_pylist()


def trace_copies(tmp_path):
    import cudf
    import torch

    gpu = gpushuffle.Context("cuda", device_limit="1GiB")
    frame = cudf.concat([cudf.DataFrame.from_arrow(mixed())] * 300, ignore_index=True)

    def copied_bytes(work):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            work()
            torch.cuda.synchronize()
        trace.export_chrome_trace(str(tmp_path / "trace.json"))
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return sum(
            own["args"]["bytes"]
            for own in events
            if own["name"].startswith(("Memcpy DtoH", "Memcpy HtoD"))
        )

    def round_trips():
        parts = gpushuffle.shuffle(frame, "key", partitions=4, context=gpu)
        assert sum(len(part.to_cudf()) for part in parts) == len(frame)
        pieces = gpushuffle.sort(frame.iloc[:200_000], "row", partitions=16, context=gpu)
        assert sum(len(piece.to_cudf()) for _, piece in pieces) == 200_000
        assert (
            gpushuffle.distinct(frame.to_pylibcudf()[0], 1, context=gpu).to_pylibcudf().num_rows()
            == 5000
        )

    size, on_device = frame.memory_usage().sum(), copied_bytes(round_trips)
    through_host = copied_bytes(
        lambda: gpushuffle.shuffle(frame, "key", partitions=1, context=gpu)[0].to_host()
    )
    return size, on_device, through_host


def test_no_column_data_crosses_the_bus(cudf, tmp_path):
    # PyTorch's profiler can abort the exit handlers of a process that has CuPy too. This one runs none.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        size, on_device, through_host = process.submit(trace_copies, tmp_path).result()
    print(f"of {size} bytes, {on_device} crossed, and {through_host} with to_host")
    assert on_device < size / 200 and through_host > size / 2


def test_the_manuals_example_runs(cudf, beside_examples):
    run_python(f"import gpushuffle\n{manual_examples('cudf')}")


def test_cudf_allocates_from_our_pool(cudf):
    run_python("""
        import cudf, cupy, gpushuffle, pytest, rmm
        from rmm.pylibrmm.stream import Stream
        MIB = 1 << 20
        context = gpushuffle.Context("cuda", device_limit=1024 * MIB)
        gpushuffle.share_pool_with_rmm(context)
        frame = cudf.DataFrame({"key": cupy.arange(8 * MIB)})
        assert context.usage().current_bytes >= 64 * MIB
        with pytest.raises(MemoryError):
            rmm.DeviceBuffer(size=2048 * MIB)
        stream = Stream()
        assert rmm.DeviceBuffer.to_device(b"abc", stream).tobytes(stream) == b"abc"

        # A shuffle's rows make way for cuDF, and come back whole.
        shuffler = gpushuffle.Shuffler(frame.head(0).to_arrow().schema, "key", partitions=8, context=context)
        shuffler.insert([frame] * 8)
        shuffler.finish_inserting()
        rmm.DeviceBuffer(size=700 * MIB)
        assert context.usage("host").spilled_bytes > 200 * MIB
        assert sum(int(part.to_cudf()["key"].sum()) for _, part in shuffler) == 8 * sum(range(8 * MIB))
        del frame, shuffler
        assert context.usage().current_bytes < MIB and context.usage().peak_held_bytes <= 1024 * MIB
    """)


def test_we_allocate_from_rmms_pool(cudf):
    run_python("""
        import gc, time, cudf, cupy, gpushuffle, rmm
        MIB = 1 << 20
        pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 512 * MIB, 512 * MIB)
        counted = rmm.mr.StatisticsResourceAdaptor(pool)
        rmm.mr.set_current_device_resource(counted)
        context = gpushuffle.Context("cuda", memory_resource=counted)
        frame = cudf.DataFrame({"key": cupy.arange(4 * MIB)})
        before = counted.allocation_counts.current_bytes

        # Twice the pool, so RMM's refusals must make the shuffle spill.
        with gpushuffle.Shuffler(frame.head(0).to_arrow().schema, "key", partitions=32, context=context) as shuffler:
            shuffler.insert([frame] * 32)
            shuffler.finish_inserting()
            assert counted.allocation_counts.current_bytes > before + 256 * MIB
            assert context.usage("host").spilled_bytes > 400 * MIB
            total = sum(int(cupy.from_dlpack(part["key"]).sum().get()) for _, part in shuffler)
        assert total == 32 * sum(range(4 * MIB))
        assert len(gpushuffle.distinct(frame, "key", context=context).to_cudf()) == len(frame)
        del shuffler
        gc.collect()
        deadline = time.monotonic() + 10
        while (held := counted.allocation_counts.current_bytes - before) > MIB:
            assert time.monotonic() < deadline, f"{held} bytes were not given back"
            time.sleep(0.01)
    """)
