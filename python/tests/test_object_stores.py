"""Jobs from a bucket to a bucket, against SeaweedFS."""

import gzip
import io
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from s3_server import FAULTS, SECRET, Prefix, Proxy, has_only_loopback, seaweedfs
from support import FLIGHTS, skip_or_fail

import gpushuffle as gs


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not has_only_loopback() or not shutil.which("weed"):
        skip_or_fail(
            "GPUSHUFFLE_REQUIRE_TOOLS", "it needs SeaweedFS, and a network with just loopback"
        )
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")):
        yield


@pytest.fixture
def proxy(server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUST_BACKTRACE", raising=False)
    with Proxy() as proxy:
        for name, value in proxy.settings.items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def s3(proxy):
    return Prefix(uuid.uuid4().hex)


def start(*words, **variables):
    words, pipe = [sys.executable, "-m", "gpushuffle", *map(str, words)], subprocess.PIPE
    return subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True, env=os.environ | variables)


def succeeds(*words):
    job = start(*words)
    printed, errors = job.communicate(timeout=200)
    assert job.returncode == 0, errors
    return printed


def failure_of(job):
    printed, errors = job.communicate(timeout=200)
    assert (job.returncode, printed, errors.count("\n")) == (1, "", 1), errors
    return errors


def read(*inputs, **options):
    return pa.table(gs.read_parquet(inputs, **options))


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def noise(rows, columns="abcd"):
    numbers = np.random.default_rng(1)
    return pa.table({name: numbers.integers(0, 1 << 62, rows) for name in columns})


def test_ranks_go_from_bucket_to_bucket_through_faults(s3, proxy):
    rows = noise(1_200_000)
    for index in range(3):
        s3.put(
            f"in/{index}.parquet",
            parquet(rows.slice(index * 400_000, 400_000), row_group_size=50_000),
        )
    faults = random.Random(1)
    proxy.rule = lambda *_: faults.choice(FAULTS) if faults.random() < 0.2 else None
    succeeds(
        "shuffle",
        f"{s3.url}/in",
        "--round-robin",
        "--partitions=3",
        "--ranks=3",
        "--out",
        f"{s3.url}/out",
    )
    assert succeeds("verify", f"{s3.url}/out").startswith("ok: 1,200,000 rows in 3 files")
    assert any("partNumber=2" in path for _, path, _ in proxy.log)
    for index in range(3):
        found = pq.read_table(pa.BufferReader(s3.get(f"out/part.{index}.parquet")))
        assert found == rows.take(np.arange(index, len(rows), 3))


def test_each_device_writes_to_a_bucket_what_it_writes_to_a_disk(s3, proxy, context):
    s3.put("in", FLIGHTS.read_bytes())
    faults = random.Random(2)
    proxy.rule = lambda *_: faults.choice(FAULTS) if faults.random() < 0.1 else None
    flags = "--on=dest", "--partitions=3", "--partition-by=origin", "--device", context.device
    succeeds("shuffle", FLIGHTS, *flags, "--out=out")
    succeeds("shuffle", f"{s3.url}/in", *flags, "--out", f"{s3.url}/out")
    files = sorted(Path("out").rglob("*.parquet"))
    assert len(files) == 9 == len(s3.keys("out")) - 1
    for file in files:
        assert s3.get(str(file)) == file.read_bytes(), file


def test_launched_ranks_need_no_shared_disk(s3):
    s3.put("in", FLIGHTS.read_bytes())
    words = ["shuffle", f"{s3.url}/in", "--on=dest", "--partitions=2", "--out", f"{s3.url}/out"]
    job = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    ranks = [start(*words, RANK=rank, LOCAL_RANK=rank, **job) for rank in "10"]
    printed = [rank.communicate(timeout=200) for rank in ranks]
    assert "2 ranks" in printed[1][0] and not ranks[0].returncode, printed
    assert s3.keys("out") == ["_manifest.json", "part.0.parquet", "part.1.parquet"]
    assert not os.listdir()


