"""The contests. Each takes the seconds of a turn, and a scale for its data."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager

from campaigns import nodes
from contest.loads import DATA_MIB, KIB, MIB, Job, fill, fio, on_image, on_s3
from contest.table import Duel, Table
from contest.turns import Figures, Load, in_turns
from harness import Cluster, ok
from peers.ceph import Ceph
from peers.minio import Minio

READS, WRITES = Job(4 * KIB, "randread", 32), Job(4 * KIB, "randwrite", 32)
LARGE_READS, LARGE_WRITES = Job(4 * MIB, "read", 8), Job(4 * MIB, "write", 8)
# The ratios to Ceph that we aim for on 3x and on 4+2. Small writes come last: they fragment.
BLOCK_AIMS = {
    LARGE_READS: (1.4, 2),
    LARGE_WRITES: (1.2, 1.2),
    READS: (4, 10),
    Job(4 * KIB, "randread", 1): (2, 4),
    WRITES: (5, 4),
    Job(4 * KIB, "randwrite", 1): (3, 3),
}
CPU_AIMS = {READS: 5, WRITES: 8}
# The ratios to Ceph and to MinIO.
S3_AIMS = {
    Job(4 * KIB, "GET", 32): (8, 2),
    Job(4 * KIB, "PUT", 32): (10, 2),
    Job(64 * KIB, "GET", 32): (4, 2),
    Job(64 * KIB, "PUT", 32): (5, 2),
    Job(32 * MIB, "GET", 4): (2, 1),
    Job(32 * MIB, "PUT", 4): (2, 1),
}
SECURE_COSTS_MAX = {LARGE_READS: 0.25, LARGE_WRITES: 0.25, READS: 0.15, WRITES: 0.15}
ENDURANCE_S, KEPT_MIN = 600, 0.9


@contextmanager
def shoal(*flags: str) -> Iterator[Cluster]:
    """Its pool `data` is in 4+2."""
    with Cluster("--data-layout", "4+2", "--osd-size", "8G", *flags) as cluster:
        nodes.settle(cluster)
        yield cluster


@contextmanager
def shoal_with_image(wire: str, scale: float) -> Iterator[Cluster]:
    """It has `copies/image` on three copies, filled."""
    with shoal("--processes", "--wire", wire) as cluster:
        ok(cluster.shoal("pool", "create", "copies", "--layout", "3x"))
        add_image(cluster, "copies/image", scale)
        yield cluster


def image_mib(scale: float) -> int:
    return max(64, round(DATA_MIB * scale))


def add_image(cluster: Cluster, image: str, scale: float) -> None:
    ok(cluster.shoal("image", "create", image, "--size", f"{image_mib(scale)}M"))
    fill(cluster, image)
    nodes.settle(cluster)


def block(seconds: float, scale: float) -> list[Table]:
    """Images, against Ceph."""
    rates = Duel("Ceph")
    costs = Table("Server CPU for each operation, on 3x", "Shoal", "Ceph", "Ratio", "Aim")
    with Ceph() as ceph, shoal_with_image("crc", scale) as cluster:
        rates.caption = f"{ceph.version()}. Medians of three turns of {seconds:g} s."
        ceph.create_images(image_mib(scale))
        add_image(cluster, "data/image", scale)
        layouts = [("3x", "copies/image", "rbd/copies"), ("4+2", "data/image", "rbd/coded")]
        for column, (layout, our_image, their_image) in enumerate(layouts):
            fill(ceph, their_image)
            for job, aims in BLOCK_AIMS.items():
                sides = [on_image(cluster, our_image, job), on_image(ceph, their_image, job)]
                ours, theirs = in_turns(f"{layout}, {job}", sides, seconds)
                rates.add(f"{layout}, {job}", job, ours, theirs, aims[column])
                if layout == "3x" and job in CPU_AIMS:
                    each = [side.server_cpu_s_each for side in (ours, theirs)]
                    ratio, aim = each[1] / each[0], CPU_AIMS[job]
                    times = [f"{one * 1e6:,.0f} µs" for one in each]
                    costs.row(job, *times, costs.judge(f"{ratio:.2f}", ratio >= aim), aim)
    return [rates, costs]


def s3(seconds: float, scale: float) -> list[Table]:
    """S3 in 4+2, against Ceph."""
    table = Duel("Ceph")
    with Ceph() as ceph, shoal("--processes", "--wire", "crc") as cluster:
        table.caption = f"{ceph.version()}. Medians of three turns of {seconds:g} s."
        ceph.serve_s3()
        for job, (aim, _) in S3_AIMS.items():
            sides = [on_s3(site, job, scale) for site in (cluster, ceph)]
            ours, theirs = in_turns(str(job), sides, seconds)
            table.add(str(job), job, ours, theirs, aim)
    return [table]


def minio(seconds: float, scale: float) -> list[Table]:
    """S3 in 4+2 from one process, against MinIO."""
    table = Duel("MinIO")
    with Minio() as peer, shoal() as cluster:
        table.caption = f"{peer.version()}. Medians of three turns of {seconds:g} s."
        for job, (_, aim) in S3_AIMS.items():
            _, load = on_s3(peer, job, scale)

            def uncached(seconds: float, load: Load = load) -> Figures:
                peer.drop_cache()
                return load(seconds)

            sides = [on_s3(cluster, job, scale), (peer, uncached if job.size >= MIB else load)]
            ours, theirs = in_turns(str(job), sides, seconds)
            table.add(str(job), job, ours, theirs, aim)
    return [table]


def secure(seconds: float, scale: float) -> list[Table]:
    """What encryption on the wire costs."""
    table = Table("Load, on 3x", "`crc`", "`secure`", "Cost", "Aim")
    with shoal_with_image("crc", scale) as first, shoal_with_image("secure", scale) as second:
        for job, most in SECURE_COSTS_MAX.items():
            sides = [on_image(cluster, "copies/image", job) for cluster in (first, second)]
            plain, sealed = in_turns(str(job), sides, seconds)
            cost = 1 - sealed.per_s / plain.per_s
            verdict = table.judge(f"{cost:.0%}", cost <= most)
            table.row(job, job.rate(plain), job.rate(sealed), verdict, f"{most:.0%}")
    return [table]


def endurance(_seconds: float, scale: float) -> list[Table]:
    """Ten minutes of small writes."""
    table = Table("Load, on 3x", "First tenth", "The rest", "Slowest tenth", "Kept", "Aim")
    tenth_ms = round(ENDURANCE_S * scale * 100)
    with shoal_with_image("crc", scale) as cluster:
        log = ["--write_iops_log=rate", f"--log_avg_msec={tenth_ms}"]
        fio(cluster, "copies/image", WRITES, "--time_based", f"--runtime={10 * tenth_ms}ms", *log)
        lines = (cluster.folder / "rate_iops.1.log").read_text().splitlines()
    first, *rest = (int(line.split(",")[1]) for line in lines[:10])
    kept = statistics.mean(rest) / first
    rates = [f"{rate:,.0f}/s" for rate in (first, statistics.mean(rest), min(first, *rest))]
    table.row(WRITES, *rates, table.judge(f"{kept:.0%}", kept >= KEPT_MIN), f"{KEPT_MIN:.0%}")
    table.caption = f"One run of {tenth_ms / 100:g} s."
    return [table]
