"""A seventh OSD joins six: what moves, how even it ends, and what clients lose meanwhile."""

import socket
import statistics
import time

import psutil

from campaigns import nodes
from campaigns.bench import Bench, fill
from campaigns.report import Report
from harness import Cluster, ok
from harness.status import Status, is_clean
from harness.trees import GIB, KIB, MIB

STORED_BYTES, OBJECT_BYTES = 4 * GIB, 256 * KIB
# What the clients work on.
HOT_OBJECTS, DEPTH = 4096, 16
MOVED_RATIO_MAX, DEVIATION_PERCENT_MAX, RATE_PERCENT_MIN = 1.15, 5, 50
WARM_S, BEFORE_S, RECOVERY_S_MIN, RECOVERY_S_MAX = 5, 15, 5, 1800
POLL_S = 0.5


def run(report: Report, scale: float) -> None:
    """Twice, since the clients' own bytes could not be told from those that recovery copies."""
    objects = max(1, int(STORED_BYTES * scale) // OBJECT_BYTES)
    osd_size = max(GIB, int(3.25 * GIB * scale))
    for title, grow in [("With no clients", grow_at_rest), ("Under load", grow_under_load)]:
        report.section(f"{title}: {objects:,} objects of {OBJECT_BYTES // KIB} KiB")
        with Cluster("--processes", "--osd-size", osd_size) as cluster:
            fill(cluster, "stored", objects, OBJECT_BYTES)
            grow(report, Growth(cluster, osd_size), scale)


class Growth:
    def __init__(self, cluster: Cluster, osd_size: int) -> None:
        self.cluster, self._osd_size = cluster, osd_size
        self.processes = {name: nodes.process(cluster, name) for name in nodes.NAMES}

    def join(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        cluster, folder = self.cluster, self.cluster.folder / "node-7"
        place = ["--dir", folder, "--host", "node-7", "--address", address, "--no-monitor"]
        disk = ["--osd", f"{folder}/osd,size={self._osd_size}", "--allow-boot-disk"]
        token = ok(cluster.shoal("cluster", "token")).strip()
        ok(cluster.shoal("node", "join", token, *place, *disk, "--no-run"))
        [self.processes["node-7"]] = cluster.serve("node", "run", "--dir", folder).processes()

    def written_bytes(self) -> int:
        return sum(process.io_counters().write_bytes for process in self.processes.values())

    def poll(self) -> Status:
        time.sleep(POLL_S)
        status: Status = self.cluster.json("status")
        return status

    def report_end(self, report: Report, status: Status) -> None:
        used = [osd["used_bytes"] for osd in status["osds"]]
        assert len(used) == 7, status["osds"]
        mean = statistics.mean(used)
        report.figure("mean use of an OSD", mean / MIB, "MiB")
        deviation = 100 * max(abs(one - mean) for one in used) / mean
        report.at_most("furthest from the mean", deviation, DEVIATION_PERCENT_MAX, "%")
        nodes.report_memory(report, self.processes)


def is_grown(status: Status) -> bool:
    return is_clean(status) and sum(osd["pgs"] > 0 for osd in status["osds"]) == 7


def loopback_bytes() -> int:
    """All that the nodes send one another, with heartbeats and whatever else runs here."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def grow_at_rest(report: Report, growth: Growth, _scale: float) -> None:
    before = nodes.settle(growth.cluster)
    least = 3 * sum(pool["stored_bytes"] for pool in before["pools"]) / 7
    sent, written, began = loopback_bytes(), growth.written_bytes(), time.monotonic()
    growth.join()
    while not is_grown(growth.poll()):
        if time.monotonic() - began > RECOVERY_S_MAX:
            raise TimeoutError(f"still recovering: {growth.poll()['messages']}")
    report.figure("time to a clean cluster", time.monotonic() - began, "s")
    after = nodes.settle(growth.cluster)
    sent, written = loopback_bytes() - sent, growth.written_bytes() - written
    report.figure("least possible: a seventh of all copies", least / MIB, "MiB")
    report.figure("sent between the nodes", sent / MIB, "MiB")
    report.figure("written to their disks, logs included", written / MIB, "MiB")
    report.at_most("sent, against the least", sent / least, MOVED_RATIO_MAX, "times")
    growth.report_end(report, after)


def grow_under_load(report: Report, growth: Growth, scale: float) -> None:
    cluster = growth.cluster
    fill(cluster, "hot", HOT_OBJECTS, 4 * KIB)
    nodes.settle(cluster)
    seconds = WARM_S + BEFORE_S + RECOVERY_S_MAX
    clients = {
        "writes": Bench.writer(cluster, seconds, HOT_OBJECTS, 4 * KIB, DEPTH),
        "reads": Bench.reader(cluster, seconds, "hot", DEPTH),
    }

    def elapsed() -> int:
        return min(len(client.rates()) for client in clients.values())

    def is_loaded() -> bool:
        return all(client.is_running() for client in clients.values())

    # Polling takes CPU too, so it goes on in both periods.
    while is_loaded() and elapsed() < WARM_S + BEFORE_S:
        growth.poll()
    growth.join()
    # Only seconds in which something was being copied count.
    recovering: set[int] = set()
    while is_loaded() and not is_grown(status := growth.poll()):
        if status["pgs"]["recovering"] > 0:
            recovering.add(elapsed())
    while is_loaded() and elapsed() <= max(recovering, default=0):
        growth.poll()
    errors = [error for client in clients.values() for error in client.errors()]
    if not errors and not is_loaded():
        raise TimeoutError(f"still recovering: {growth.poll()['messages']}")
    for client in clients.values():
        client.kill()

    report.none("clients' errors", errors)
    report.at_least("time spent copying", len(recovering), RECOVERY_S_MIN * min(scale, 1), "s")
    for name, client in clients.items() if recovering and not errors else []:
        rates = client.rates()
        before = statistics.mean(rates[WARM_S : WARM_S + BEFORE_S])
        during = [rates[second] for second in recovering]
        report.figure(f"4 KiB {name} before", round(before), "a second")
        report.figure("  during recovery", round(statistics.mean(during)), "a second")
        report.figure("  in its worst second", min(during))
        report.at_least("  kept", 100 * statistics.mean(during) / before, RATE_PERCENT_MIN, "%")
    growth.report_end(report, nodes.settle(cluster))
