#!/usr/bin/env python3
"""Builds the tests, the command and the C library into one archive, for a GPU host without Rust.

There: tar xf gpushuffle-bundle.tar.xz && gpushuffle-bundle/run-tests
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NAME = "gpushuffle-bundle"


def cargo(*arguments: str) -> list[dict[str, Any]]:
    """Runs a release build, and returns Cargo's messages about it."""
    command = ["cargo", *arguments, "--release", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    return list(map(json.loads, messages.splitlines()))


def build() -> tuple[dict[str, Path], Path]:
    """Returns each executable by its path in the bundle, and the folder of the C libraries."""
    executables, libraries = {}, []
    for message in cargo("test", "--workspace", "--no-run"):
        if message.get("executable") and message["profile"]["test"]:
            crate, target = Path(message["manifest_path"]).parent.name, message["target"]
            name = target["name"] if "test" in target["kind"] else "unit"
            # The C interface's tests need the checkout. run-c-tests stands in for them.
            if crate != "capi":
                executables[f"tests/{crate}-{name}"] = Path(message["executable"])
    # The test build has the test switches on, so the command and the C library are built again
    # without them. This comes last because both builds write those files to the same paths.
    for message in cargo("build", "-p", "gpushuffle-cli", "-p", "gpushuffle-capi"):
        libraries += [Path(file) for file in message.get("filenames", []) if "_capi.so" in file]
        if message.get("executable"):
            executables[message["target"]["name"]] = Path(message["executable"])
    return executables, libraries[0].parent


def add_c_programs(folder: Path, libraries: Path) -> None:
    prefix = folder / "prefix"
    subprocess.run([ROOT / "capi/install", prefix, "--from", libraries], check=True)
    (prefix / "lib/libgpushuffle.a").unlink()
    subprocess.run(["strip", prefix / "lib/libgpushuffle.so.0"], check=True)
    shutil.copytree(ROOT / "capi/tests/c", folder / "tests")
    for example in ("c", "cuda"):
        shutil.copytree(ROOT / "examples" / example, folder / "examples" / example)


def main() -> None:
    archive = ROOT / "bundle" / f"{NAME}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    executables, libraries = build()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / NAME
        (folder / "tests").mkdir(parents=True)
        for name, executable in executables.items():
            subprocess.run(["strip", "-o", folder / name, executable], check=True)
        add_c_programs(folder / "c", libraries)
        for script in ("run-tests", "run-sanitizers", "run-c-tests", "bare_nccl.py"):
            shutil.copy(ROOT / "scripts" / script, folder)
        # The programs share most of their code, which only one large window finds.
        tar = ["tar", "--sort=name", "-I", "xz -T1 --lzma2=preset=2,dict=64MiB"]
        subprocess.run([*tar, "-cf", archive, "-C", scratch, NAME], check=True)
    print(archive)


if __name__ == "__main__":
    main()
