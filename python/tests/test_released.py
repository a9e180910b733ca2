"""Every name of every release is still there, and takes every call that it took then."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from public_names import Description, public_names

import gpushuffle


def breaks(released: Description, current: Description | None) -> Iterator[str]:
    if current is None:
        yield "is missing"
        return
    if current["kind"] != released["kind"]:
        yield f"has changed from {released['kind']} to {current['kind']}"
        return
    positional = released.get("positional", [])
    if current.get("positional", [])[: len(positional)] != positional:
        yield f"took {positional} by position, and now takes {current['positional']}"
    for key in "bases", "keywords", "variadic", "defaults", "choices":
        if lost := [each for each in released.get(key, []) if each not in current[key]]:
            yield f"has lost {lost} from its {key}"
    if added := set(current.get("required", [])) - set(released.get("required", [])):
        yield f"now requires {sorted(added)}"


@pytest.mark.parametrize("release", ["0.1"])
def test_released_names_and_signatures_are_kept(release: str) -> None:
    lines = (Path(__file__).parent / f"released/{release}.jsonl").read_text().splitlines()
    current = public_names()
    found = [
        f"{released['name']} {fault}"
        for released in map(json.loads, lines)
        for fault in breaks(released, current.get(released["name"]))
    ]
    assert not found, "\n".join(found)


def test_every_context_option_is_optional() -> None:
    assert not gpushuffle.ContextOptions.__required_keys__