@pytest.mark.parametrize("fault", FAULTS)
def test_the_first_try_of_every_request_may_fail(s3, proxy, fault, flights):
    gs.shuffle_files(FLIGHTS, f"{s3.url}/out", "dest", partitions=3)
    tries = {}

    def rule(*request):
        return None if next(tries.setdefault(request, itertools.count())) % 2 else fault

    proxy.rule = rule
    gs.shuffle_files(FLIGHTS, f"{s3.url}/out", round_robin=True, partitions=1, overwrite=True)
    assert read(f"{s3.url}/out").to_pydict() == flights.to_pydict()
    assert s3.keys("out") == ["_manifest.json", "part.0.parquet"]


def test_prefixes_patterns_and_hive_folders_work_as_on_a_disk(s3, proxy):
    names = [f"in/k=a b+é/{n:04}.jsonl" for n in range(1010)]
    names += ["in/k=50%25/a&b?.jsonl", "in/k=z/0.jsonl", "in.old/k=z/0.jsonl", "in/_tmp/0.jsonl"]
    files = {name: json.dumps({"n": n}).encode() for n, name in enumerate(names)}
    files["in/_SUCCESS"] = b""
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(s3.put, files, files.values()))
    s3.put("in/k=empty/", b"")
    for name, body in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(body)
    for name in "in/", "in/k=z", "in/*/00[0-4]?.jsonl", "**/0.jsonl", names[1010]:
        assert read(f"{s3.url}/{name}") == read(name), name
    assert len(read(Path(s3.url) / "in/k=z", "in/k=z")) == 2
    proxy.rule = lambda _, path: "cut midway" if "continuation-token" in path else None
    assert read(f"{s3.url}/in") == read("in")


def test_a_directory_at_the_root_of_a_bucket_named_data_is_read(s3):
    Prefix(f"k={s3.name}").put("a.jsonl", b'{"n": 1}')
    assert read(f"s3://data/k={s3.name}").to_pydict() == {"n": [1], "k": [s3.name]}


@pytest.mark.parametrize("format", ["parquet", "arrow", "jsonl"])
def test_every_format_and_layout_is_written_and_verified(s3, format):
    rows = pa.table({"n": [0, 1, 2], "k": ["a b+é", "x/y%", None]})
    gs.shuffle_files(rows, f"{s3.url}/a", "n", partitions=5, format=format)
    gs.distinct_files(f"{s3.url}/a", f"{s3.url}/b", "n", format=format, partition_by="k")
    assert gs.join_files(f"{s3.url}/a", f"{s3.url}/b", "c", ["n", "k"], partitions=1).rows == 2
    names = [file.name for file in gs.verify(f"{s3.url}/b").files]
    assert s3.keys("b") == sorted(["_manifest.json", *names])
    assert read(f"{s3.url}/b").sort_by("n") == rows
    s3.put(f"b/{names[0]}", b"changed")
    with pytest.raises(gs.Error, match="has changed"):
        gs.verify(f"{s3.url}/b")


def test_large_objects_of_each_format_are_read_within_a_small_limit(s3):
    rows, context = noise(1_000_000), gs.Context("cpu", host_limit="64MiB")
    pa.feather.write_feather(rows, file := io.BytesIO())
    lines = "".join(f'{{"a":{n}}}\n' for n in rows["a"].to_pylist()).encode()
    bodies = [parquet(rows), file.getvalue(), lines, gzip.compress(lines, 1)]
    for index, body in enumerate(bodies):
        s3.put(f"{index}", body)
        out = f"{s3.url}/out{index}"
        gs.shuffle_files(f"{s3.url}/{index}", out, round_robin=True, context=context)
        assert read(out)["a"] == rows["a"]


def test_a_limit_that_is_too_small_for_transfers_is_named(s3):
    with pytest.raises(gs.Error, match="32MiB"):
        read(s3.url, context=gs.Context("cpu", host_limit="16MiB"))


def test_only_the_columns_needed_are_fetched_and_in_few_requests(s3, proxy):
    body = parquet(noise(400_000, "abcdefgh"), row_group_size=100_000, data_page_size=4096)
    s3.put("in.parquet", body)
    assert len(read(f"{s3.url}/in.parquet", columns=["c"])) == 400_000
    assert sum(size for *_, size in proxy.log) < len(body) / 7
    assert len(proxy.log) < 15


