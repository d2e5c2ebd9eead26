"""10 million objects of 256 bytes in one bucket, with random keys and then with ascending ones."""

import json
import os
import statistics
import time
from typing import Any

from campaigns import measuring, nodes
from campaigns.report import Report
from harness import Cluster, binary, wait_until
from harness.server import Server
from harness.status import Status
from harness.trees import GIB, MIB

OBJECTS, OBJECTS_MIN = 10_000_000, 20_000
# Three copies of a row, and as much again for what compaction has yet to free.
DISK_BYTES_EACH, DISK_BYTES_BESIDES = 2500, 4 * GIB
RATE_PERCENT_MIN, PAUSE_MS_MAX, RESTART_S_MAX = 85, 200, 5
# "The same cost", with room for a busy machine.
LISTING_RATIO_MAX = 2
READING_S, ABSENCE_S, ABSENCE_S_MIN, LEAD_S = 5, 60, 5, 2
# Far below any rate that is worth measuring.
OBJECTS_PER_S_MIN, RECOVERY_S_MAX = 200, 3600
# The first has only an OSD, and the second a monitor too.
ABSENTEE, MONITOR = "node-6", "node-1"
# An OSD traces one of these whenever it begins to fill a learner.
TRACING = "warn,rare=trace"
FROM_HISTORY = "a learner catches up from the history"
SCANNED = "a learner is scanned"
GROUPINGS = {"keys": "keys", "folders": "with a delimiter"}

Figures = dict[str, Any]


class Part:
    """The campaign for one order of keys."""

    def __init__(self, keys: str) -> None:
        self.__doc__, self._keys = f"Only the {keys} keys.", keys

    def run(self, report: Report, scale: float) -> None:
        count = max(OBJECTS_MIN, round(OBJECTS * scale))
        measuring.demand_disk(count * DISK_BYTES_EACH + DISK_BYTES_BESIDES)
        os.environ["SHOAL_LOG"] = TRACING
        with Cluster("--processes") as cluster:
            trial = Trial(report, cluster, self._keys, count)
            rate = trial.fill(max(0.5, READING_S * min(1, 10 * scale)))
            trial.miss_writes(rate, max(ABSENCE_S_MIN, ABSENCE_S * min(1, 10 * scale)))
            trial.restart_monitor()
            trial.delete()
            trial.report_memory()


PARTS = {f"objects-{keys}": Part(keys) for keys in ["random", "ascending"]}


def run(report: Report, scale: float) -> None:
    for part in PARTS.values():
        part.run(report, scale)


