"""What scripts rely on: the `env` file, JSON, and exit codes."""

import json
import stat
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from harness import Cluster, Site, ok, refusal, trees, wait_until
from harness.status import await_status
from harness.trees import MIB


def test_the_env_file_is_private_and_a_shell_can_read_it(cluster):
    file = cluster.dir / "env"
    for secret in (file, Path(cluster.env["SHOAL_CONF"]), cluster.dir / "https.pem"):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    names = ["SHOAL_CONF", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    for name in [*names, "AWS_REGION", "ST_AUTH", "ST_USER", "ST_KEY", "SHOAL_HTTPS", "SHOAL_CA"]:
        seen = ok(cluster.run("env", "-i", "sh", "-c", f'. "$0" && printenv {name}', file))
        assert seen == cluster.env[name] + "\n"


def test_status_shows_the_cluster_that_dev_promises(cluster):
    status = await_status(cluster, lambda it: it["health"] == "ok", "full health")
    assert [monitor["in_quorum"] for monitor in status["monitors"]] == [True] * 3
    assert [osd["liveness"] for osd in status["osds"]] == ["up"] * 6
    layouts = {pool["name"]: pool["layout"] for pool in status["pools"]}
    assert layouts["meta"] == layouts["data"] == "3x"


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "df",
        "osd tree",
        "osd df",
        "pool ls",
        "user ls",
        "bucket class ls",
        "object lspools",
    ],
)
def test_a_command_that_prints_data_prints_json_under_both_spellings(cluster, command):
    for flags in (["--json"], ["--format", "json"]):
        data = json.loads(ok(cluster.shoal(*command.split(), *flags)))
        assert any(data.values() if isinstance(data, dict) else data)
    with pytest.raises(json.JSONDecodeError):
        json.loads(ok(cluster.shoal(*command.split())))


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("audit", "entries"),
        ("bench profiles", "names"),
        ("bucket class ls", "classes"),
        ("bucket ls", "buckets"),
        ("credential ls", "credentials"),
        ("fs ls", "file_systems"),
        ("iscsi target ls", "targets"),
        ("nfs export ls", "exports"),
        ("osd pool ls", "names"),
        ("pool ls", "pools"),
        ("user ls", "users"),
    ],
)
def test_a_list_is_a_field_of_an_object(cluster, command, key):
    assert isinstance(cluster.json(*command.split())[key], list)


def test_df_counts_three_copies_and_gives_their_space_back():
    with Cluster("--osds", 3, "--osd-size", "1 GiB") as cluster:

        def used():
            return cluster.json("df")["raw_used_bytes"]

        wait_until(lambda: cluster.json("df")["raw_total_bytes"] > 2049 * MIB, "every report")
        # The size is for data. A few KiB of metadata count on top.
        assert cluster.json("df")["raw_total_bytes"] // MIB == 3072
        before = used()
        trees.write_random(cluster.folder / "file", 20 * MIB)
        ok(cluster.shoal("object", "-p", "data", "put", "large", "file"))
        wait_until(lambda: 60 * MIB <= used() - before < 70 * MIB, "three copies to be counted")
        ok(cluster.shoal("object", "-p", "data", "rm", "large"))
        wait_until(lambda: used() < before + 10 * MIB, "the space to return")


def test_health_is_not_ok_while_a_node_is_dead_and_it_stays_dead():
    with Cluster("--processes") as cluster:
        wait_until(lambda: cluster.json("status")["health"] == "ok", "full health")
        before = set(cluster.processes())
        victim = cluster.node("node-5")
        assert victim in before
        cluster.kill_node("node-5")
        wait_until(lambda: cluster.json("status")["health"] != "ok", "the loss to be seen")
        assert set(cluster.processes()) == before - {victim}