def test_an_object_that_changes_is_an_error(s3):
    rows = noise(100_000)
    s3.put("in", parquet(rows))
    tables = gs.read_parquet(f"{s3.url}/in")
    s3.put("in", parquet(rows[::-1]))
    with pytest.raises(gs.Error, match="has changed since the job began"):
        list(tables)


def test_outputs_keep_the_rules_of_a_disk(s3):
    s3.put("out/part.1.parquet", b"mine")
    s3.put("table/_delta_log/0.json", b"{}")
    s3.put("table/day=1/a.jsonl", b'{"dest": 1}')
    out = f"{s3.url}/out"
    for source, options, cause in [
        (FLIGHTS, {"partitions": 1}, "not empty"),
        (FLIGHTS, {"partitions": 2, "overwrite": True}, "part.1.parquet"),
        (f"{s3.url}/table/day=1", {}, "Delta Lake"),
        (f"{s3.url}/missing", {}, "no such object"),
    ]:
        with pytest.raises(gs.Error, match=cause):
            gs.shuffle_files(source, out, "dest", **options)
    gs.shuffle_files(FLIGHTS, out, "dest", overwrite=True)
    with pytest.raises(gs.Error, match="holds"):
        gs.shuffle_files(out, out, "dest", overwrite=True)
    assert s3.get("out/part.1.parquet") == b"mine"


def test_of_two_jobs_only_the_first_to_commit_does(s3):
    def tables():
        yield pa.table({"n": [1]})
        gs.shuffle_files(pa.table({"n": [2]}), f"{s3.url}/out", "n", partitions=1)

    with pytest.raises(gs.Error, match="is writing to"):
        gs.shuffle_files(tables(), f"{s3.url}/out", "n", partitions=1)
    assert read(f"{s3.url}/out").to_pydict() == {"n": [2]} and not s3.uploads("out")


@pytest.mark.parametrize(
    ("ranks", "is_interrupted"), [(1, False), (3, False), (1, True), (3, True)]
)
def test_a_failed_overwrite_aborts_its_uploads(s3, proxy, ranks, is_interrupted):
    earlier = gs.shuffle_files(FLIGHTS, f"{s3.url}/out", "dest", partitions=2)
    seen = []

    def rule(method, path):
        if method == "PUT" and "part.5" in path:
            if not seen:
                seen.extend(s3.uploads("out"))
                job.send_signal(signal.SIGINT if is_interrupted else signal.SIGCONT)
            return "503"
        return None

    proxy.rule = rule
    job = start(
        "shuffle",
        FLIGHTS,
        "--on=day",
        "--partitions=6",
        f"--ranks={ranks}",
        "--overwrite",
        "--out",
        f"{s3.url}/out",
    )
    errors = job.communicate(timeout=200)[1]
    assert job.returncode and (is_interrupted or "503" in errors), errors
    assert seen and not s3.uploads("out")
    assert gs.verify(f"{s3.url}/out") == earlier


def test_a_kill_at_any_request_leaves_a_whole_result_or_a_marked_one(s3, proxy):
    old, new = (pa.table({"n": range(first, first + 6)}) for first in (0, 10))
    pq.write_table(new, "new.parquet")
    outcomes = set()
    for last in itertools.count():
        out, count = f"{s3.url}/{last}", itertools.count()
        proxy.rule = lambda *_: None
        gs.shuffle_files(old, out, round_robin=True, partitions=3)
        words = ["shuffle", "new.parquet", "--round-robin", "--partitions=2", "--out", out]
        job = start(*words, "--overwrite")

        def rule(method, _, count=count, last=last, job=job):
            if method not in ("GET", "HEAD") and next(count) >= last:
                job.kill()
                return "cut before"
            return None

        proxy.rule = rule
        job.communicate(timeout=200)
        proxy.rule = lambda *_: None
        if "_INCOMPLETE.json" in s3.keys(last):
            outcomes.add("marked")
            for reader in (gs.verify, read, lambda out: read(f"{out}/*.parquet")):
                with pytest.raises(gs.Error, match="run that job again"):
                    reader(out)
            succeeds(*words)
            assert s3.keys(last) == ["_manifest.json", "part.0.parquet", "part.1.parquet"]
        gs.verify(out)
        outcomes.add(["old", "new"][[old, new].index(read(out).sort_by("n"))])
        if job.returncode == 0:
            break
    assert outcomes == {"old", "marked", "new"}


