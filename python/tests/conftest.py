"""Fixtures that all the tests share."""

import pyarrow.parquet as pq
import pytest
from support import EXAMPLES, FLIGHTS, require_gpu

import gpushuffle


@pytest.fixture
def gpu():
    require_gpu()
    return gpushuffle.Context("cuda", device_limit="1GiB")


@pytest.fixture
def cpu():
    return gpushuffle.Context("cpu")


@pytest.fixture(params=["cpu", "gpu"])
def context(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def flights():
    return pq.read_table(FLIGHTS).replace_schema_metadata(None)


@pytest.fixture
def beside_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
