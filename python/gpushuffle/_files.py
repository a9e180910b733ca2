"""The shuffle from files to files."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._arguments import Hash, Keys, Path, optional_key_names
from ._communicator import Communicator, site_of
from ._context import Context


@dataclass(frozen=True, kw_only=True)
class PartFile:
    """One partition's file, as the manifest has it."""

    name: str
    rows: int
    bytes: int
    checksum: str


def shuffle_files(
    inputs: Path | Iterable[Path],
    out: Path,
    on: Keys | None = None,
    *,
    partitions: int,
    hash: Hash | None = None,
    seed: int | None = None,
    round_robin: bool = False,
    by_column: str | None = None,
    format: Literal["parquet", "arrow"] = "parquet",
    compression: Literal["snappy", "zstd", "lz4", "none"] | None = None,
    overwrite: bool = False,
    context: Context | None = None,
    communicator: Communicator | None = None,
) -> list[PartFile]:
    """Does what `gpushuffle shuffle` does, and returns each partition's file under `out`.

    `inputs` are Parquet or Arrow IPC files, directories or glob patterns. With a communicator,
    every rank calls this alike, and Ctrl-C leaves the job.
    """
    keys = optional_key_names(on)
    rule = _native.Partitioning(
        partitions, keys, hash=hash, seed=seed, round_robin=round_robin, by_column=by_column
    )
    context, _ = site_of(context, communicator, 0)
    ranks = communicator or Communicator.in_process([context])[0]
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    files = _native.shuffle_files(ranks._native, paths, out, rule, format, compression, overwrite)
    return [
        PartFile(name=name, rows=rows, bytes=size, checksum=checksum)
        for name, rows, size, checksum in files
    ]
