"""4 KiB writes at depth 32, against the Ceph pool that CEPH_CONF and CEPH_POOL name."""

import os
import shutil
import statistics
import time

from campaigns import nodes
from campaigns.bench import figures
from campaigns.report import Report
from harness import Cluster, binary, ok

SECONDS, WARM_SECONDS, TURNS = 10, 3, 3
# For the work that a run and its cleanup leave behind, which would slow the other side.
REST_S = 5
RATIO_MIN = 3
TIMEOUT_S = 900


def obstacle() -> str | None:
    # With no default, so that the load never lands on a cluster that was not meant.
    if not os.path.isfile(os.environ.get("CEPH_CONF", "")) or not os.environ.get("CEPH_POOL"):
        return "set CEPH_CONF to a running cluster's file, and CEPH_POOL to a pool of three copies"
    return None if shutil.which("rados") else "there is no `rados`: install Ceph's client"


def run(report: Report, scale: float) -> None:
    conf, pool = os.path.abspath(os.environ["CEPH_CONF"]), os.environ["CEPH_POOL"]
    sides: dict[str, list[object]] = {
        "Ceph": ["rados", "-c", conf, "-p", pool],
        "Shoal": [binary(), "object", "-p", "data"],
    }
    for wire in ["crc", "secure"]:
        report.section(f"--wire {wire}")
        with Cluster("--processes", "--wire", wire, "--osd-size", "3G") as cluster:
            nodes.settle(cluster)
            for command in sides.values():
                rate(cluster, command, WARM_SECONDS, scale)
            rates: dict[str, list[int]] = {side: [] for side in sides}
            for turn in range(1, TURNS + 1):
                for side, command in sides.items():
                    rates[side].append(rate(cluster, command, SECONDS, scale))
                    report.figure(f"{side}, turn {turn}", rates[side][-1], "writes/s")
        medians = {side: statistics.median(rates[side]) for side in sides}
        for side, median in medians.items():
            report.figure(f"{side}, median", median, "writes/s")
        report.at_least("Shoal over Ceph", medians["Shoal"] / medians["Ceph"], RATIO_MIN, "times")


def rate(cluster: Cluster, command: list[object], seconds: int, scale: float) -> int:
    """Both sides take the same words, and remove what they wrote."""
    time.sleep(REST_S * min(scale, 1))
    load = ["bench", max(1, round(seconds * scale)), "write", "-b", 4096, "-t", 32]
    name = ["--run-name", f"shoal-campaign-{os.getpid()}"]
    return round(
        figures(ok(cluster.run(*command, *load, *name, timeout=TIMEOUT_S)))["Average IOPS"]
    )
