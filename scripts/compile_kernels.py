#!/usr/bin/env python3
"""Compiles the kernels to the PTX that the crates embed, or checks that it is fresh.

Needs `pip install nvidia-cuda-nvrtc-cu12==12.2.140`. PTX from a newer compiler would not load on
the oldest supported driver.
"""

import argparse
import ctypes
import importlib.util
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Every module may include the headers of this one.
PARTITION = ROOT / "partition" / "kernels"
COMPILER_VERSION = (12, 2)
# Turing has no asynchronous copies to shared memory, so `scatter` gets a build for it.
MODULES = (
    (PARTITION, 75),
    (PARTITION, 80),
    (ROOT / "compute" / "kernels", 75),
    (ROOT / "parquet" / "kernels", 75),
)


def load_compiler() -> ctypes.CDLL:
    try:
        spec = importlib.util.find_spec("nvidia.cuda_nvrtc")
    except ModuleNotFoundError:
        spec = None
    if spec is None or not spec.submodule_search_locations:
        sys.exit("the compiler is missing: pip install nvidia-cuda-nvrtc-cu12==12.2.140")
    folder = Path(next(iter(spec.submodule_search_locations))) / "lib"
    for builtins in folder.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(str(folder / "libnvrtc.so.12"))
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    if (major.value, minor.value) != COMPILER_VERSION:
        sys.exit(f"the compiler is {major.value}.{minor.value}, and must be 12.2")
    return nvrtc


def strings(texts: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def read_output(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, name: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{name}")(program, text)
    return text.value.decode()


def compile_ptx(nvrtc: ctypes.CDLL, folder: Path, architecture: int) -> str:
    by_name = {path.name: path for path in (*PARTITION.glob("*.cuh"), *folder.glob("*.cuh"))}
    headers = sorted(by_name.values())
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program),
        (folder / "kernels.cu").read_bytes(),
        b"kernels.cu",
        len(headers),
        strings([header.read_text() for header in headers]),
        strings([header.name for header in headers]),
    )
    options = [f"--gpu-architecture=compute_{architecture}", "--std=c++17", "-default-device"]
    status = nvrtc.nvrtcCompileProgram(program, len(options), strings(options))
    log = read_output(nvrtc, program, "ProgramLog")
    if status != 0 or log.strip():
        sys.exit(log or f"the compiler failed with status {status}")
    return read_output(nvrtc, program, "PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    arguments = parser.parse_args()
    nvrtc = load_compiler()
    for folder, architecture in MODULES:
        path = folder / f"sm_{architecture}.ptx"
        ptx = compile_ptx(nvrtc, folder, architecture)
        if not arguments.check:
            path.write_text(ptx)
        elif not path.exists() or path.read_text() != ptx:
            sys.exit(f"{path.relative_to(ROOT)} is stale: run {Path(__file__).name}")


if __name__ == "__main__":
    main()
