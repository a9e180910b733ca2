#!/usr/bin/env python3
"""Builds the tests and the command into one archive, for a GPU host that has no Rust.

There: tar xf gpushuffle-bundle.tar.xz && gpushuffle-bundle/run-tests
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NAME = "gpushuffle-bundle"


def build_executables() -> dict[str, Path]:
    """Returns each executable by its path in the bundle."""
    command = ["cargo", "test", "--workspace", "--release", "--no-run"]
    command.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    executables = {}
    for message in map(json.loads, messages.splitlines()):
        if not message.get("executable"):
            continue
        crate, target = Path(message["manifest_path"]).parent.name, message["target"]
        if message["profile"]["test"]:
            name = f"tests/{crate}-{target['name'] if 'test' in target['kind'] else 'unit'}"
        else:
            name = target["name"]
        executables[name] = Path(message["executable"])
    return executables


def main() -> None:
    archive = ROOT / "bundle" / f"{NAME}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / NAME
        (folder / "tests").mkdir(parents=True)
        for name, executable in build_executables().items():
            subprocess.run(["strip", "-o", folder / name, executable], check=True)
        for script in ("run-tests", "run-sanitizers", "bare_nccl.py"):
            shutil.copy(ROOT / "scripts" / script, folder)
        subprocess.run(["tar", "-I", "xz -1 -T0", "-cf", archive, "-C", scratch, NAME], check=True)
    print(archive)


if __name__ == "__main__":
    main()
