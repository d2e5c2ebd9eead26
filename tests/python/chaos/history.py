"""What clients wrote and read, and whether one copy of each key could have answered so.

No value is written twice, so each read names its write, and linearizability needs no search.
A value was current at some moment in its write, and in each read of it. So it came no later than
the first of those ended, and went no sooner than the last of them began.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

# What each key holds before its first write.
ABSENT = "nothing"


class Operation(NamedTuple):
    key: str
    value: str
    began: float
    # Infinite for a write with no answer, which may take effect at any later time, or never.
    ended: float


@dataclass
class Reign:
    value: str
    written_from: float
    came_by: float
    stayed_until: float


def violations(writes: list[Operation], reads: list[Operation]) -> list[str]:
    keys: dict[str, dict[str, Reign]] = defaultdict(
        lambda: {ABSENT: Reign(ABSENT, -math.inf, -math.inf, -math.inf)}
    )
    for key, value, began, ended in writes:
        assert value not in keys[key], f"{value} was written twice"
        keys[key][value] = Reign(value, began, ended, began)
    found = []
    for key, value, began, ended in reads:
        reign = keys[key].get(value)
        if reign is None or ended < reign.written_from:
            found.append(f"{key}: a read at {began:.3f} s got {value}, which nobody had written")
            continue
        reign.came_by, reign.stayed_until = (
            min(reign.came_by, ended),
            max(reign.stayed_until, began),
        )
    for key, reigns in keys.items():
        found += [f"{key}: {clash}" for clash in clashes(list(reigns.values()))]
    return found


def clashes(reigns: list[Reign]) -> list[str]:
    """Two values clash if each had come before the other had gone."""
    found = []
    standing: list[Reign] = []
    for new in sorted(reigns, key=lambda reign: reign.came_by):
        standing = [old for old in standing if old.stayed_until > new.came_by]
        found += [
            f"{old.value} was there by {old.came_by:.3f} s and still at {old.stayed_until:.3f} s, "
            f"but {new.value} by {new.came_by:.3f} s and at {new.stayed_until:.3f} s or later"
            for old in standing
            if old.came_by < new.stayed_until
        ]
        standing.append(new)
    return found
