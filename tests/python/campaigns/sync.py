"""`aws s3 sync` of /usr/include and a 2 GiB file, kill -9, a restart, and a sync back."""

import shutil
import time
from pathlib import Path

from campaigns import usage
from campaigns.report import Report
from harness import Cluster, ok, trees
from harness.trees import GIB, MIB

TREE = Path("/usr/include")
LARGE_BYTES = 2 * GIB
TIMEOUT_S = 3600

# Memory is flat if buffers fill once and then stay: little is added in a transfer's second half,
# and far less than the file in all of it.
LATE_GROWTH_MIB_MAX = 128
GROWTH_MIB_MAX = 512


def run(report: Report, scale: float) -> None:
    for flags in ([], ["--processes"]):
        report.section(" ".join(["shoal dev", *flags]))
        with Cluster(*flags) as cluster:
            round_trip(report, cluster, scale)


def round_trip(report: Report, cluster: Cluster, scale: float) -> None:
    sent, received = cluster.folder / "sent", cluster.folder / "received"
    files = copy_tree(sent / "tree", scale)
    size = int(LARGE_BYTES * scale)
    trees.write_random(sent / "large/file", size)
    report.figure(f"files from {TREE}", files)
    report.figure("large file", size / MIB, "MiB")

    def aws(*args: object) -> None:
        ok(cluster.aws(*args, timeout=TIMEOUT_S))

    def move_tree(name: str, source: object, destination: object) -> None:
        started = time.monotonic()
        aws("s3", "sync", "--only-show-errors", source, destination)
        report.figure(name, files / (time.monotonic() - started), "files/s")

    def move_large(name: str, *args: object) -> None:
        started = time.monotonic()
        samples = usage.memory_during(cluster.processes(), lambda: aws(*args))
        report.figure(name, size / MIB / (time.monotonic() - started), "MiB/s")
        peak, early_peak = max(samples), max(samples[: len(samples) // 2 + 1])
        report.figure("  servers' memory, peak", peak, "MiB")
        report.at_most("  growth", peak - samples[0], GROWTH_MIB_MAX, "MiB")
        report.at_most("  growth in the second half", peak - early_peak, LATE_GROWTH_MIB_MAX, "MiB")

    sync = ("s3", "sync", "--only-show-errors")
    aws("s3", "mb", "s3://sync")
    move_tree("tree, up", sent / "tree", "s3://sync/tree")
    move_large("large file, up", *sync, sent / "large", "s3://sync/large")

    cluster.kill()
    started = time.monotonic()
    cluster.start()
    report.figure("start after kill -9", time.monotonic() - started, "s")

    move_tree("tree, down", "s3://sync/tree", received / "tree")
    move_large("large file, down", *sync, "s3://sync/large", received / "large")
    report.none("files that differ", trees.differences(sent, received))

    # `sync` moves 8 MiB at a time, which would hide a server that holds a whole body in memory.
    (received / "large/file").unlink()
    whole = ("--bucket", "sync", "--key", "whole")
    move_large("large file, one PUT", "s3api", "put-object", *whole, "--body", sent / "large/file")
    move_large("large file, one GET", "s3api", "get-object", *whole, received / "large/file")
    report.none("files that differ", trees.differences(sent / "large", received / "large"))


def copy_tree(destination: Path, scale: float) -> int:
    """A copy can be scaled, and has no dangling link, which `aws` would count as a failure."""
    names = trees.files(TREE)[:: max(1, round(1 / scale))]
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(TREE / name, destination / name)
    return len(names)