def test_a_pool_is_destroyed_only_with_consent_and_its_objects_go_with_it(cluster):
    pool = cluster.json("pool", "create", "doomed", "--layout", "3x")
    assert (pool["name"], pool["layout"]) == ("doomed", "3x")
    ok(cluster.shoal("object", "-p", "doomed", "put", "k", "-", stdin="kept"))

    assert "--yes" in refusal(cluster.shoal("pool", "rm", "doomed"))
    assert ok(cluster.shoal("object", "-p", "doomed", "get", "k", "-")) == "kept"

    ok(cluster.shoal("pool", "rm", "doomed", "--yes"))
    assert "doomed" not in [pool["name"] for pool in cluster.json("pool", "ls")["pools"]]
    ok(cluster.shoal("pool", "create", "doomed"))
    assert cluster.json("object", "-p", "doomed", "ls") == []


def test_the_keys_of_a_new_user_work_until_it_is_removed(cluster):
    [key] = cluster.json("user", "create", "brief", "--display-name", "Brief")["keys"]
    s3 = cluster.s3(key["access_key"], key["secret_key"])
    assert s3.list_buckets()["Owner"]["DisplayName"] == "Brief"
    assert "brief" in refusal(cluster.shoal("user", "create", "brief"))
    assert key["secret_key"] not in ok(cluster.shoal("user", "ls", "--json"))

    def is_refused():
        try:
            return not s3.list_buckets()
        except ClientError as error:
            return error.response["Error"]["Code"] == "InvalidAccessKeyId"

    ok(cluster.shoal("user", "rm", "brief", "--yes"))
    wait_until(is_refused, "the gateway to forget the key")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "Usage"),
        ("frobnicate", "frobnicate"),
        ("status --frobnicate", "--frobnicate"),
        ("status --format yaml", "yaml"),
        ("dev --any-port", "--dir"),
        ("dev --any-port --dir d --osds 0", "--osds"),
        ("dev --any-port --dir d --osd-size lots", "lots"),
        ("dev --any-port --dir d --wire plain", "plain"),
        ("dev --any-port --dir d --data-layout 3", "--data-layout"),
        ("pool create p --layout 0x", "0x"),
        ("object ls", "-p"),
        ("user quota u --size lots", "none"),
        ("cluster init --dir d --address 127.0.0.1 --https 127.0.0.1", "--https-certificate"),
        ("node join not-a-token --dir d", "token"),
    ],
)
def test_wrong_usage_exits_with_two_and_makes_nothing(line, named):
    with Site() as site:
        completed = site.shoal(*line.split())
        assert (completed.returncode, completed.stdout) == (2, "")
        assert named in completed.stderr
        assert list(site.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("object -p nowhere ls", "nowhere"),
        ("object -p data stat nothing", "nothing"),
        ("object -p data put k no-file", "no-file"),
        ("pool rm nowhere --yes", "nowhere"),
        ("pool create wide --layout 7x", "7"),
        ("user info nobody", "nobody"),
        ("user suspend nobody", "nobody"),
        ("user key rm dev NOKEY", "no such access key"),
        ("bucket ls --user nobody", "nobody"),
        ("bucket info nowhere", "nowhere"),
        ("bucket quota nowhere --size 1G", "nowhere"),
        ("bucket class add COLD --pool nowhere", "nowhere"),
        ("bucket class add cold --pool data", "capitals"),
        ("bucket class rm STANDARD", "always there"),
        ("--conf no-file status", "no-file"),
    ],
)
def test_a_failure_exits_with_one_and_names_its_cause(cluster, line, named):
    completed = cluster.shoal(*line.split(), "--json")
    assert named in refusal(completed)
    assert completed.stdout == ""


def test_a_client_file_saved_by_another_editor_works_and_a_broken_one_is_named(cluster):
    text, file = Path(cluster.env["SHOAL_CONF"]).read_bytes(), cluster.folder / "edited.toml"
    file.write_bytes(b"\xef\xbb\xbf" + text.strip().replace(b"\n", b"\r\n"))
    assert cluster.json("--conf", file, "status")["osds"]
    for broken in (b"", text[: len(text) // 2], trees.content("conf", 1000)):
        file.write_bytes(broken)
        assert str(file) in refusal(cluster.shoal("--conf", file, "status"))


def test_a_command_gives_up_on_a_cluster_that_is_down():
    with Cluster("--osds", 3) as cluster:
        cluster.kill()
        assert "monitor" in refusal(cluster.shoal("status", "--timeout", 1))
