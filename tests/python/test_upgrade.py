"""A rolling upgrade of real nodes, some of which pose as a later release."""

import contextlib
import hashlib
import re
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

from harness import Site, binary, ok, refusal, wait_until
from harness.nodes import found, is_whole, node_flags
from harness.status import is_clean
from harness.waiting import PATIENCE_S

# Only a debug build heeds it.
NEW = {"SHOAL_POSE_AS": "9.0.0:1-2"}
OLD: dict[str, str] = {}
TOO_OLD = "needs format level 2, .* up to level 1: run release 9.0.0 or later"


class Nodes:
    """Three nodes, each of which can be restarted as either release."""

    def __init__(self, site):
        self.site, self.servers = site, {}
        self.token = found(site)
        for name in "bc":
            ok(site.shoal("node", "join", self.token, *node_flags(name), "--no-run"))
        site.kill()
        for name in "abc":
            self.start(name, OLD)
        wait_until(lambda: is_whole(site, 3), "the nodes")
        ok(site.shoal("pool", "create", "data"))

    def start(self, name, release):
        command = [binary(), "node", "run", "--dir", name]
        self.servers[name] = self.site.launch(command, release, lambda: True)

    def stop(self, name):
        assert self.servers[name].stop() == 0

    def restart(self, name, release):
        self.stop(name)
        self.start(name, release)
        self.await_release(name, release)

    def await_release(self, name, release):
        def is_back():
            assert self.servers[name].exit_code() is None
            nodes = {node["name"]: node for node in self.site.json("versions")["nodes"]}
            has_reported = (nodes[name]["release"] == "9.0.0") == (release == NEW)
            return has_reported and is_whole(self.site, 3) and is_clean(self.site.json("status"))

        wait_until(is_back, f"node {name}")

    def outlook(self):
        upgrade = self.site.json("upgrade", "status")
        codes = [message["code"] for message in self.site.json("status")["messages"]]
        notes = [code for code in codes if code in ("mixed_versions", "upgrade_unfinalized")]
        return upgrade["stage"], upgrade["level"], upgrade["can_roll_back"], notes

    def files(self, name):
        """When each file of its directory and its disk was last changed."""
        paths = [path for top in (name, f"{name}-disk") for path in self.paths(top)]
        assert any(path.name == "monitor.ledger" for path in paths)
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}

    def paths(self, top):
        return [path for path in (self.site.folder / top).rglob("*") if path.is_file()]

    def noted_level(self, name):
        note = tomllib.loads((self.site.folder / name / "level.toml").read_text())
        return note["cluster"]["level"]


def contents(number):
    return hashlib.sha256(str(number).encode()).hexdigest() * 100


@contextlib.contextmanager
def load(site):
    """Clients of the old release write and read all the time, and the first error is raised.
    It gives a function that waits for more of that."""
    written, done = [], threading.Event()

    def check(number):
        assert ok(site.shoal("object", "-p", "data", "get", number, "-")) == contents(number)

    def work():
        while not done.is_set():
            number = len(written)
            ok(site.shoal("object", "-p", "data", "put", number, "-", stdin=contents(number)))
            check(number // 2)
            written.append(number)

    def progress():
        count = len(written)
        wait_until(lambda: worker.result() if worker.done() else len(written) > count + 1, "load")

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            yield progress
        finally:
            done.set()
        worker.result(PATIENCE_S)
    assert sorted(map(int, ok(site.shoal("object", "-p", "data", "ls")).split())) == written
    for number in written[:: len(written) // 20 + 1]:
        check(number)


def test_nodes_upgrade_under_load_and_roll_back_until_the_upgrade_is_finalized():
    with Site() as site:
        nodes = Nodes(site)
        assert nodes.outlook() == ("settled", 1, False, [])
        assert not site.json("upgrade", "finalize")["changed"]
        with load(site) as progress:
            for name in "abc":
                progress()
                nodes.restart(name, NEW)
            assert nodes.outlook() == ("unfinalized", 1, True, ["upgrade_unfinalized"])
            assert "--yes" in refusal(site.shoal("upgrade", "finalize"))

            progress()
            nodes.restart("b", OLD)
            assert nodes.outlook() == ("mixed", 1, True, ["mixed_versions"])
            assert "upgrade b, one at a time" in ok(site.shoal("upgrade", "status"))
            assert "release of b (" in refusal(site.shoal("upgrade", "finalize", "--yes"))
            progress()
            nodes.restart("b", NEW)

            # One node is down meanwhile, so only the monitors can tell it.
            nodes.stop("c")
            assert site.json("upgrade", "finalize", "--yes")["level"] == 2
            assert nodes.outlook() == ("settled", 2, False, [])
            assert site.json("audit")["entries"][-1]["action"] == "upgrade finalize, to level 2"
            for noted in (1, 2):
                assert nodes.noted_level("c") == noted
                before = nodes.files("c")
                assert re.search(TOO_OLD, refusal(site.shoal("node", "run", "--dir", "c")))
                assert nodes.files("c") == before
                nodes.start("c", NEW)
                nodes.await_release("c", NEW)
                wait_until(lambda: nodes.noted_level("c") == 2, "the node to note the level")
                progress()
                nodes.stop("c")

            assert re.search(
                TOO_OLD, refusal(site.shoal("node", "join", nodes.token, *node_flags("d")))
            )
            assert not nodes.paths("d-disk")

        ok(site.shoal("upgrade", "finalize", "--shut-out-old-clients", "--yes"))
        get = ("object", "-p", "data", "get", 0, "-")
        assert re.search(TOO_OLD, refusal(site.shoal(*get)))
        site.env |= NEW
        assert ok(site.shoal(*get)) == contents(0)

        site.kill()
        del site.env["SHOAL_POSE_AS"]
        for command in (
            ("node", "run"),
            ("cluster", "rebuild-quorum", "--yes"),
            ("osd", "add", "another-disk"),
        ):
            assert re.search(TOO_OLD, refusal(site.shoal(*command, "--dir", "c")))


def test_a_cluster_that_is_wholly_stopped_can_be_rolled_back():
    with Site() as site:
        found(site)
        for release, newest in ((NEW, 2), (OLD, 1)):
            site.kill()

            def has_reported(newest=newest):
                return is_whole(site, 1) and site.json("versions")["newest_level"] == newest

            site.launch([binary(), "node", "run", "--dir", "a"], release, has_reported)
