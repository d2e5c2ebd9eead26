"""A cluster made as on real hosts, by `cluster init` and `node join`."""

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from harness import Site, ok, refusal, trees, wait_until
from harness.nodes import found, free_address, is_whole, node_flags


def answers(site):
    try:
        return site.s3().list_buckets()
    except (BotoCoreError, ClientError):
        return False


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
