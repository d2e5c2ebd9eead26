"""`shoal object bench` as a campaign's load."""

import re
import time

from harness import Cluster, wait_until
from harness.waiting import PATIENCE_S

FILL_S_MAX = 3600
TICK = re.compile(r"^ *\d+ +(\d+) +\d+ +[\d.]+ +[\d.-]+\n", re.MULTILINE)
FIGURE = re.compile(r"^([^:\n]+): +([\d.]+)$", re.MULTILINE)


def figures(output: str) -> dict[str, float]:
    """The summary by its labels, which are those of `rados bench`."""
    return {label: float(number) for label, number in FIGURE.findall(output)}


def fill(cluster: Cluster, run: str, objects: int, size: int) -> None:
    """Stores objects that `Bench.reader` can read."""
    flags = ["-b", size, "-t", 32, "--max-objects", objects, "--no-cleanup", "--run-name", run]
    command = ["object", "-p", "data", "bench", FILL_S_MAX, "write", *flags]
    done = cluster.shoal(*command, timeout=FILL_S_MAX + PATIENCE_S)
    if figures(done.stdout).get("Total writes made") != objects or done.returncode != 0:
        raise RuntimeError(f"cannot store {objects} objects: {done.stderr}")


class Bench:
    """A run in the background. It ends with the cluster, if not before."""

    def __init__(self, cluster: Cluster, seconds: float, *arguments: object) -> None:
        self._seconds, self._began = seconds, time.monotonic()
        where = ["--conf", cluster.env["SHOAL_CONF"], "object", "-p", "data"]
        self._process = cluster.serve(*where, "bench", f"{seconds:.3f}", *arguments)

    @classmethod
    def writer(
        cls, cluster: Cluster, seconds: float, objects: int, size: int, depth: int
    ) -> "Bench":
        """Overwrites objects of its own."""
        run = ["--run-name", f"writer-{time.monotonic_ns()}", "--no-cleanup"]
        load = ["-b", size, "-t", depth, "--max-objects", objects, "--overwrite"]
        return cls(cluster, seconds, "write", *run, *load)

    @classmethod
    def reader(cls, cluster: Cluster, seconds: float, run: str, depth: int) -> "Bench":
        """Reads at random what `fill` stored, and compares every byte."""
        return cls(cluster, seconds, "rand", "--run-name", run, "-t", depth)

    def is_running(self) -> bool:
        return self._process.exit_code() is None

    def seconds_left(self) -> float:
        """At least."""
        return self._began + self._seconds - time.monotonic()

    def rates(self) -> list[int]:
        """Requests answered in each whole second so far."""
        totals = [int(total) for total in TICK.findall(self._output())]
        return [after - before for before, after in zip([0, *totals], totals, strict=False)]

    def wait_for_rate(self) -> None:
        wait_until(lambda: any(self.rates()) or not self.is_running(), "the load to begin")

    def wait(self) -> None:
        patience = max(0, self.seconds_left()) + PATIENCE_S
        wait_until(lambda: not self.is_running(), "the load to end", patience)

    def kill(self) -> None:
        self._process.kill()

    def errors(self) -> list[str]:
        """A run ends at its first error."""
        code = self._process.exit_code()
        return [f"exit code {code}: {self._output().splitlines()[-1:]}"] if code else []

    def figure(self, label: str) -> float:
        """Of a run that has ended. One that failed has no figures, and so meets no bound."""
        return float("nan") if self.errors() else figures(self._output())[label]

    def _output(self) -> str:
        return self._process.log.read_text(errors="replace")
