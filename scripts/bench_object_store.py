"""Times a shuffle from a bucket to a bucket, through a proxy that adds delay or faults.

It needs SeaweedFS's `weed` on the path, and a network that has only loopback:

    unshare --net sh -c 'ip link set lo up && python scripts/bench_object_store.py lineitem/'
"""

import argparse
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python/tests"))
s3_server = importlib.import_module("s3_server")

# The delay of each request in seconds, and the share of requests that fail.
CASES = {"plain": (0.0, 0.0), "30 ms": (0.03, 0.0), "faults": (0.0, 0.05)}


def timed(words: list[str], case: str) -> float:
    (delay, share), draws = CASES[case], random.Random(1)
    with s3_server.Proxy() as proxy:
        proxy.delay = delay
        proxy.rule = lambda *_: draws.choice(s3_server.FAULTS) if draws.random() < share else None
        start = time.monotonic()
        subprocess.run(words, env=os.environ | proxy.settings, check=True)
        return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="Parquet files")
    parser.add_argument("--on", default="l_orderkey")
    parser.add_argument("--ranks", default="3")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--command", default="target/release/gpushuffle")
    options = parser.parse_args()
    shuffle = [options.command, "shuffle", f"--on={options.on}", f"--ranks={options.ranks}"]
    shuffle += ["--partitions=64", "--quiet", "--overwrite"]
    with tempfile.TemporaryDirectory() as scratch, s3_server.seaweedfs(Path(scratch)):
        bucket, on_disk = s3_server.Prefix("bench"), Path(scratch, "out")
        for file in options.directory.glob("*.parquet"):
            bucket.put(f"in/{file.name}", file.read_bytes())
        disk = timed([*shuffle, str(options.directory), f"--out={on_disk}"], "plain")
        print(f"disk to disk: {disk:.2f} s")
        expected = json.loads((on_disk / "_manifest.json").read_text())["files"]
        times: dict[str, list[float]] = {case: [] for case in CASES}
        for case in [*CASES] * options.runs:
            times[case].append(
                timed([*shuffle, f"{bucket.url}/in", f"--out={bucket.url}/out"], case)
            )
            for file in expected:
                if bucket.get(f"out/{file['name']}") != (on_disk / file["name"]).read_bytes():
                    sys.exit(f"{case}: {file['name']} differs from the one written to a disk")
        for case, all_times in times.items():
            print(
                f"{case}: {statistics.median(all_times):.2f} s, of",
                *(f"{t:.2f}" for t in all_times),
            )


if __name__ == "__main__":
    main()
