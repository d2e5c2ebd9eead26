"""Measuring several sides in turns, so that a machine's drift falls on all alike."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from campaigns.usage import cpu_seconds
from harness import Site

TURNS = 3
WARM_S = 2
# For the work that a turn leaves behind. It is charged to that turn, and not to the next.
REST_S = 1


@dataclass
class Figures:
    operations: float
    per_s: float
    p999_s: float
    server_cpu_s_each: float = 0.0


# It runs for so many seconds.
Load = Callable[[float], Figures]


def in_turns(name: str, sides: list[tuple[Site, Load]], seconds: float) -> list[Figures]:
    """The medians of each side."""
    for _, load in sides:
        load(min(WARM_S, seconds))
    time.sleep(REST_S)
    rounds = [[turn(site, load, seconds) for site, load in sides] for _ in range(TURNS)]
    return medians(name, rounds)


def medians(name: str, rounds: list[list[Figures]]) -> list[Figures]:
    """Of each side, over rounds in which each had a turn."""
    by_side = list(zip(*rounds, strict=True))
    rates = "; ".join(" ".join(f"{one.per_s:.1f}" for one in side) for side in by_side)
    print(f"{name}: {rates}", file=sys.stderr, flush=True)
    return [
        Figures(**{key: statistics.median(vars(one)[key] for one in side) for key in vars(side[0])})
        for side in by_side
    ]


def turn(site: Site, load: Load, seconds: float) -> Figures:
    before = cpu_seconds(site.processes())
    figures = load(seconds)
    time.sleep(REST_S)
    figures.server_cpu_s_each = (cpu_seconds(site.processes()) - before) / figures.operations
    return figures
