"""Shuffle, sort, join, group-by and distinct from input files to an output directory."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

from . import _native, _wheels
from ._arguments import (
    Hash,
    Key,
    Keys,
    Nulls,
    Path,
    Paths,
    check_keys,
    check_uint,
    key_columns,
    key_names,
    optional_key_columns,
    refuse_with,
    sort_keys,
)
from ._communicator import Communicator, execution_target
from ._context import Context
from ._file_options import (
    Compression,
    FileOptions,
    Format,
    StorageOptions,
    input_arguments,
    output_arguments,
    storage_settings,
    warn_of_skipped,
)
from ._manifest import Manifest, parse_manifest
from ._operations import (
    PARTITIONS,
    Broadcast,
    JoinKind,
    distinct_partitioning,
    group_partitioning,
    join_rule,
)
from ._shuffler import with_copied_arrays
from ._table import Data, Input, is_table
from .errors import InvalidArgumentError


def shuffle_files(
    inputs: Paths | Data,
    out: Path,
    on: Keys | None = None,
    *,
    partitions: int | None = None,
    hash: Hash | None = None,
    seed: int | None = None,
    round_robin: bool = False,
    by_column: Key | None = None,
    random: bool = False,
    sort_by: Keys | None = None,
    descending: Keys | bool = False,
    nulls: Nulls = "last",
    format: Format = "parquet",
    compression: Compression | None = None,
    overwrite: bool = False,
    hive_types: Mapping[str, str] | None = None,
    context: Context | None = None,
    communicator: Communicator | None = None,
    **options: Unpack[FileOptions],
) -> Manifest:
    """Does what `gpushuffle shuffle` does: writes each partition's files under `out`.

    `inputs` are files, directories or glob patterns, or any table or stream that `shuffle` takes.
    With a communicator, every rank calls this with the same arguments or with its own stream, and
    Ctrl-C leaves the job. `hive_types` sets the types of the columns that `name=value` directories
    give, as in `{"zip": "string"}`. Without `partitions`, there is one for each 128 MiB of files.
    `random` and `sort_by` are as in `shuffle`.
    """
    order = sort_keys(sort_by, descending, nulls)
    if random:
        refuse_with(
            "random",
            on=on,
            hash=hash,
            round_robin=round_robin,
            by_column=by_column,
            sort_by=sort_by,
        )
    elif on is None and not round_robin and by_column is None:
        on = options.get("partition_by")
    output = output_arguments(options, format, compression, overwrite)
    job, context = _job(out, options, hive_types, output, context, communicator)
    source = _input(inputs, context)
    if partitions is None:
        if by_column is not None or not isinstance(source, list):
            raise InvalidArgumentError("give partitions: a stream and by_column have no default")
        partitions = job.partitions_for(source)
    if random:
        return _finish(job.random(source, partitions, seed and check_uint("seed", seed, bits=64)))
    keys = optional_key_columns(on)
    partitioning = _native.Partitioning(
        partitions, keys, hash=hash, seed=seed, round_robin=round_robin, by_column=by_column
    )
    return _finish(job.shuffle(source, partitioning, order))


def sort_files(
    inputs: Paths | Data,
    out: Path,
    on: Keys,
    *,
    descending: Keys | bool = False,
    nulls: Nulls = "last",
    partitions: int | None = None,
    format: Format = "parquet",
    compression: Compression | None = None,
    overwrite: bool = False,
    hive_types: Mapping[str, str] | None = None,
    context: Context | None = None,
    communicator: Communicator | None = None,
    **options: Unpack[FileOptions],
) -> Manifest:
    """Does what `gpushuffle sort` does. See `sort` and `shuffle_files`.

    Without `partitions`, there is one for each 128 MiB of files, and a stream gets 64.
    """
    keys = sort_keys(key_columns(on), descending, nulls)
    output = output_arguments(options, format, compression, overwrite)
    job, context = _job(out, options, hive_types, output, context, communicator)
    source = _input(inputs, context)
    if partitions is None:
        partitions = job.partitions_for(source) if isinstance(source, list) else PARTITIONS
    return _finish(job.sort(source, keys, partitions))


def join_files(
    left: Paths | Data,
    right: Paths | Data,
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
    **options: Unpack[FileOptions],
) -> Manifest:
    """Does what `gpushuffle join` does. See `join` and `shuffle_files`.

    "auto" broadcasts a small side, and the files are then not partitioned by their keys.
    """
    partitioning = _native.Partitioning(partitions, key_columns(on), hash=hash)
    rule = join_rule(how, right_on, nulls_match, suffix, broadcast, hash)
    output = output_arguments(options, format, compression, overwrite)
    job, context = _job(out, options, hive_types, output, context, communicator)
    return _finish(job.join(_input(left, context), _input(right, context), partitioning, rule))


def group_by_files(
    inputs: Paths | Data,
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
    **options: Unpack[FileOptions],
) -> Manifest:
    """Does what `gpushuffle group-by` does. See `group_by` and `shuffle_files`."""
    partitioning = group_partitioning(on, partitions, hash)
    output = output_arguments(options, format, compression, overwrite)
    job, context = _job(out, options, hive_types, output, context, communicator)
    return _finish(job.group_by(_input(inputs, context), partitioning, key_names(aggregates)))


def distinct_files(
    inputs: Paths | Data,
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
    **options: Unpack[FileOptions],
) -> Manifest:
    """Does what `gpushuffle distinct` does. See `distinct` and `shuffle_files`."""
    partitioning = distinct_partitioning(on, partitions, hash)
    output = output_arguments(options, format, compression, overwrite)
    job, context = _job(out, options, hive_types, output, context, communicator)
    return _finish(job.distinct(_input(inputs, context), partitioning, keep, duplicates))


def verify(
    directory: Path,
    *,
    storage_options: StorageOptions | None = None,
    context: Context | None = None,
) -> Manifest:
    """Does what `gpushuffle verify` does, by default on the CPU. The error names faulty files."""
    native = (context or Context("cpu"))._native
    _wheels.load_nvcomp(native)
    return parse_manifest(_native.verify(directory, native, storage_settings(storage_options)))


def _job(
    out: Path,
    options: FileOptions,
    hive_types: Mapping[str, str] | None,
    output: dict[str, object],
    context: Context | None,
    communicator: Communicator | None,
) -> tuple[_native.Job, Context]:
    check_keys("the other options", options, FileOptions.__optional_keys__)
    context, _ = execution_target(context, communicator, 0)
    _wheels.load_nvcomp(context._native)
    ranks = communicator or Communicator.in_process([context])[0]
    return _native.Job(ranks._native, out, input_arguments(options, hive_types), output), context


def _input(
    given: Any, context: Context
) -> list[Path] | tuple[_native.Schema, Iterator[_native.Table]]:
    if isinstance(given, str | os.PathLike):
        return [given]
    if isinstance(given, Iterable) and not is_table(given):
        items = iter(given)
        first = list(itertools.islice(items, 1))
        if not any(map(is_table, first)):
            return [*first, *items]
        if not isinstance(given, list | tuple):
            given = itertools.chain(first, items)
    tables = Input(with_copied_arrays(given, context), context)
    return tables.schema, iter(tables)


def _finish(outcome: tuple[str, list[Path]]) -> Manifest:
    warn_of_skipped(outcome[1], stacklevel=3)
    return parse_manifest(outcome[0])
