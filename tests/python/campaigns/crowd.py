"""500 writers overwrite 2 GiB in 4 MiB objects for two minutes. Nothing may be taken for dead."""

import json
import math
import time

from campaigns import nodes
from campaigns.bench import Bench
from campaigns.report import Report
from harness import Cluster
from harness.status import leader
from harness.trees import MIB

# Several processes, so that no single connection holds the crowd back.
CLIENTS, WRITERS_EACH, OBJECTS_EACH, OBJECT_BYTES = 4, 125, 128, 4 * MIB
SECONDS = 120
GAP_S_MAX = 5
VERDICTS = ["down as of epoch", "marked down while running"]
EVICTION = "has stalled, and gives up on"


def run(report: Report, scale: float) -> None:
    writers, objects = math.ceil(WRITERS_EACH * scale), math.ceil(OBJECTS_EACH * scale)
    total_mib = CLIENTS * objects * OBJECT_BYTES // MIB
    report.section(f"{CLIENTS * writers} writers on {total_mib:,} MiB, for {SECONDS * scale:g} s")
    with Cluster(
        "--processes", "--osd-size", f"{math.ceil(3.5 * 1024 * max(scale, 1))}M"
    ) as cluster:
        first_leader, before = leader(nodes.settle(cluster)), terms(cluster)
        processes = {name: nodes.process(cluster, name) for name in nodes.NAMES}
        log_start = len(cluster.server.log.read_bytes())
        clients = [
            Bench.writer(cluster, SECONDS * scale, objects, OBJECT_BYTES, writers)
            for _ in range(CLIENTS)
        ]
        alarms: list[str] = []
        while any(client.is_running() and client.seconds_left() > 0 for client in clients):
            alarms += look(cluster, first_leader)
            time.sleep(1)
        for client in clients:
            client.wait()
        alarms += look(cluster, first_leader)
        after = terms(cluster)
        log = cluster.server.log.read_bytes()[log_start:].decode(errors="replace").splitlines()

        def each(label: str) -> list[float]:
            return [client.figure(label) for client in clients]

        report.none("clients' errors", [error for one in clients for error in one.errors()])
        report.figure("rate", sum(each("Bandwidth (MB/sec)")), "MiB/s")
        report.figure("longest write", max(each("Max latency(s)")), "s")
        gap = max(each("Max gap(s)"))
        report.at_most("longest gap between one client's answers", gap, GAP_S_MAX, "s")
        report.none("OSDs marked down", [it for it in log if any(word in it for word in VERDICTS)])
        report.none("alarms in `status`", list(dict.fromkeys(alarms)))
        report.none("members evicted", [it for it in log if EVICTION in it])
        # While the objects are first written, the balancer may move a group and move it back.
        renewed = [pg for pg in before if before[pg] != after.get(pg)]
        report.figure("groups split, or moved by the balancer", len(renewed))
        nodes.report_memory(report, processes)


def terms(cluster: Cluster) -> dict[str, int]:
    return {str(group["pg"]): group["term"] for group in cluster.json("pg", "ls")["pgs"]}


def look(cluster: Cluster, first_leader: str) -> list[str]:
    answer = cluster.shoal("status", "--json")
    if answer.returncode != 0:
        return [answer.stderr.strip()]
    status = json.loads(answer.stdout)
    grave = ("osd_down", "monitor_down", "pg_degraded", "pg_waiting", "pg_halted", "osd_full")
    alarms = [message["summary"] for message in status["messages"] if message["code"] in grave]
    return alarms + [f"{name} took the lead" for name in {leader(status)} - {first_leader}]