class Trial:
    def __init__(self, report: Report, cluster: Cluster, keys: str, count: int) -> None:
        self._report, self._cluster, self._keys, self._count = report, cluster, keys, count
        self._state = cluster.folder / "state.json"
        self._processes = {name: cluster.node(name) for name in ["node-0", *nodes.NAMES]}
        self._logs = [cluster.server.log]
        self._peaks_mib = dict.fromkeys(self._processes, 0.0)

    def fill(self, reading_s: float) -> float:
        """Returns the last rate of PUTs."""
        report, name = self._report, f"objects-{self._keys}"
        report.section(f"{self._count:,} objects, {self._keys} keys")
        nodes.settle(self._cluster)
        flags = ["--objects", self._count, "--seconds", reading_s, "--keep"]
        bench = self._start(*flags, *measuring.outputs(name))
        shown = 0

        def show_steps() -> None:
            nonlocal shown
            for step in self._saved()["outcome"]["steps"][shown:] if self._state.exists() else []:
                put, get, shown = step["put"], step["get"], shown + 1
                remark = (
                    f"longest {1000 * put['latency_s']['max']:.0f} ms; "
                    f"{get['operations_per_s']:,.0f} GET/s"
                )
                rate = round(put["operations_per_s"])
                report.figure(f"at {step['objects']:,}", rate, "PUT/s", remark)

        measuring.await_success(bench, self._patience_s(), show_steps)
        bucket = measuring.read(name)["bucket"]
        judge_steps(report, bucket["steps"])
        judge_places(report, bucket["listings"])
        used = self._cluster.json("df")["raw_used_bytes"]
        report.figure("raw space for an object", round(used / self._count), "bytes")
        self._note_peaks()
        report.figure("peak memory of an OSD's node so far", self._osd_peak_mib(), "MiB")
        return float(bucket["steps"][-1]["put"]["operations_per_s"])

    def miss_writes(self, rate: float, seconds: float) -> None:
        """The node is killed under load, so it has a log to replay as well."""
        report, cluster = self._report, self._cluster
        report.section(f"{ABSENTEE} is killed, and misses {seconds:g} s of writes at that rate")
        before = nodes.settle(cluster, RECOVERY_S_MAX)
        self._count += round(rate * (seconds + LEAD_S))
        bench = self._start("--objects", self._count, "--seconds", 0.01, "--keep")
        time.sleep(LEAD_S)
        self._kill(ABSENTEE)
        measuring.await_success(bench, self._patience_s())

        offsets = {log: log.stat().st_size for log in self._logs}
        began = self._restart(ABSENTEE)
        wait_until(self._is_whole, f"{ABSENTEE} to catch up", RECOVERY_S_MAX)
        report.figure("time until no group is degraded", time.monotonic() - began, "s")
        tails = [log.read_bytes()[offsets.get(log, 0) :] for log in self._logs]
        traced = b"".join(tails).decode(errors="replace")
        [meta] = [pool for pool in before["pools"] if pool["name"] == "meta"]
        report.figure("groups of the pool meta", meta["pgs"]["total"])
        report.figure("groups that it held, of all pools", osd_of(before, ABSENTEE)["pgs"])
        report.at_least("caught up from the history", traced.count(FROM_HISTORY), 1)
        report.at_most("scanned", traced.count(SCANNED), 0)
        written = self._processes[ABSENTEE].io_counters().write_bytes
        report.figure("written to its disk meanwhile", written / MIB, "MiB")
        report.figure("all that it held", osd_of(before, ABSENTEE)["used_bytes"] / MIB, "MiB")

    def restart_monitor(self) -> None:
        self._report.section(f"{MONITOR}, which has a monitor, is killed at rest")
        nodes.settle(self._cluster, RECOVERY_S_MAX)
        self._kill(MONITOR)
        self._restart(MONITOR)

    def delete(self) -> None:
        report, name = self._report, f"objects-{self._keys}-deleted"
        report.section("The first half of the keys is deleted, and nine in ten of the rest")
        nodes.settle(self._cluster, RECOVERY_S_MAX)
        measuring.await_success(self._start(*measuring.outputs(name)), self._patience_s())
        bucket = measuring.read(name)["bucket"]
        report.figure("deleted", round(bucket["deleted"] / bucket["deleting_s"]), "a second")
        for grouping, label in GROUPINGS.items():
            before, after = (
                pages(bucket["listings"], grouping, holding) for holding in ["all", "survivors"]
            )
            show_pages(report, label, after)
            usual_s = statistics.median(page["median_s"] for page in fullest(before))
            ratio = max(page["median_s"] for page in after) / usual_s
            report.at_most("  slowest, against a page before", ratio, LISTING_RATIO_MAX, "times")

    def report_memory(self) -> None:
        self._report.section("Peak memory, over all of it")
        self._note_peaks()
        for name in nodes.NAMES:
            self._report.at_most(name, self._peaks_mib[name], nodes.MEMORY_MIB_MAX, "MiB")
        self._report.figure("the gateway", self._peaks_mib["node-0"], "MiB")

    def _start(self, *flags: object) -> Server:
        command = [binary(), "bench", "bucket", "--state", self._state, "--keys", self._keys]
        return self._cluster.launch(
            [*command, "--name", "many", *flags], self._cluster.env, lambda: True
        )

    def _saved(self) -> Figures:
        saved: Figures = json.loads(self._state.read_text())
        return saved

    def _patience_s(self) -> float:
        return 600 + self._count / OBJECTS_PER_S_MIN

    def _note_peaks(self) -> None:
        for name, process in self._processes.items():
            self._peaks_mib[name] = max(self._peaks_mib[name], nodes.peak_mib(process))

    def _osd_peak_mib(self) -> float:
        return max(self._peaks_mib[name] for name in nodes.NAMES)

    def _is(self, name: str, liveness: str) -> bool:
        return bool(osd_of(self._cluster.json("status"), name)["liveness"] == liveness)

    def _is_whole(self) -> bool:
        """Moves of the balancer may follow, each with a scan that is no part of catching up."""
        return bool(self._cluster.json("status")["health"] == "ok")

    def _kill(self, name: str) -> None:
        self._note_peaks()
        self._processes[name].kill()
        wait_until(lambda: self._is(name, "down"), f"{name} to be missed")

    def _restart(self, name: str) -> float:
        """Returns when it began."""
        began = time.monotonic()
        server = nodes.restart(self._cluster, name)
        [self._processes[name]] = server.processes()
        self._logs.append(server.log)
        wait_until(lambda: self._is(name, "up"), f"{name} to be up")
        self._report.at_most(
            "restart, until it is up", time.monotonic() - began, RESTART_S_MAX, "s"
        )
        return began


