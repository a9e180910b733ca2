#!/usr/bin/env python3
"""Times plain NCCL sends and receives between all ranks, as an upper bound for a shuffle's speed.

Needs CuPy. Run it as: gpushuffle launch -n 2 -- python3 bare_nccl.py
"""

import json
import os
import pickle
import statistics
import time
from pathlib import Path

import cupy
from cupy.cuda import nccl

BYTES_PER_PEER = 512 << 20
RUNS = 5


def connect(rank: int, size: int) -> nccl.NcclCommunicator:
    path = Path(os.environ["GPUSHUFFLE_RENDEZVOUS"])
    if rank == 0:
        temporary = path.with_suffix(".temporary")
        temporary.write_bytes(pickle.dumps(nccl.get_unique_id()))
        temporary.rename(path)
    while not path.exists():
        time.sleep(0.01)
    return nccl.NcclCommunicator(size, pickle.loads(path.read_bytes()), rank)


def main() -> None:
    rank, size = (int(os.environ[f"GPUSHUFFLE_{name}"]) for name in ("RANK", "SIZE"))
    cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
    comm, stream = connect(rank, size), cupy.cuda.Stream(non_blocking=True)
    outgoing, incoming = cupy.empty((2, size, BYTES_PER_PEER), "uint8")
    seconds = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        nccl.groupStart()
        for peer in (peer for peer in range(size) if peer != rank):
            comm.send(outgoing[peer].data.ptr, BYTES_PER_PEER, nccl.NCCL_UINT8, peer, stream.ptr)
            comm.recv(incoming[peer].data.ptr, BYTES_PER_PEER, nccl.NCCL_UINT8, peer, stream.ptr)
        nccl.groupEnd()
        stream.synchronize()
        seconds.append(time.perf_counter() - start)
    gbps = BYTES_PER_PEER * (size - 1) / statistics.median(seconds[1:]) / 1e9
    if rank == 0:
        print(json.dumps({"op": "bare_nccl", "ranks": size, "gbps_per_rank": round(gbps, 3)}))


if __name__ == "__main__":
    main()
