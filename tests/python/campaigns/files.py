"""Real programs on a mount: a C build, git, rsync and PostgreSQL, which meets a failover."""

import os
import pwd
import re
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from campaigns import nodes
from campaigns.report import Report
from harness import Cluster, ok, trees
from harness.mounts import mounted, new_file_system, server_node

ROOT = Path(__file__).parents[3]
PATIENCE_S = 1800
STALL_S_MAX = 5
BALANCED = """select (select sum(abalance) from pgbench_accounts) = sum(delta), count(*)
from pgbench_history"""
ROUND_TRIP = r"""#include <string.h>
#include "lib/zstd.h"
int main(void) {
    static char text[9999] = "text", packed[999], back[9999];
    size_t size = ZSTD_compress(packed, sizeof packed, text, sizeof text, 3);
    return ZSTD_decompress(back, sizeof back, packed, size) != sizeof text || strcmp(back, text);
}
"""


def postgres() -> Path | None:
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def obstacle() -> str | None:
    if postgres() and shutil.which("rsync") and os.geteuid() == 0:
        return None
    return "needs root, and Debian's postgresql and rsync"


def run(report: Report, scale: float) -> None:
    with Cluster("--processes", "--osd-size", "4G") as cluster:
        name = new_file_system(cluster)
        with mounted(cluster, name) as one, mounted(cluster, name) as two:
            work = Work(report, cluster, name, one.path, two.path)
            work.build()
            work.git()
            work.rsync()
            work.failover()
            work.database(max(5, round(30 * scale)))
        report.none("problems that `fs check` finds", cluster.json("fs", "check", name)["problems"])


class Work:
    """What one mount has written is checked through the other. A failed command ends the run."""

    def __init__(self, report: Report, cluster: Cluster, name: str, one: Path, two: Path) -> None:
        self._report, self._cluster, self._name = report, cluster, name
        self._one, self._two = one, two

    def _run(self, *command: object) -> str:
        return ok(self._cluster.run(*command, timeout=PATIENCE_S))

    @contextmanager
    def _timed(self, label: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._report.figure(label, time.monotonic() - started, "s")

    def build(self) -> None:
        self._report.section("The zstd library, from the source that Cargo has fetched")
        home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
        with self._timed("tar -x"):
            self._run("tar", "-C", self._one, "-xf", max(home.glob("registry/cache/*/zstd-sys-*")))
        [source] = self._one.glob("zstd-sys-*/zstd")
        (source / "main.c").write_text(ROUND_TRIP)
        script = """cd "$1"
            ls lib/common/*.c lib/*compress/*.c | xargs -P2 -n1 cc -DZSTD_DISABLE_ASM -c
            ar rs libzstd.a *.o; cc main.c libzstd.a -o main"""
        with self._timed("cc and ar"):
            self._run("sh", "-ec", script, "build", source)
        self._run(self._two / source.relative_to(self._one) / "main")

    def git(self) -> None:
        self._report.section("This repository")
        with self._timed("git clone"):
            self._run("git", "clone", "--no-local", ROOT, self._one / "clone")
        with self._timed("git gc"):
            self._run("git", "-C", self._two / "clone", "gc")
        self._run("git", "-C", self._one / "clone", "fsck", "--full")
        changed = self._run("git", "-C", self._two / "clone", "status", "--porcelain")
        self._report.none("files that differ", changed.splitlines())

    def rsync(self) -> None:
        source = Path("/usr/include/linux")
        self._report.section(f"{source}, {sum(1 for _ in source.rglob('*'))} entries")
        with self._timed("rsync -a"):
            self._run("rsync", "-a", source, self._one)
        with self._timed("the same again, comparing contents"):
            changes = self._run("rsync", "-acin", source, self._two)
        differences = trees.differences(source, self._two / source.name)
        self._report.none("files that differ", changes.splitlines() + differences)

    def failover(self) -> None:
        self._report.section("Both mounts make small files, through kill -9 of the server's node")
        ends = time.monotonic() + 2 * STALL_S_MAX

        def write(folder: Path) -> list[float]:
            folder.mkdir()
            times = [time.monotonic()]
            while times[-1] < ends:
                (folder / str(len(times))).write_bytes(trees.content(len(times), 5000))
                times.append(time.monotonic())
            return [after - before for before, after in pairwise(times)]

        with ThreadPoolExecutor() as threads:
            loads = threads.map(write, [self._one / "a", self._two / "b"])
            time.sleep(STALL_S_MAX / 2)
            node = server_node(self._cluster, self._name)
            name = Path(node.cmdline()[-1]).name
            node.kill()
            waits = list(loads)
        self._report.at_most("the longest", max(map(max, waits)), STALL_S_MAX, "s")
        wrong = [
            f"{folder}/{number}"
            for folder, made in zip([self._two / "a", self._one / "b"], waits, strict=True)
            for number in range(1, len(made) + 1)
            if (folder / str(number)).read_bytes() != trees.content(number, 5000)
        ]
        self._report.none(f"wrong among {sum(map(len, waits))} files", wrong)
        nodes.restart(self._cluster, name)
        nodes.settle(self._cluster)

    def database(self, seconds: int) -> None:
        self._report.section("PostgreSQL under pgbench, through kill -9 of the server's node")
        nobody = pwd.getpwnam("nobody")
        home = self._one / "postgres"
        home.mkdir()
        os.chown(home, nobody.pw_uid, nobody.pw_gid)

        def command(program: str, *args: object) -> list[object]:
            user = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
            return ["env", "-C", home, "setpriv", *user, f"{postgres()}/{program}", *args]

        def client(program: str, *args: object) -> str:
            return self._run(*command(program, "-h", home, *args, "postgres"))

        def is_ready() -> bool:
            return self._cluster.run(*command("pg_isready", "-h", home)).returncode == 0

        serve = command("postgres", "-D", "data", "-k", home, "-h", "")
        with self._timed("initdb"):
            self._run(*command("initdb", "--data-checksums", "--locale=C", "data"))
        server = self._cluster.launch(serve, {}, is_ready)
        client("pgbench", "--initialize", "--scale=5")
        with ThreadPoolExecutor(1) as threads:
            load = threads.submit(client, "pgbench", "-c4", f"-T{seconds}", "--log")
            time.sleep(seconds / 3)
            server_node(self._cluster, self._name).kill()
            done = int(re.findall(r"actually processed: (\d+)", load.result())[0])
        logs = [log.read_text().splitlines() for log in home.glob("pgbench_log.*")]
        longest_s = max(int(line.split()[2]) for log in logs for line in log) / 1e6
        self._report.figure("transactions", done / seconds, "a second")
        self._report.at_most("the longest", longest_s, STALL_S_MAX, "s")

        # It must recover from its own log.
        server.kill()
        server = self._cluster.launch(serve, {}, is_ready)
        found = client("psql", "-Atc", BALANCED).strip()
        self._report.none("wrong totals after a crash", [] if found == f"t|{done}" else [found])
        self._run(*command("pg_ctl", "stop", "-D", "data"))
        server.wait()
        self._run(f"{postgres()}/pg_checksums", "--check", self._two / "postgres/data")
