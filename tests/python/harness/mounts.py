"""File systems, mounted by `shoal fs mount`."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psutil import Process

from harness.cluster import Cluster
from harness.nodes import PATIENT
from harness.s3 import unique
from harness.server import Server
from harness.site import Site, binary, ok
from harness.waiting import wait_until


@dataclass
class Mount:
    path: Path
    server: Server


def obstacle() -> str | None:
    """Why nothing can be mounted here, if so."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "needs /dev/fuse"
    return None if shutil.which("fusermount3") else "needs fusermount3: .ci/run installs it"


def shoal_after(mounts: str, *args: object) -> list[object]:
    """The command `shoal ARGS`, after a script of mounts that no other process sees."""
    # Its copies of other tests' mounts would keep those from ending.
    script = f'umount -acl -t fuse.shoal; {mounts} && exec "$@"'
    return ["unshare", "--mount", "--propagation=private", "sh", "-c", script, "-", binary(), *args]


def new_file_system(site: Site, *flags: object) -> str:
    name = unique("files")
    ok(site.shoal("fs", "create", name, *flags))
    return name


@contextmanager
def temporary_file_system(site: Site, *flags: object) -> Iterator[str]:
    """For a shared cluster: the server of one that stayed would renew its seat for good."""
    name = new_file_system(site, *flags)
    yield name
    ok(site.shoal("fs", "rm", name, "--force", "--yes", *PATIENT))


def problems(site: Site, name: str) -> list[str]:
    """By `fs check`, which the server can mislead as it frees deleted files in its own time."""
    found: dict[str, Any] = {}

    def is_conclusive() -> bool:
        done = site.shoal("fs", "check", name, "--json")
        assert done.stdout, done.stderr
        found.update(json.loads(done.stdout))
        return not (found["problems"] and found["changed_meanwhile"])

    wait_until(is_conclusive, "a check that no write disturbs")
    return list(found["problems"])


def server_node(cluster: Cluster, name: str) -> Process:
    """The process that serves a file system, under `dev --processes`."""
    host, _, port = cluster.json("fs", "status", name)["server"].rpartition(":")
    nodes = map(cluster.node, ["node-4", "node-5"])
    address = (host, int(port))
    return next(node for node in nodes if any(it.laddr == address for it in node.net_connections()))


@contextmanager
def mounted(site: Site, source: str, *flags: object) -> Iterator[Mount]:
    """Leaving the block ends the mount's process, which frees whoever waits for it."""
    # Other users must be able to reach it, and removing the site must never descend into it.
    path = Path(tempfile.mkdtemp(prefix="shoal-mount-"))
    server = site.launch([binary(), "fs", "mount", source, path, *flags], site.env, lambda: True)

    def is_mounted() -> bool:
        assert server.exit_code() is None, f"the mount exited with {server.exit_code()}"
        return path.is_mount()

    try:
        wait_until(is_mounted, f"{source} to be mounted")
        yield Mount(path, server)
        if server.exit_code() is None and server.stop() != 0:
            raise AssertionError(f"the mount ended with {server.exit_code()}")
    finally:
        server.kill()
        site.run("fusermount3", "-uzq", path)
        path.rmdir()
