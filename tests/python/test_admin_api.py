"""The admin API: its guards, its accounts, and its operations."""

import json
import re
import tomllib

import pytest

from harness import Cluster, ok, refusal, wait_until
from harness.admin import Admin, Refused, admin_of
from harness.nodes import free_address
from harness.quorum import NO_QUORUM, with_quorum
from harness.s3 import new_bucket, unique

PAGE = b"<script>document.title = 'ran'</script>"
OPEN = {"live", "ready", "metrics", "describe", "logIn", "download"}


def refused(start):
    return pytest.raises(Refused, match=f"^{start}")


def status_with_quorum(admin, *request):
    answers = []

    def is_answered():
        answers.append(admin.fetch(*request))
        return answers[-1].status != 503 or NO_QUORUM not in answers[-1].json()["error"]

    wait_until(is_answered, f"a quorum to answer {request}")
    return answers[-1].status


def test_every_operation_but_the_open_ones_needs_a_login_and_refuses_other_sites(cluster):
    admin, stranger = admin_of(cluster), Admin(cluster.env["SHOAL_DASHBOARD"])
    for name, (method, template, _) in admin.operations.items():
        path = re.sub(r"\{\w+\}", "absent", template)
        for stranger.token in ("", "0" * 64):
            assert (stranger.fetch(method, path).status == 401) == (name not in OPEN), name
        if path.startswith("/api/"):
            gateway = cluster.env["AWS_ENDPOINT_URL"]
            assert admin.fetch(method, path, Origin=gateway).status == 403, name
            assert admin.fetch(method, path, Sec_Fetch_Site="same-site").status == 403, name
        if name not in ("logOut", "scrub"):
            assert status_with_quorum(admin, method, path, "{}") in (200, 400, 404), name
    admin("logOut")
    with refused("401"):
        admin("getStatus")


def test_bad_requests_are_told_why(cluster):
    admin = admin_of(cluster)
    for method, path, body, words in [
        ("GET", "/api/v1/nothing", None, "no such route"),
        ("GET", "/pages/absent.js", None, "no such route"),
        ("GET", "/api/v1/buckets?aftr=a", None, 'no parameter "aftr"'),
        ("GET", "/api/v1/buckets/%FF/objects", None, "not UTF-8"),
        ("DELETE", "/api/v1/buckets/b/objects", None, "`key`"),
        ("POST", "/api/v1/users", "{", "bad JSON"),
        ("POST", "/api/v1/users", '{"id": "a", "emial": ""}', "`emial`"),
        ("POST", "/api/v1/users", " " * 20_000, "longer than"),
        ("POST", "/api/v1/pools", '{"name": "p", "layout": "three"}', "3x"),
        ("POST", "/api/v1/buckets", '{"name": "UP", "owner": "dev"}', "lower-case"),
        ("POST", "/api/v1/buckets", '{"name": "orphan", "owner": "nobody"}', "no such user"),
        ("POST", "/api/v1/osds/99", '{"action": "out"}', "osd.99"),
    ]:
        answer = admin.fetch(method, path, body)
        assert answer.status in (400, 404) and words in answer.json()["error"], answer.data


def test_objects_come_in_pages_and_download_once_as_inert_bytes(cluster):
    admin, s3 = admin_of(cluster), cluster.s3()
    bucket, key, large = new_bucket(s3), 'a b/"<i>+%2F\r\né.html', PAGE * 200_000
    s3.put_object(Bucket=bucket, Key=key, Body=large, ContentType="text/html")
    for number in range(101):
        s3.put_object(Bucket=bucket, Key=f"n{number:03}", Body=b"")

    first = admin("listObjects", bucket)
    second = admin("listObjects", bucket, after=first["next"])
    assert first["folders"] == ["a b/"] and second["next"] is None
    assert [it["key"] for it in first["objects"] + second["objects"]] == [
        f"n{number:03}" for number in range(101)
    ]
    [listed] = admin("listObjects", bucket, prefix="a b/")["objects"]
    assert (listed["key"], listed["size_bytes"]) == (key, len(large))

    path, stranger = admin("createDownload", bucket, key=key)["path"], Admin(admin.url)
    answer = stranger.fetch("GET", path)
    assert answer.data == large
    assert answer.headers["Content-Type"] == "application/octet-stream"
    assert answer.headers["Content-Disposition"].startswith("attachment;")
    assert answer.headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in answer.headers["Content-Security-Policy"]
    assert stranger.fetch("GET", path).status == 404

    with refused("409 .*not empty"):
        admin("removeBucket", bucket)
    admin("deleteObject", bucket, key=key)
    with refused("404"):
        admin("createDownload", bucket, key=key)


