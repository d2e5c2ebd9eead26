"""Stock iSCSI initiators, pointed at a cluster's gateways, and the results of iscsi-test-cu."""

import re
import shutil
import tomllib
from dataclasses import dataclass, field

from harness.cluster import Cluster
from harness.site import Site, ok

TOOLS = ["iscsi-test-cu", "iscsi-ls", "iscsi-inq", "qemu-img", "qemu-io"]
PREFIX = "iqn.2026-01.test.shoal"
# What a test says when it leaves out all or part of its work. The suite counts it as passed.
SKIP = re.compile(r"\[SKIPP(?:ED|ING)\]|Skipping test|is not removable|does not claim", re.I)


@dataclass
class Tally:
    """The names of tests, as `Suite.Test`."""

    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    output: str = field(default="", repr=False)


def obstacle() -> str | None:
    missing = [tool for tool in TOOLS if shutil.which(tool) is None]
    return f"needs {', '.join(missing)}: .ci/run names the packages" if missing else None


def portals(cluster: Cluster) -> list[str]:
    """Of every gateway, the first one first."""
    nodes = [tomllib.loads(it.read_text()) for it in sorted(cluster.dir.glob("*/node.toml"))]
    return [node["iscsi"] for node in nodes if "iscsi" in node]


def at_second_gateway(cluster: Cluster, url: str) -> str:
    first, second = portals(cluster)
    return url.replace(first, second)


def add(cluster: Cluster, name: str, size: str, *rules: object) -> str:
    """Makes the image data/NAME and a target for it, and returns its URL at the first gateway."""
    ok(cluster.shoal("image", "create", f"data/{name}", "--size", size))
    target = f"{PREFIX}:{name}"
    ok(cluster.shoal("iscsi", "target", "add", target, "--image", f"data/{name}", *rules))
    return f"iscsi://{cluster.env['SHOAL_ISCSI']}/{target}/0"


def run_suite(site: Site, tests: str, *urls: str, timeout: float = 900) -> Tally:
    """Runs families, suites or tests, parted by commas. A second URL is a second path."""
    command = ["iscsi-test-cu", "--dataloss", "--Verbose-scsi", "--test", tests, *urls]
    output = site.run(*command, timeout=timeout).stdout
    tally, suite = Tally(output=output), ""
    for kind, name, text in re.findall(
        r"^ *(Suite|Test): (\S+)(.*?)(?=^ *(?:Suite|Test|Run Summary):)", output, re.S | re.M
    ):
        if kind == "Suite":
            suite = name
        elif re.search(r"(?:^|\.\.\.)FAILED$", text, re.M):
            tally.failed.append(f"{suite}.{name}")
        else:
            (tally.skipped if SKIP.search(text) else tally.passed).append(f"{suite}.{name}")
    counts = re.findall(r"^ +tests +\d+ +(\d+) +\d+ +(\d+)", output, re.M)
    ran, failed = (sum(int(count[place]) for count in counts) for place in (0, 1))
    found = (len(tally.passed + tally.skipped + tally.failed), len(tally.failed))
    assert ran > 0, output[-4000:]
    assert found == (ran, failed), output[-4000:]
    return tally
