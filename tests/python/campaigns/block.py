"""fio verifies by NBD and by librbd, on 3x and 4+2, while each OSD's node is killed in turn."""

import math

from campaigns import nodes
from campaigns.report import Report
from harness import Cluster, block, ok

ROUND_MIB = 128


def run(report: Report, scale: float) -> None:
    with Cluster("--processes", "--data-layout", "4+2", "--osd-size", "8G") as cluster:
        ok(cluster.shoal("pool", "create", "copies", "--layout", "3x"))
        nodes.settle(cluster)
        victims = nodes.NAMES[: math.ceil(len(nodes.NAMES) * scale)]
        mib = math.ceil(ROUND_MIB * scale)
        checked = block.verify_through_kills(cluster, ["copies", "data"], victims, mib)
        report.figure("nodes killed", len(victims))
        # A wrong byte or a failed request has ended the run before this.
        report.at_least("verified", checked >> 20, 4 * mib, "MiB")
        report.at_most(
            "peak memory of the gateway", nodes.peak_mib(cluster.node("node-0")), 512, "MiB"
        )
