"""The `gpushuffle` command."""

import os
import signal
import sys

from . import _native, _wheels


def main() -> int:
    # Python's SIGINT handler only sets a flag, which nothing reads while native code runs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for library in _wheels.NCCL, _wheels.NVCOMP:
        if path := library.in_wheel():
            os.environ.setdefault(library.variable, path)
    return _native.run_command([sys.executable, "-P", "-m", "gpushuffle"], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
