"""Ctrl-C in calls that would block for ever. The thread that sends it needs the GIL."""

import pytest
from support import run_python

PRELUDE = """
import os, signal, sys, threading
import gpushuffle, pyarrow as pa, pytest

signal.signal(signal.SIGINT, signal.default_int_handler)
rows = pa.table({"n": [1]})
own, other = gpushuffle.Communicator.in_process([gpushuffle.Context("cpu")] * 2)

def interrupt(call):
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call()
"""

CASES = {
    "extract": """
shuffler, peer = (
    gpushuffle.Shuffler(rows.schema, "n", partitions=2, communicator=rank) for rank in (own, other)
)
shuffler.finish_inserting()
interrupt(shuffler.extract_any)
with pytest.raises(gpushuffle.CancelledError, match="rank 0"):
    peer.wait()
own.check()
""",
    "results": """
results = gpushuffle.distinct(rows, communicator=own)
interrupt(lambda: pa.table(results))
""",
    "barrier": """
interrupt(own.barrier)
with pytest.raises(gpushuffle.PeerFailedError, match="rank 0"):
    other.barrier()
""",
    "accept": "interrupt(gpushuffle.Communicator.listen(2, join_timeout=1e6).accept)",
    "files": """
import pyarrow.parquet as pq
source, out = sys.argv[1] + "/in.parquet", sys.argv[1] + "/out"
pq.write_table(rows, source)
interrupt(lambda: gpushuffle.shuffle_files(source, out, "n", partitions=2, communicator=own))
assert not os.path.exists(out + "/_manifest.json")
""",
}


@pytest.mark.parametrize("case", CASES)
def test_ctrl_c_ends_a_long_call(case, tmp_path):
    assert run_python(f"{PRELUDE}\n{CASES[case]}\nprint('went on')", tmp_path) == "went on\n"
