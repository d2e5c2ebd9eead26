"""A million files in one directory are listed and deleted, with the server inside its budget."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from campaigns import nodes
from campaigns.report import Report
from harness import Cluster, wait_until
from harness.mounts import mounted, new_file_system, server_node

FILES = 1_000_000
# A kernel lets one change into a directory at a time, so only more mounts make it quicker.
MOUNTS = 16
# An OSD's budget, and as much again for the metadata server in its process.
NODE_MIB_MAX = 2 * nodes.MEMORY_MIB_MAX


def run(report: Report, scale: float) -> None:
    count = round(FILES * scale)
    with Cluster("--processes", "--osd-size", "4G") as cluster, ExitStack() as stack:
        name = new_file_system(cluster)
        mounts = [stack.enter_context(mounted(cluster, name)) for _ in range(MOUNTS)]
        places, server = [mount.path / "large" for mount in mounts], server_node(cluster, name)
        places[0].mkdir()

        def on_each(label: str, change: Callable[[Path], None]) -> None:
            def share(first: int) -> None:
                for number in range(first, count, MOUNTS):
                    change(places[first] / f"file-{number}")

            started = time.monotonic()
            with ThreadPoolExecutor(MOUNTS) as threads:
                list(threads.map(share, range(MOUNTS)))
            report.figure(label, count / (time.monotonic() - started), "a second")

        report.section(f"{count:,} empty files, from {MOUNTS} mounts")
        on_each("created", os.mknod)
        started = time.monotonic()
        listed = os.listdir(places[0])
        report.figure("listed", count / (time.monotonic() - started), "a second")
        wrong = set(listed) ^ {f"file-{number}" for number in range(count)}
        report.none("names missing or unknown", sorted(wrong))
        report.at_most("names listed twice", len(listed) - len(set(listed)), 0)
        on_each("deleted", os.unlink)
        places[0].rmdir()

        def is_freed() -> bool:
            time.sleep(2)
            found = cluster.shoal("fs", "check", name, timeout=600)
            return (
                "Checked 1 inode," in found.stdout
                and not cluster.json("fs", "check", name)["orphans"]
            )

        started = time.monotonic()
        wait_until(is_freed, "the inodes to be freed", 1800)
        report.figure("all are freed after", time.monotonic() - started, "s")
        report.at_most("changes of server", int(server_node(cluster, name) != server), 0)
        report.at_most(
            "peak memory of the server's node", nodes.peak_mib(server), NODE_MIB_MAX, "MiB"
        )
        peaks = [nodes.peak_mib(mount.server.processes()[0]) for mount in mounts]
        report.figure("peak memory of a mount", max(peaks), "MiB")
