"""`shoal pool`: what it takes, what it refuses, and what it says."""

import pytest

from harness import Cluster, Site, ok, refusal, wait_until


def test_a_pool_shows_the_settings_that_it_was_given(cluster: Cluster) -> None:
    osd = cluster.json("status")["osds"][0]
    under = f"rack={osd['rack']}"
    flags = ["--class", osd["class"], "--under", under, "--compression", "zstd"]
    pool = cluster.json("pool", "create", "bound", *flags)
    assert (pool["class"], pool["under"], pool["compression"]) == (osd["class"], under, "zstd")
    row = next(line for line in ok(cluster.shoal("pool", "ls")).splitlines() if "bound" in line)
    assert {under, "zstd"} <= set(row.split())
    assert cluster.json("pool", "set", "bound", "--compression", "none")["compression"] == "none"
    pool = cluster.json("pool", "convert", "bound", "--class", "any", "--under", "any")
    assert (pool["class"], pool["under"], pool["conversion"]) == (None, None, None)
    ok(cluster.shoal("pool", "rm", "bound", "--yes"))


def test_a_pool_is_not_removed_while_nobody_can_tell_who_uses_it() -> None:
    with Cluster("--osds", 3) as cluster:
        ok(cluster.shoal("pool", "create", "unused"))
        cluster.kill()
        for number in [1, 2, 3]:
            node = cluster.dir / f"node-{number}"
            cluster.take_away(node / "osd")
            cluster.serve("node", "run", "--dir", node)
        remove = ["pool", "rm", "unused", "--yes"]
        wait_until(
            lambda: "needs --force" in refusal(cluster.shoal(*remove, "--timeout", 2)),
            "the monitors to answer, and not `meta`",
        )
        ok(cluster.shoal(*remove, "--force"))
        assert "unused" not in [pool["name"] for pool in cluster.json("pool", "ls")["pools"]]


def test_two_copies_say_what_they_give_up_and_three_say_nothing(cluster: Cluster) -> None:
    for layout, is_warned in [("2x", True), ("3x", False)]:
        completed = cluster.shoal("pool", "create", "few", "--layout", layout)
        ok(completed)
        assert ("writes to its groups wait" in completed.stderr) == is_warned
        ok(cluster.shoal("pool", "rm", "few", "--yes"))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("create p --layout 6+2", "add 2 more"),
        ("create p --stripe-unit 16k", "no stripe unit"),
        ("create p --under rack=nowhere", "rack=nowhere"),
        ("convert data --layout 8+3", "add 5 more"),
        ("convert meta --layout 4+2", "need copies"),
        ("convert nowhere --layout 4+2", "nowhere"),
        ("set data --former-min-size 1", "no groups of a former layout"),
    ],
)
def test_what_cannot_be_is_refused_with_the_reason(cluster: Cluster, line: str, named: str) -> None:
    assert named in refusal(cluster.shoal("pool", *line.split()))


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("pool create p --layout 17+2", "16+4"),
        ("pool create p --layout 4+2 --stripe-unit 12k", "power of two"),
        ("pool create p --under row=1", "rack=NAME"),
        ("pool create p --compression gzip", "zstd"),
        ("pool convert p", "--layout"),
        ("pool convert p --class tape", "or any"),
        ("dev --any-port --dir d --osds 5 --data-layout 4+2", "--osds 6"),
    ],
)
def test_wrong_usage_is_named(line: str, named: str) -> None:
    with Site() as site:
        completed = site.shoal(*line.split())
        assert (completed.returncode, completed.stdout) == (2, "")
        assert named in completed.stderr


def test_a_conversion_outlives_its_command_and_a_crash_and_is_followed_again() -> None:
    with Cluster("--data-layout", "3x") as cluster:
        (cluster.folder / "file").write_bytes(body := bytes(range(256)) * 1000)
        ok(cluster.shoal("object", "-p", "data", "put", "kept", "file"))
        convert = ["pool", "convert", "data", "--layout", "4+2"]
        assert cluster.json(*convert, "--no-wait")["conversion"]["former_layout"] == "3x"
        cluster.kill()
        cluster.start()
        pool = cluster.json(*convert)
        assert (pool["layout"], pool["min_size"], pool["conversion"]) == ("4+2", 5, None)
        assert {pg["layout"] for pg in cluster.json("pg", "ls", "-p", "data")["pgs"]} == {"4+2"}
        ok(cluster.shoal("object", "-p", "data", "get", "kept", "copy"))
        assert (cluster.folder / "copy").read_bytes() == body
