"""CuPy and PyTorch. Setting an allocator cannot be undone, so those tests run in a subprocess."""

import numpy as np
import pyarrow as pa
import pytest
from support import partitions_of, run_python

import gpushuffle


def test_cupy_round_trips_without_a_host_copy(gpu):
    import cupy

    keys = cupy.random.default_rng(0).integers(0, 1 << 20, 1 << 22)
    columns = {"key": keys, "value": keys.astype("f4")}
    assert cupy.from_dlpack(gpushuffle.Table.from_dlpack(columns, context=gpu)["key"]).data.ptr == (
        keys.data.ptr
    )
    with gpushuffle.profile(gpu, tier="host") as host, gpushuffle.profile(gpu) as device:
        parts = gpushuffle.shuffle(columns, "key", partitions=8, context=gpu)
        with gpushuffle.profile(gpu) as exporting:
            arrays = [{name: cupy.from_dlpack(part[name]) for name in columns} for part in parts]
    assert {part.device for part in parts} == {"cuda:0"}
    assert host.total.total_bytes < 1 << 16 and exporting.total.total_bytes == 0
    assert device.total.current_bytes >= 12 << 22
    print(f"host {host.total}, device {device.total}")

    del parts
    on_host = pa.table({name: array.get() for name, array in columns.items()})
    for ours, expected in zip(arrays, partitions_of(on_host, "key", 8), strict=True):
        assert all(np.array_equal(ours[name].get(), expected[name]) for name in columns)
    del arrays, ours
    assert gpu.usage().current_bytes == 0


def test_cupy_shares_the_pool_on_a_threads_own_default_stream(gpu):
    run_python("""
        import cupy, gpushuffle
        gpushuffle.share_pool_with_cupy()
        with cupy.cuda.Stream.ptds:
            numbers = cupy.arange(1000)
            assert gpushuffle.default_context().usage().current_bytes >= numbers.nbytes
            assert int(numbers.sum()) == 499_500
    """)


def test_streams_are_ordered_both_ways(gpu):
    import cupy

    slowly_fill = cupy.ElementwiseKernel(
        "int64 value", "int64 out", "for (int n = 0; n < 50; n++) __nanosleep(100000); out = value"
    )
    with cupy.cuda.Stream(non_blocking=True):
        for value in 1, 2, 3:
            keys = cupy.zeros(1 << 20, "i8")
            slowly_fill(value, keys)
            [part] = gpushuffle.shuffle({"key": keys}, "key", partitions=1, context=gpu)
            assert int(cupy.from_dlpack(part["key"]).sum()) == value << 20


def test_torch_tensors_round_trip_and_join_on_the_gpu(gpu):
    import torch

    keys = torch.arange(1 << 16, device="cuda")
    shared = gpushuffle.Table.from_dlpack({"key": keys}, context=gpu)
    assert torch.from_dlpack(shared["key"]).data_ptr() == keys.data_ptr()
    results = gpushuffle.join(shared, {"key": keys * 2, "half": keys}, "key", context=gpu)
    halves = torch.cat([torch.from_dlpack(piece["half"]) for _, piece in results])
    assert halves.is_cuda and torch.equal(halves.sort().values, keys[: 1 << 15])


def test_cupy_and_torch_allocate_from_the_pool(gpu):
    printed = run_python("""
        import cupy, gpushuffle, pytest, torch
        MIB = 1 << 20
        context = gpushuffle.Context("cuda", device_limit=1024 * MIB)
        gpushuffle.share_pool_with_cupy(context)
        gpushuffle.share_pool_with_torch(context)
        used = lambda: context.usage().current_bytes

        array = cupy.ones(100 * MIB, "u1")
        print(used() // MIB)
        tensor = torch.ones(200 * MIB, dtype=torch.uint8, device="cuda")
        print(used() // MIB)
        assert cupy.get_default_memory_pool().total_bytes() == 0
        assert int(array.max()) == 1 and bool(tensor.all())
        with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
            assert int(cupy.arange(100).sum()) == int(torch.arange(100, device="cuda").sum())
        assert torch.empty(0, device="cuda").numel() == cupy.empty(0).size == 0
        del array, tensor
        print(used())

        with pytest.raises(gpushuffle.OutOfMemoryError):
            cupy.empty(2048 * MIB, "u1")
        with pytest.raises(RuntimeError, match="out of device memory"):
            torch.empty(2048 * MIB, dtype=torch.uint8, device="cuda")

        # A shuffle's rows make way for a tensor, and come back whole.
        keys = gpushuffle.Table.from_dlpack({"key": cupy.arange(8 * MIB)}, context=context)
        shuffler = gpushuffle.Shuffler(keys.schema, "key", partitions=8, context=context)
        shuffler.insert([keys] * 8)
        shuffler.finish_inserting()
        del keys
        assert context.usage("host").spilled_bytes == 0
        tensor = torch.ones(800 * MIB, dtype=torch.uint8, device="cuda")
        assert context.usage("host").spilled_bytes > 200 * MIB
        del tensor
        total = sum(int(cupy.from_dlpack(part["key"]).sum()) for _, part in shuffler)
        assert total == 8 * sum(range(8 * MIB))
        assert context.usage().peak_held_bytes <= 1024 * MIB
    """)
    assert printed.split() == ["100", "300", "0"]


@pytest.mark.parametrize("names_stream", [False, True])
def test_cudf_may_release_a_table_that_its_stream_has_yet_to_read(gpu, names_stream):
    plc = pytest.importorskip("pylibcudf")
    import cupy

    wait = cupy.ElementwiseKernel("", "int8 out", "for (int n = 0; n < 100; n++) __nanosleep(1e6)")
    rows, copies = pa.table({"key": np.arange(1 << 22)}), []
    with gpushuffle.Shuffler(rows.schema, "key", partitions=4, context=gpu) as shuffler:
        shuffler.insert(rows)
        shuffler.finish_inserting()
        for partition in range(4):
            part = shuffler.extract(partition)
            shared = plc.Table.from_arrow(part.with_consumer_stream(0) if names_stream else part)
            # cuDF works on the default stream, so its copy queues behind this.
            wait(cupy.empty(1, "i1"))
            copies.append(plc.concatenate.concatenate([shared]))
            del part, shared
    for copy, expected in zip(copies, partitions_of(rows, "key", 4), strict=True):
        assert copy.to_arrow().column(0) == expected["key"]