def test_users_images_and_file_systems_change_as_the_command_line_sees_them(cluster):
    admin, name = admin_of(cluster), unique("thing")

    keys = [admin("createUser", id=name), admin("addKey", name)]
    admin("setQuota", name, bytes=5, buckets=2)
    user = cluster.json("user", "info", name)
    assert user["keys"] == keys and user["quota"] == {"bytes": 5, "objects": None, "buckets": 2}
    assert keys[0]["secret_key"] not in json.dumps(admin("listUsers"))
    admin("createBucket", name=name, owner=name)
    assert admin("listBuckets", after=name[:-1])["buckets"][0] == cluster.json(
        "bucket", "info", name
    )
    with refused("409 .*owns buckets"):
        admin("removeUser", name)
    admin("removeBucket", name)
    admin("removeUser", name)

    admin("createImage", "data", name=name, size_bytes=1 << 30)
    admin("createSnapshot", "data", name, name="one")
    with refused("409 .*cut off"):
        admin("growImage", "data", name, size_bytes=1 << 20)
    with refused("409 .*snapshot"):
        admin("removeImage", "data", name)
    assert cluster.json("image", "info", name)["size"] == 1 << 30
    assert (
        admin("listImages", "data", after=name[:-1])["images"][0]["snapshots"][0]["name"] == "one"
    )

    admin("createFileSystem", name=name, pool="data")
    assert admin("getFileSystem", name)["clients"] == []
    assert cluster.json("fs", "status", name)["clients"] == []
    assert name in [it["name"] for it in with_quorum(admin, "listFileSystems")["file_systems"]]
    assert with_quorum(admin, "checkOsd", 1)["safe_to_destroy"]["ok"] is False
    assert with_quorum(admin, "getStatus").keys() == cluster.json("status").keys()


def test_accounts_are_hashed_changes_hold_at_once_and_guessing_is_slowed():
    with Cluster("--osds", 3) as cluster:
        url, node, password = (
            cluster.env["SHOAL_DASHBOARD"],
            cluster.dir / "node-0",
            "tide in the bay",
        )

        def dashboard(*words, stdin=""):
            return cluster.shoal("dashboard", *words, "--dir", node, stdin=stdin)

        assert "10 to 256" in refusal(dashboard("passwd", "ann", "--stdin", stdin="short\n"))
        assert "name" in refusal(dashboard("passwd", "a b"))
        ok(dashboard("passwd", "ann", "--stdin", stdin=password + "\r\n"))
        assert ok(dashboard("ls")) == "dev\nann\n"
        assert json.loads(ok(dashboard("ls", "--json"))) == {"names": ["dev", "ann"]}
        stored = node / "accounts.toml"
        assert stored.stat().st_mode & 0o777 == 0o600
        assert tomllib.loads(stored.read_text())["account"][1]["hash"].startswith(
            "pbkdf2-sha256:600000:"
        )

        before = Admin(url).log_in("ann", password)
        renewed = json.loads(ok(dashboard("passwd", "ann", "--json")))["password"]
        with refused("401"):
            before("getStatus")
        after = Admin(url).log_in("ann", renewed)
        wait_until(lambda: with_quorum(after, "getStatus")["health"] == "ok", "health")
        ok(dashboard("rm", "ann"))
        with refused("401"):
            after("getStatus")

        guess = json.dumps({"name": "dev", "password": password})
        answers = [before.fetch("POST", "/api/v1/session", guess) for _ in range(20)]
        assert [answer.status for answer in answers[:5]] == [401] * 5
        slowed = [answer for answer in answers if answer.status == 429]
        assert len(slowed) >= 10 and int(slowed[0].headers["Retry-After"]) >= 1

        secrets = [password, renewed, after.token, cluster.env["SHOAL_DASHBOARD_PASSWORD"]]
        written = cluster.server.log.read_text() + stored.read_text()
        assert "has failed" in written and not any(secret in written for secret in secrets)


def test_a_joined_node_serves_https_and_without_the_admins_file_cannot_change_the_cluster():
    with Cluster("--osds", 3) as cluster:
        gateway = tomllib.loads((cluster.dir / "node-0/node.toml").read_text())
        own, door = free_address(), free_address()
        node, token = cluster.folder / "watcher", cluster.json("cluster", "token")["token"]
        flags = ["--dir", node, "--name", "watcher", "--address", own, "--no-monitor"]
        certificate = cluster.dir / "node-0" / gateway["https_certificate"]
        flags += ["--dashboard", door, "--dashboard-certificate", certificate]
        server = cluster.serve("node", "join", token, *flags)
        wait_until(lambda: "listens at" in server.log.read_text(), "the node to listen")

        admin = Admin(f"https://{door}", cluster.env["SHOAL_CA"])
        assert with_quorum(admin, "ready") == b"ok\n"
        with refused("401 .*shoal dashboard passwd"):
            admin.log_in("ann", "anything at all")
        password = cluster.json("dashboard", "passwd", "ann", "--dir", node)["password"]
        admin.log_in("ann", password)
        with refused("403 .*client.toml"):
            admin("setNoout", on=True)
        secret = admin("createUser", id="bob")["secret_key"]
        log = server.log.read_text()
        assert 'createUser [] for "ann": done' in log
        assert not any(it in log for it in (password, secret, admin.token))