def osd_of(status: Status, name: str) -> Figures:
    found: list[Figures] = [osd for osd in status["osds"] if osd["node_name"] == name]
    return found[0]


def judge_steps(report: Report, steps: list[Figures]) -> None:
    """One step is too short to stand for its count, so each end is a mean of three."""
    count = steps[-1]["objects"]
    early = sorted(steps, key=lambda step: abs(step["objects"] - count / 10))[:3]
    for kind in ["put", "get"]:
        first, last = (
            statistics.harmonic_mean([step[kind]["operations_per_s"] for step in some])
            for some in [early, steps[-3:]]
        )
        report.figure(f"{kind.upper()} around {count // 10:,} objects", round(first), "a second")
        report.figure("  at the end", round(last), "a second")
        report.at_least("  kept", 100 * last / first, RATE_PERCENT_MIN, "%")
        latencies = [step[kind]["latency_s"] for step in steps if step["objects"] >= count / 10]
        report.figure("  99%, in the worst step", 1000 * max(it["p99"] for it in latencies), "ms")
        longest_ms = 1000 * max(it["max"] for it in latencies)
        report.at_most("  longest request", longest_ms, PAUSE_MS_MAX, "ms")


def pages(listings: list[Figures], grouping: str, holding: str) -> list[Figures]:
    return [it for it in listings if (it["grouping"], it["holding"]) == (grouping, holding)]


def fullest(some: list[Figures]) -> list[Figures]:
    """Near the end of a small bucket a page is short, and so not comparable."""
    most = max(page["entries"] for page in some)
    return [page for page in some if page["entries"] == most]


def show_pages(report: Report, label: str, some: list[Figures]) -> None:
    for page in some:
        remark = f"{page['entries']:,} entries; {1000 * page['first_s']:.1f} ms at first"
        name = f"listing at {page['place_percent']}%, {label}"
        report.figure(name, 1000 * page["median_s"], "ms", remark)


def judge_places(report: Report, listings: list[Figures]) -> None:
    for grouping, label in GROUPINGS.items():
        some = pages(listings, grouping, "all")
        show_pages(report, label, some)
        times = [page["median_s"] for page in fullest(some)]
        if len(times) > 1:
            ratio = max(times) / min(times)
            report.at_most("  slowest, against the fastest", ratio, LISTING_RATIO_MAX, "times")