def test_a_store_that_cannot_be_used_is_one_line_without_secrets(s3):
    s3.put("in", FLIGHTS.read_bytes())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        here = f"{s3.url}/in"
        cases = [
            (
                here,
                {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"},
                "does not answer",
            ),
            (here, {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "does not answer"),
            ("s3://no-bucket/in", {}, "the bucket does not exist"),
            (here, {"AWS_SECRET_ACCESS_KEY": "hunter22"}, "refuses these credentials"),
            (here, {"AWS_ALLOW_HTTP": "false"}, "AWS_ALLOW_HTTP"),
            (here, {"AWS_ENDPOINT_URL": "not a URL"}, "endpoint"),
            ("s3://me:hunter22@data/in", {}, "cannot have credentials"),
            ("az://data/in?sig=hunter22", {}, "cannot have credentials"),
            ("https://127.0.0.1/in?X-Amz-Signature=hunter22", {}, "scheme https"),
            (
                "az://data/in",
                {"AZURE_STORAGE_ACCOUNT_NAME": "a", "AZURE_STORAGE_ACCOUNT_KEY": "hunter22!"},
                "az://data/in",
            ),
            ("gs://data/in", {"GOOGLE_SERVICE_ACCOUNT_KEY": "hunter22"}, "gs://data/in"),
        ]
        jobs = [
            (start(*words, **variables), cause)
            for url, variables, cause in cases
            for words in (
                ["distinct", url, "--out=out"],
                ["distinct", FLIGHTS, "--out", url],
                ["verify", url],
            )
        ]
        found = [(failure_of(job), cause) for job, cause in jobs]
    assert not [(line, cause) for line, cause in found if cause not in line]
    assert not [line for line, _ in found if "hunter22" in line or SECRET in line]
    assert not os.listdir()


def test_credentials_that_only_read_are_refused_before_any_row_is_read(s3):
    def tables():
        yield pa.table({"n": [1]})
        pytest.fail("the job has read on")

    with pytest.raises(gs.Error, match="refuses these credentials"):
        gs.shuffle_files(
            tables(),
            s3.url,
            "n",
            partitions=1,
            storage_options={"access_key_id": "reader", "secret_access_key": SECRET},
        )


def test_storage_options_come_before_the_environment(s3, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "stale")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    given = {"storage_options": proxy.settings | {"AWS_ALLOW_HTTP": True}}
    manifest = gs.shuffle_files(FLIGHTS, f"{s3.url}/out", "dest", **given)
    assert gs.verify(f"{s3.url}/out", **given) == manifest
    assert len(read(f"{s3.url}/out", **given)) == 27_004
    with pytest.raises(gs.Error, match="'secret' is not valid"):
        read(s3.url, storage_options={"secret": SECRET})


def test_a_bulk_shuffler_reads_and_writes_a_bucket_with_fsspecs_options(proxy, s3, monkeypatch):
    from gpushuffle.ray import BulkShuffler

    flights = pq.read_table(FLIGHTS, columns=["tailnum", "flight"])
    gs.write_parquet(flights, f"{s3.url}/in.parquet", row_group_size=10_000)
    assert pq.read_metadata(io.BytesIO(s3.get("in.parquet"))).num_row_groups == 3
    for name in proxy.settings:
        monkeypatch.delenv(name)
    [endpoint] = [value for name, value in proxy.settings.items() if "ENDPOINT" in name]
    keys = {"key": proxy.settings["AWS_ACCESS_KEY_ID"], "secret": SECRET}
    options = {"storage_options": keys | {"client_kwargs": {"endpoint_url": endpoint}}}
    bulk = BulkShuffler(
        1, 2, ["tailnum"], f"{s3.url}/out", read_kwargs=options, write_kwargs=options
    )
    bulk.setup_worker(bulk.setup_root()[1])
    bulk.read_and_insert([f"{s3.url}/in.parquet"])
    bulk.insert_finished()
    bulk.extract_and_write()
    bulk.cleanup()
    for id, expected in enumerate(gs.shuffle(flights, "tailnum", partitions=2)):
        assert pq.read_table(io.BytesIO(s3.get(f"out/part.{id}.parquet"))) == pa.table(expected)
