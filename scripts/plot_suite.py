#!/usr/bin/env python3
"""Draws the README's chart from `gpushuffle bench suite` and RapidsMPF's results in the same form.

plot_suite.py OURS.jsonl PEER.jsonl > docs/speed.svg
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

WORKLOADS = ("kv", "int32x10", "wide", "text")
PARTITIONS = (8, 64, 512, 4096)
SERIES = (("gpushuffle", "#2a6fb0"), ("RapidsMPF", "#b0b6bd"))
WIDTH, HEIGHT, MARGIN, BASELINE, TALLEST = 860, 290, 14, 240, 175
BAR, PAIR = 22, 49

Rates = dict[tuple[str, int], float]


def shuffle_rates(path: str) -> Rates:
    lines = [json.loads(line) for line in Path(path).read_text().splitlines() if line[:1] == "{"]
    plain = [line for line in lines if not line.keys() & {"host", "keys", "cut"}]
    return {(run["workload"], run["parts"]): run["gbps"] for run in plain if run["op"] == "shuffle"}


def text(x: float, y: float, words: object, size: int = 11, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" text-anchor="{anchor}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.0f}" height="{height:.1f}"'
    return f'<rect x="{x:.0f}" y="{y:.1f}" {size} fill="{colour}"/>'


def shapes(rates: list[Rates]) -> Iterator[str]:
    yield box(0, 0, WIDTH, HEIGHT, "white")
    yield text(MARGIN, 24, "Shuffle on one H100, in GB/s, by table and partitions", 15, "start")
    for index, (name, colour) in enumerate(SERIES):
        yield box(WIDTH - 220 + 110 * index, 13, 12, 12, colour)
        yield text(WIDTH - 203 + 110 * index, 24, name, 13, "start")
    scale, group = TALLEST / max(rates[0].values()), (WIDTH - MARGIN) / len(WORKLOADS)
    for position, workload in enumerate(WORKLOADS):
        left = MARGIN + position * group
        yield text(left + 2 * PAIR, BASELINE + 36, workload, 14)
        for step, partitions in enumerate(PARTITIONS):
            yield text(left + step * PAIR + BAR, BASELINE + 15, f"{partitions:,}")
            for index, (series, (_, colour)) in enumerate(zip(rates, SERIES, strict=True)):
                x, rate = left + step * PAIR + index * BAR, series[workload, partitions]
                yield box(x, BASELINE - rate * scale, BAR - 1, rate * scale, colour)
                yield text(x + BAR / 2, BASELINE - rate * scale - 4, round(rate), 10)


def main(ours: str, peer: str) -> None:
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"')
    print('  font-family="sans-serif" fill="#222">')
    print(*shapes([shuffle_rates(ours), shuffle_rates(peer)]), "</svg>", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
