"""Shuffle, join, group-by and distinct from input files to an output directory."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from . import _native, _wheels
from ._arguments import Hash, Keys, Path, Paths, key_names, optional_key_names, path_list
from ._communicator import Communicator, execution_target
from ._context import Context
from ._operations import (
    PARTITIONS,
    Broadcast,
    JoinKind,
    distinct_partitioning,
    group_partitioning,
    join_rule,
)

Format = Literal["parquet", "arrow"]
Compression = Literal["snappy", "zstd", "lz4", "none"]


@dataclass(frozen=True, kw_only=True)
class PartFile:
    """The manifest's entry for one partition's file."""

    name: str
    rows: int
    bytes: int
    checksum: str


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The contents of `_manifest.json`. Fields that do not apply to its scheme are None."""

    format_version: int
    format: Format
    scheme: str
    files: list[PartFile]
    keys: list[str] | None = None
    seed: int | None = None
    start: int | None = None
    column: str | None = None

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)


def shuffle_files(
    inputs: Paths,
    out: Path,
    on: Keys | None = None,
    *,
    partitions: int,
    hash: Hash | None = None,
    seed: int | None = None,
    round_robin: bool = False,
    by_column: str | None = None,
    format: Format = "parquet",
    compression: Compression | None = None,
    overwrite: bool = False,
    hive_types: Mapping[str, str] | None = None,
    context: Context | None = None,
    communicator: Communicator | None = None,
) -> Manifest:
    """Does what `gpushuffle shuffle` does: writes each partition's file under `out`.

    `inputs` are Parquet or Arrow IPC files, directories or glob patterns. With a communicator,
    every rank calls this with the same arguments, and Ctrl-C leaves the job. `hive_types` sets the
    types of the columns that `name=value` directories give, as in `{"zip": "string"}`.
    """
    keys = optional_key_names(on)
    partitioning = _native.Partitioning(
        partitions, keys, hash=hash, seed=seed, round_robin=round_robin, by_column=by_column
    )
    output = _output(out, format, compression, overwrite, hive_types, context, communicator)
    return _manifest(output.shuffle(path_list(inputs), partitioning))


def join_files(
    left: Paths,
    right: Paths,
    out: Path,
    on: Keys,
    *,
    right_on: Keys | None = None,
    how: JoinKind = "inner",
    nulls_match: bool = False,
    suffix: str = "_right",
    broadcast: Broadcast = "auto",
    partitions: int = PARTITIONS,
    hash: Hash | None = None,
    format: Format = "parquet",
    compression: Compression | None = None,
    overwrite: bool = False,
    hive_types: Mapping[str, str] | None = None,
    context: Context | None = None,
    communicator: Communicator | None = None,
) -> Manifest:
    """Does what `gpushuffle join` does. See `join` and `shuffle_files`.

    "auto" broadcasts a small side, and the files are then not partitioned by their keys.
    """
    partitioning = _native.Partitioning(partitions, key_names(on), hash=hash)
    options = join_rule(how, right_on, nulls_match, suffix, broadcast, hash)
    output = _output(out, format, compression, overwrite, hive_types, context, communicator)
    return _manifest(output.join(path_list(left), path_list(right), partitioning, options))


def group_by_files(
    inputs: Paths,
    out: Path,
    on: Keys | None = None,
    aggregates: Iterable[str] = (),
    *,
    partitions: int = PARTITIONS,
    hash: Hash | None = None,
    format: Format = "parquet",
    compression: Compression | None = None,
    overwrite: bool = False,
    hive_types: Mapping[str, str] | None = None,
    context: Context | None = None,
    communicator: Communicator | None = None,
) -> Manifest:
    """Does what `gpushuffle group-by` does. See `group_by` and `shuffle_files`."""
    partitioning = group_partitioning(on, partitions, hash)
    output = _output(out, format, compression, overwrite, hive_types, context, communicator)
    return _manifest(output.group_by(path_list(inputs), partitioning, key_names(aggregates)))


def distinct_files(
    inputs: Paths,
    out: Path,
    on: Keys | None = None,
    *,
    keep: str = "first",
    duplicates: bool = False,
    partitions: int = PARTITIONS,
    hash: Hash | None = None,
    format: Format = "parquet",
    compression: Compression | None = None,
    overwrite: bool = False,
    hive_types: Mapping[str, str] | None = None,
    context: Context | None = None,
    communicator: Communicator | None = None,
) -> Manifest:
    """Does what `gpushuffle distinct` does. See `distinct` and `shuffle_files`."""
    partitioning = distinct_partitioning(on, partitions, hash)
    output = _output(out, format, compression, overwrite, hive_types, context, communicator)
    return _manifest(output.distinct(path_list(inputs), partitioning, keep, duplicates))


def verify(directory: Path, *, context: Context | None = None) -> Manifest:
    """Does what `gpushuffle verify` does, by default on the CPU. The error names faulty files."""
    native = (context or Context("cpu"))._native
    _wheels.load_nvcomp(native)
    return _manifest(_native.verify(directory, native))


def _output(
    out: Path,
    format: Format,
    compression: Compression | None,
    overwrite: bool,
    hive_types: Mapping[str, str] | None,
    context: Context | None,
    communicator: Communicator | None,
) -> _native.Output:
    context, _ = execution_target(context, communicator, 0)
    _wheels.load_nvcomp(context._native)
    ranks = communicator or Communicator.in_process([context])[0]
    return _native.Output(
        ranks._native, out, format, compression, overwrite, dict(hive_types or {})
    )


def _manifest(text: str) -> Manifest:
    fields = json.loads(text)
    return Manifest(**fields | {"files": [PartFile(**file) for file in fields["files"]]})
