"""How long writes stall when an OSD's node is killed or paused, the monitors' leader included."""

import math
from collections.abc import Callable
from functools import partial

from campaigns import nodes
from campaigns.bench import Bench, fill
from campaigns.report import Report
from harness import Cluster
from harness.status import leader
from harness.trees import KIB

# Enough to keep every group busy, so that the slowest write has met the slowest group.
OBJECTS, DEPTH = 4096, 32
KILL_STALL_S_MAX, PAUSE_STALL_S_MAX = 1, 6
# The load has a second to begin, and goes on past the bound. It outwaits any request in flight.
KILL_LOAD_S, PAUSE_LOAD_S, RETURN_LOAD_S = 5, 10, 5


def run(report: Report, scale: float) -> None:
    with Cluster("--processes", "--osd-size", "2G") as cluster:
        fill(cluster, "read", OBJECTS, 4 * KIB)
        trials = Trials(report, cluster)
        report.section("No fault")
        trials.measure("at rest", RETURN_LOAD_S, lambda: None)

        report.section("kill -9")
        waiting = nodes.NAMES.copy()
        for _ in waiting[: math.ceil(len(waiting) * scale)]:
            leads = leader(nodes.settle(cluster))
            name = leads if leads in waiting else waiting[0]
            waiting.remove(name)
            label = f"{name}, the leader" if name == leads else name
            trials.measure(label, KILL_LOAD_S, nodes.process(cluster, name).kill, KILL_STALL_S_MAX)
            trials.check_down(name)
            trials.measure("  its return", RETURN_LOAD_S, partial(nodes.restart, cluster, name))

        report.section("SIGSTOP")
        for role in ["follower", "leader"]:
            monitors = nodes.settle(cluster)["monitors"]
            name = next(monitor["name"] for monitor in monitors if monitor["role"] == role)
            process = nodes.process(cluster, name)
            trials.measure(f"{name}, {role}", PAUSE_LOAD_S, process.suspend, PAUSE_STALL_S_MAX)
            trials.check_down(name)
            trials.measure("  its return", RETURN_LOAD_S, process.resume)

        nodes.settle(cluster)
        report.section("In all")
        report.none("clients' errors", trials.errors)
        report.none("wrong verdicts on who is down", trials.misjudged)


class Trials:
    def __init__(self, report: Report, cluster: Cluster) -> None:
        self._report, self._cluster = report, cluster
        self.errors: list[str] = []
        self.misjudged: list[str] = []

    def measure(
        self, label: str, seconds: int, event: Callable[[], object], bound: float | None = None
    ) -> None:
        # Reads keep leases held, which a new term must wait out.
        reader = Bench.reader(self._cluster, seconds, "read", DEPTH // 4)
        writer = Bench.writer(self._cluster, seconds, OBJECTS, 4 * KIB, DEPTH)
        for bench in (reader, writer):
            bench.wait_for_rate()
        event()
        if reader.seconds_left() < 1 and not reader.errors() + writer.errors():
            raise RuntimeError("the load began too slowly to meet the fault: is the machine busy?")
        for bench in (reader, writer):
            bench.wait()
            self.errors += [f"{label.strip()}: {error}" for error in bench.errors()]
        write, read = (bench.figure("Max latency(s)") for bench in (writer, reader))
        if bound is None:
            self._report.figure(f"{label}: longest write", write, "s")
        else:
            self._report.at_most(f"{label}: longest write", write, bound, "s")
        self._report.figure("    longest read", read, "s")

    def check_down(self, name: str) -> None:
        osds = self._cluster.json("status")["osds"]
        down = [osd["node_name"] for osd in osds if osd["liveness"] == "down"]
        if down != [name]:
            self.misjudged.append(f"without {name}, down: {down}")
