"""Types and checks that many calls' arguments share."""

import operator
import os
from collections.abc import Iterable, KeysView, Mapping
from collections.abc import Set as AbstractSet
from typing import Literal

from .errors import InvalidArgumentError

Keys = str | Iterable[str]
Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
Hash = Literal["cudf", "spark"]


def key_names(keys: Keys) -> list[str]:
    # A set's order, and so the partitions, would change from run to run.
    if isinstance(keys, AbstractSet | Mapping) and not isinstance(keys, KeysView):
        raise InvalidArgumentError(f"give a list, and not a {type(keys).__name__}: order matters")
    names = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    for name in names:
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a column is given by its name, and {name!r} is no string")
    return names


def optional_key_names(keys: Keys | None) -> list[str] | None:
    return None if keys is None else key_names(keys)


def path_list(paths: Paths) -> list[Path]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def natural(name: str, number: int, *, least: int = 0, bits: int = 32) -> int:
    """Checks a number that the native code takes as unsigned."""
    if not least <= operator.index(number) < 1 << bits:
        raise InvalidArgumentError(f"{name} must be {least} to {(1 << bits) - 1}, not {number}")
    return number
