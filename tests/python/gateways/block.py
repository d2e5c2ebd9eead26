"""The same `qemu-img bench` over iscsi:// and nbd://, on one image."""

import math
import re
import statistics

from campaigns import nodes
from campaigns.report import Report
from harness import Cluster, iscsi, ok

IMAGE_MIB = 512
# A turn writes the image once, or reads it so often.
READ_PASSES = 4
TURNS = 3
# MiB in a request, and requests in flight.
SHAPES = [(4, 8), (1, 16)]
SHARE_MIN = 0.7


def run(report: Report, scale: float) -> None:
    image_mib = 32 * math.ceil(IMAGE_MIB * scale / 32)
    with Cluster("--osd-size", "2G") as cluster:
        urls = {
            "iSCSI": iscsi.add(cluster, "disk", f"{image_mib}M"),
            "NBD": f"{cluster.env['SHOAL_NBD']}/data/disk",
        }
        nodes.settle(cluster)
        write = ["-w", "--pattern=165", "-t", "writethrough"]
        rate(cluster, urls["NBD"], image_mib, SHAPES[0], write)
        for shape in SHAPES:
            for verb, passes, flags in [("durable writes", 1, write), ("reads", READ_PASSES, [])]:
                report.section(f"{shape[0]} MiB {verb}, {shape[1]} in flight")
                turns = [
                    [rate(cluster, url, passes * image_mib, shape, flags) for url in urls.values()]
                    for _ in range(TURNS)
                ]
                ours, yardstick = map(statistics.median, zip(*turns, strict=True))
                for name, median in zip(urls, (ours, yardstick), strict=True):
                    report.figure(name, round(median), "MiB/s")
                report.at_least("iSCSI's share of NBD's rate", ours / yardstick, SHARE_MIN)


def rate(cluster: Cluster, url: str, mib: int, shape: tuple[int, int], flags: list[str]) -> float:
    size, depth = shape
    load = ["-c", mib // size, "-s", f"{size}M", "-d", depth, *flags]
    output = ok(cluster.run("qemu-img", "bench", "-f", "raw", *load, url))
    [seconds] = re.findall(r"Run completed in ([\d.]+) seconds", output)
    return mib / float(seconds)
