"""The loads: fio through librbd, and `shoal bench` through S3. Every side gets the same."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

from contest.turns import Figures, Load
from harness import Cluster, Site, block, ok

KIB, MIB = 1 << 10, 1 << 20
# More than the memory of all six of Shoal's OSDs.
DATA_MIB = 2048
OBJECTS_MAX = 10_000
TIMEOUT_S = 1800
NAMES = (f"run{number}" for number in itertools.count())


@dataclass(frozen=True)
class Job:
    size: int
    verb: str
    depth: int

    def __str__(self) -> str:
        size = f"{self.size // MIB} MiB" if self.size >= MIB else f"{self.size // KIB} KiB"
        verb = self.verb.replace("rand", "random ")
        return f"{size} {verb}, depth {self.depth}"

    def rate(self, figures: Figures) -> str:
        if self.size >= MIB:
            return f"{figures.per_s * self.size / MIB:,.0f} MiB/s"
        return f"{figures.per_s:,.0f}/s"


def fio(site: Site, image: str, job: Job, *options: str) -> dict[str, Any]:
    """With Shoal's libraries for a cluster of Shoal, and otherwise with Ceph's own."""
    pool, name = image.split("/")
    libraries = [f"LD_LIBRARY_PATH={block.libraries()}"] if isinstance(site, Cluster) else []
    target = ["--ioengine=rbd", f"--pool={pool}", f"--rbdname={name}", "--direct=1"]
    shape = [f"--rw={job.verb}", f"--bs={job.size}", f"--iodepth={job.depth}"]
    # Each turn must take other blocks, or a cache would hold them all.
    manner = ["--randrepeat=0", "--norandommap", "--lat_percentiles=1", "--output-format=json"]
    command = ["env", *libraries, "fio", "--name=job", *target, *shape, *manner, *options]
    output = ok(site.run(*command, timeout=TIMEOUT_S))
    found: dict[str, Any] = json.loads(output[output.index("{") :])["jobs"][0]
    if found["error"]:
        raise RuntimeError(f"fio failed on {image}: {found}")
    return dict(found["read" if "read" in job.verb else "write"])


def fill(site: Site, image: str) -> None:
    fio(site, image, Job(4 * MIB, "write", 8))


def on_image(site: Site, image: str, job: Job) -> tuple[Site, Load]:
    def load(seconds: float) -> Figures:
        found = fio(site, image, job, "--time_based", f"--runtime={seconds * 1000:.0f}ms")
        p999_ns = found["lat_ns"]["percentile"]["99.900000"]
        return Figures(found["total_ios"], found["iops"], p999_ns / 1e9)

    return site, load


def on_s3(site: Site, job: Job, scale: float) -> tuple[Site, Load]:
    """GETs pick among objects that the first run stores. Every PUT makes a new object, and nothing
    is deleted, since one side's collecting would disturb the other."""
    name, runs = next(NAMES), itertools.count()
    size = f"{job.size // MIB}m" if job.size >= MIB else f"{job.size // KIB}k"

    def load(seconds: float) -> Figures:
        if job.verb == "GET":
            data = [
                "--data-size",
                f"{DATA_MIB * scale:.0f}M",
                "--objects",
                int(OBJECTS_MAX * scale),
            ]
            data += ["--only", f"{size}-randread", "--name", name] + ["--filled"] * bool(next(runs))
        else:
            data = ["--data-size", "1T", "--only", f"{size}-write", "--name", next(NAMES)]
        timing = ["--seconds", seconds, "--warmup", 0, "--repeats", 1, "--depth", job.depth]
        done = site.shoal("bench", "s3", "--keep", "--json", *data, *timing, timeout=TIMEOUT_S)
        [found] = json.loads(ok(done))["jobs"]
        return Figures(found["operations"], found["operations_per_s"], found["latency_s"]["p999"])

    return site, load
