"""The contest of file systems: `shoal bench file` on our mount and on ceph-fuse's."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from campaigns import nodes
from campaigns.usage import cpu_seconds
from contest.loads import KIB, MIB, TIMEOUT_S, Job
from contest.table import Duel, Table
from contest.turns import TURNS, Figures, medians
from harness import Cluster, Site, block, mounts, ok
from peers.ceph import Ceph, file_obstacle

FILES, THREADS, LARGE_MIB = 2000, 8, 1024
SIZES_KIB = [4, 16, 64]
# The ratios to ceph-fuse that we aim for, and the share of our own NBD rate.
AIMS = {"create": 5, "stat": 2, "read": 2, "rename": 2, "delete": 2}
STREAM_AIM = 0.85
# Of one core, for all the servers of both sides.
RESTING_SHARE, REST_S_MAX = 0.25, 10
# Longer than our server waits before it frees deleted files.
REST_SAMPLE_S = 1.25


@dataclass
class Side:
    site: Site
    mount: Callable[[], AbstractContextManager[Path]]
    scale: float

    def measure(self, job: str, turn: int) -> Figures:
        """On a mount that has seen nothing yet. Each turn has files of its own."""
        size, verb = job.split("-")
        run = ["--only", job, "--name", f"{size}{turn}", "--keep", "--threads", THREADS]
        run += ["--files", files(self.scale), "--data-size", f"{large_mib(self.scale)}M"]
        run += [] if verb in ("create", "write") else ["--filled"]
        with self.mount() as path:
            done = self.site.shoal("bench", "file", path, "--json", *run, timeout=TIMEOUT_S)
        [found] = json.loads(ok(done))["files"]
        return Figures(found["operations"], found["operations_per_s"], found["latency_s"]["p999"])


def files(scale: float) -> int:
    return THREADS * max(1, round(FILES * scale / THREADS))


def large_mib(scale: float) -> int:
    return 4 * max(8, round(LARGE_MIB * scale / 4))


def obstacle() -> str | None:
    return mounts.obstacle() or file_obstacle()


def by_nbd(cluster: Cluster, job: Job, turn: int, scale: float) -> Figures:
    """Each turn writes a new image, as each writes a new file."""
    image = f"data/large{turn}"
    if job.verb == "write":
        ok(cluster.shoal("image", "create", image, "--size", f"{large_mib(scale)}M"))
    shape = [f"--rw={job.verb}", f"--bs={job.size}", f"--iodepth={job.depth}"]
    found = block.fio(cluster, "nbd", image, *shape)[job.verb]
    return Figures(found["total_ios"], found["iops"], 0)


def rest(sites: list[Site]) -> None:
    """So that the work that one side leaves behind does not fall on the other."""
    processes = [process for site in sites for process in site.processes()]
    for _ in range(round(REST_S_MAX / REST_SAMPLE_S)):
        before = cpu_seconds(processes)
        time.sleep(REST_SAMPLE_S)
        if cpu_seconds(processes) - before <= RESTING_SHARE * REST_SAMPLE_S:
            return


def file(_seconds: float, scale: float) -> list[Table]:
    """Files on 3x, against ceph-fuse and our own NBD gateway."""
    small = Duel("ceph-fuse")
    large = Table("Large file", "Shoal", "ceph-fuse", "Ratio", "Our NBD", "Share of NBD", "Aim")
    flags = ["--processes", "--wire", "crc", "--data-layout", "3x", "--osd-size", "8G"]
    with Ceph() as ceph, Cluster(*flags) as cluster:
        name = mounts.new_file_system(cluster)
        ceph.serve_files()
        nodes.settle(cluster)

        @contextmanager
        def our_mount() -> Iterator[Path]:
            with mounts.mounted(cluster, name) as mount:
                yield mount.path

        sides = [Side(cluster, our_mount, scale), Side(ceph, ceph.mounted, scale)]

        def in_turns(job: str, *others: Callable[[int], Figures]) -> list[Figures]:
            def rested(load: Callable[[int], Figures], turn: int) -> Figures:
                rest([cluster, ceph])
                return load(turn)

            loads: list[Callable[[int], Figures]] = [partial(it.measure, job) for it in sides]
            loads += others
            return medians(job, [[rested(load, turn) for load in loads] for turn in range(TURNS)])

        for verb in ("write", "read"):
            job = Job(4 * MIB, verb, 8)
            ours, theirs, nbd = in_turns(
                f"large-{verb}", partial(by_nbd, cluster, job, scale=scale)
            )
            share = ours.per_s / nbd.per_s
            verdict = large.judge(f"{share:.0%}", share >= STREAM_AIM)
            rates = [job.rate(ours), job.rate(theirs), f"{ours.per_s / theirs.per_s:.2f}"]
            large.row(verb, *rates, job.rate(nbd), verdict, f"{STREAM_AIM:.0%}")
        # Deletes come last, since both sides free the space later.
        for verb, aim in AIMS.items():
            for kib in SIZES_KIB:
                ours, theirs = in_turns(f"{kib}k-{verb}")
                small.add(f"{kib} KiB {verb}", Job(kib * KIB, verb, THREADS), ours, theirs, aim)
        small.caption = f"{ceph.version()}. Medians of three turns of {files(scale):,} files."
        large.caption = f"Medians of three turns of {large_mib(scale):,} MiB."
    return [small, large]
