"""48 partitions, kills and pauses of five hosts in network namespaces, under checked load."""

import math
import os
import random

import chaos.network
import chaos.run
from campaigns.report import Report

FAULTS = 48


def obstacle() -> str | None:
    return chaos.network.obstacle()


def run(report: Report, scale: float) -> None:
    seed = int(os.environ.get("SHOAL_SEED") or random.randrange(1_000_000))
    steps = chaos.run.random_steps(seed, math.ceil(FAULTS * scale))
    report.section(f"{len(steps)} faults")
    outcome = chaos.run.run(seed, steps)
    report.section("With health ok again")
    report.figure("writes acknowledged", outcome.acknowledged_writes)
    report.figure("writes with no answer", outcome.unanswered_writes)
    report.figure("reads checked", outcome.reads)
    report.figure("keys read at the end", outcome.keys)
    report.none("lost writes, stale reads and wrong bytes", outcome.violations)
    report.none("damage, repairs and panics", outcome.damage)
