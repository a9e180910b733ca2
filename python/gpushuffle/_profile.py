"""Measures the time and memory that a block or a function takes."""

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ParamSpec, Self, TypeVar

from ._context import Context, Tier, default_context

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Measurements = Mapping[str, "Measurement"]
# Starts measuring, and returns the function that stops and gives the measurements.
Start = Callable[[], Callable[[], Measurements]]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The seconds and allocations of one or more calls, counted from the start of each.

    `current_bytes` is what they left allocated, and is negative if they freed older memory.
    """

    calls: int = 0
    seconds: float = 0.0
    current_bytes: int = 0
    peak_bytes: int = 0
    total_bytes: int = 0

    def __add__(self, other: "Measurement") -> "Measurement":
        return Measurement(
            calls=self.calls + other.calls,
            seconds=self.seconds + other.seconds,
            current_bytes=self.current_bytes + other.current_bytes,
            peak_bytes=max(self.peak_bytes, other.peak_bytes),
            total_bytes=self.total_bytes + other.total_bytes,
        )


class Profile:
    """A context manager or decorator that sums the measurements of its uses. Prints as a table.

    `workers` has each worker's measurement by its name, which is "local" outside a cluster.
    """

    def __init__(self, start: Start) -> None:
        self._start = start
        self._open: list[Callable[[], Measurements]] = []
        self._finished: list[Measurements] = []

    @property
    def workers(self) -> dict[str, Measurement]:
        sums: dict[str, Measurement] = {}
        for measurements in self._finished:
            for name, measurement in measurements.items():
                sums[name] = sums.get(name, Measurement()) + measurement
        return sums

    @property
    def total(self) -> Measurement:
        """The sum over the workers, with the highest of their peaks."""
        return sum(self.workers.values(), Measurement())

    def __enter__(self) -> Self:
        self._open.append(self._start())
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.append(self._open.pop()())

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def measured(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            stop = self._start()
            try:
                return function(*arguments, **options)
            finally:
                self._finished.append(stop())

        return measured

    def __str__(self) -> str:
        rows = [["worker", "calls", "seconds", "current_bytes", "peak_bytes", "total_bytes"]]
        for name, each in self.workers.items():
            sizes = each.current_bytes, each.peak_bytes, each.total_bytes
            rows.append([name, str(each.calls), f"{each.seconds:.3f}", *(f"{n:,}" for n in sizes)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


class Meter:
    """Counts what all threads allocate in one tier of a context, from now on."""

    def __init__(self, context: Context, tier: Tier) -> None:
        self._context, self._scope = context._native, context._native.scope(tier)
        self._context.synchronize()
        self._start = time.perf_counter()

    def read(self) -> Measurement:
        self._context.synchronize()
        counters = self._scope.counters()
        return Measurement(
            calls=1,
            seconds=time.perf_counter() - self._start,
            current_bytes=counters["current_bytes"],
            peak_bytes=counters["peak_bytes"],
            total_bytes=counters["total_bytes"],
        )


def profile(context: Context | None = None, *, tier: Tier = "device") -> Profile:
    """Measures blocks or functions in this process. Each waits for the GPU at its start and end.

    >>> import gpushuffle, pyarrow as pa
    >>> with profile() as measured:
    ...     parts = gpushuffle.shuffle(pa.table({"n": range(1000)}), "n", partitions=2)
    >>> measured.total.peak_bytes >= 8000
    True
    """

    def start() -> Callable[[], Measurements]:
        meter = Meter(context or default_context(), tier)
        return lambda: {"local": meter.read()}

    return Profile(start)
