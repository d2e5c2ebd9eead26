"""A cluster made as on real hosts, by `cluster init` and `node join`."""

import random
import socket

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from harness import Site, ok, refusal, trees, wait_until


def free_address():
    """Below the ports that the kernel gives to outgoing connections, and those that `dev` takes,
    so that it is still free after a restart."""
    for port in UNUSED_PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return f"127.0.0.1:{port}"
    raise OSError("no port is free")


UNUSED_PORTS = iter(random.sample(range(8000, 10_000), 2000))


def node_flags(name):
    place = ["--dir", name, "--host", name, "--address", free_address()]
    return [*place, "--osd", f"{name}-disk,size=1G", "--allow-boot-disk"]


def is_whole(site, nodes):
    if site.shoal("status").returncode != 0:
        return False
    status = site.json("status")
    up = [osd for osd in status["osds"] if osd["liveness"] == "up"]
    in_quorum = [monitor for monitor in status["monitors"] if monitor["in_quorum"]]
    return len(up) == nodes and len(in_quorum) == min(nodes, 3)


def answers(site):
    try:
        return site.s3().list_buckets()
    except (BotoCoreError, ClientError):
        return False


def found(site, *flags):
    """Starts the first node, and returns a token for the others."""
    site.env["SHOAL_CONF"] = str(site.folder / "a/client.toml")
    site.serve("cluster", "init", *node_flags("a"), *flags, until=lambda: is_whole(site, 1))
    return ok(site.shoal("cluster", "token")).strip()


@pytest.mark.parametrize("wire", ["secure", "crc"])
def test_three_hosts_make_a_cluster_that_serves_s3_and_survives_a_crash(wire):
    with Site() as site:
        gateway = free_address()
        token = found(site, "--wire", wire)
        site.serve("node", "join", token, *node_flags("b"), "--s3", gateway)
        site.serve("node", "join", token, *node_flags("c"), until=lambda: is_whole(site, 3))
        assert sorted(osd["host"] for osd in site.json("osd", "tree")["osds"]) == ["a", "b", "c"]
        ok(site.shoal("pool", "create", "meta"))
        ok(site.shoal("pool", "create", "data"))
        [key] = site.json("user", "create", "first")["keys"]
        site.env |= {
            "AWS_ENDPOINT_URL": f"http://{gateway}",
            "AWS_ACCESS_KEY_ID": key["access_key"],
            "AWS_SECRET_ACCESS_KEY": key["secret_key"],
            "AWS_REGION": "us-east-1",
        }

        def serves():
            return is_whole(site, 3) and answers(site) and site.json("status")["health"] == "ok"

        wait_until(serves, "the gateway")
        sent = trees.sample(site.folder / "sent")
        ok(site.aws("s3", "mb", "s3://real"))
        ok(site.aws("s3", "sync", sent, "s3://real"))

        site.kill()
        for name in "cba":
            site.serve("node", "run", "--dir", name)
        wait_until(serves, "the gateway")

        ok(site.aws("s3", "sync", "s3://real", "received"))
        assert trees.differences(sent, site.folder / "received") == []


def test_a_disk_that_is_foreign_or_in_use_is_refused_and_left_as_it_was():
    with Site() as site:
        join = ["node", "join", found(site), "--no-run"]
        (site.folder / "b-disk").mkdir()
        (site.folder / "b-disk/thesis").write_text("my only copy")
        assert "b-disk" in refusal(site.shoal(*join, *node_flags("b")))
        assert trees.files(site.folder / "b-disk") == ["thesis"]
        assert (site.folder / "b-disk/thesis").read_text() == "my only copy"

        assert "a-disk" in refusal(site.shoal(*join, *node_flags("c"), "--osd", "a-disk"))
        assert [osd["host"] for osd in site.json("osd", "tree")["osds"]] == ["a"]


def test_a_node_is_never_founded_twice():
    with Site() as site:
        found(site)
        identity = site.json("status")["cluster"]
        site.kill()
        site.shoal("cluster", "init", *node_flags("a"), "--no-run")
        site.serve("node", "run", "--dir", "a", until=lambda: is_whole(site, 1))
        assert site.json("status")["cluster"] == identity
