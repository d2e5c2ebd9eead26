"""One large file through libnfs and through a FUSE mount, by the same loop."""

import ctypes
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import Array, c_char, c_uint64
from dataclasses import dataclass

from campaigns import nodes
from campaigns.report import Report
from harness import Cluster, mounts, nfs, trees

FILE_MIB = 512
# Either client cuts a call into requests of 1 MiB.
CALL_BYTES = 4 * trees.MIB
TURNS = 3
SHARE_MIN = 0.7


@dataclass
class File:
    """Its calls move the whole buffer at an offset, and return how much they moved."""

    write: Callable[[int], int]
    read: Callable[[int], int]
    sync: Callable[[], object]


def obstacle() -> str | None:
    return nfs.obstacle() or mounts.obstacle()


def run(report: Report, scale: float) -> None:
    offsets = range(0, math.ceil(FILE_MIB * scale) * trees.MIB, CALL_BYTES)
    buffer = ctypes.create_string_buffer(trees.content(0, CALL_BYTES), CALL_BYTES)
    with Cluster("--osd-size", "4G") as cluster:
        name = mounts.new_file_system(cluster)
        nodes.settle(cluster)

        @contextmanager
        def by_nfs(path: str) -> Iterator[File]:
            with nfs.connected(nfs.url(cluster, f"/{name}")) as client:
                file, length = client.open(f"/{path}", os.O_CREAT | os.O_RDWR), c_uint64(CALL_BYTES)
                yield File(
                    lambda at: client.call("pwrite", file, c_uint64(at), length, buffer),
                    lambda at: client.call("pread", file, c_uint64(at), length, buffer),
                    lambda: client.call("fsync", file),
                )
                client.call("close", file)

        @contextmanager
        def by_fuse(path: str) -> Iterator[File]:
            # A new mount has nothing in the kernel's cache. The gateway keeps no data.
            with mounts.mounted(cluster, name) as mount:
                file = os.open(mount.path / path, os.O_CREAT | os.O_RDWR)
                try:
                    yield File(
                        lambda at: os.pwrite(file, buffer, at),
                        lambda at: os.preadv(file, [buffer], at),
                        lambda: os.fsync(file),
                    )
                finally:
                    os.close(file)

        sides = {"NFS": by_nfs, "FUSE": by_fuse}
        for title, load in [("durable writes", write), ("cold reads", read)]:
            report.section(f"A file of {len(offsets) * CALL_BYTES // trees.MIB} MiB, {title}")
            turns = [
                [rate(by(f"{side}{turn}"), load, buffer, offsets) for side, by in sides.items()]
                for turn in range(TURNS)
            ]
            ours, yardstick = map(statistics.median, zip(*turns, strict=True))
            for side, median in zip(sides, (ours, yardstick), strict=True):
                report.figure(side, round(median), "MiB/s")
            report.at_least("NFS's share of FUSE's rate", ours / yardstick, SHARE_MIN)


def rate(
    opening: AbstractContextManager[File],
    load: Callable[[File, Array[c_char], range], None],
    buffer: Array[c_char],
    offsets: range,
) -> float:
    with opening as file:
        began = time.monotonic()
        load(file, buffer, offsets)
        return len(offsets) * CALL_BYTES / trees.MIB / (time.monotonic() - began)


def write(file: File, buffer: Array[c_char], offsets: range) -> None:
    stamp = c_uint64.from_buffer(buffer)
    for offset in offsets:
        stamp.value = offset + 1
        if file.write(offset) != CALL_BYTES:
            raise OSError(f"a short write at {offset}")
    file.sync()


def read(file: File, buffer: Array[c_char], offsets: range) -> None:
    stamp = c_uint64.from_buffer(buffer)
    for offset in offsets:
        if file.read(offset) != CALL_BYTES or stamp.value != offset + 1:
            raise OSError(f"a short or wrong read at {offset}")
