"""Who is let in on each port, what a narrow credential may do, and what is recorded."""

import base64
import contextlib
import errno
import os
import socket
import ssl
import threading
import time
import tomllib
from pathlib import Path

import pytest
import urllib3
from botocore.exceptions import ClientError

from chaos import network
from harness import Cluster, mounts, ok, refusal, wait_until
from harness.admin import admin_of
from harness.waiting import PATIENCE_S

needs_fuse = pytest.mark.skipif(bool(mounts.obstacle()), reason=str(mounts.obstacle()))
MONITOR, RAFT, OBJECT, PEER, HEARTBEAT, RECOVERY, BENCH, FILES = range(1, 9)
ACCEPTED, FORBIDDEN = 1, 4
ETH_P_IP, SO_RCVBUFFORCE = 0x0800, 33


@pytest.fixture(scope="module")
def own():
    """A cluster whose credentials and audit log are this file's alone."""
    with Cluster("--osds", 3) as cluster:
        (cluster.folder / "text").write_text("stored text " * 400)
        ok(cluster.shoal("object", "-p", "data", "put", "plain", "text"))
        ok(cluster.shoal("image", "import", "text", "data/base"))
        ok(cluster.shoal("fs", "create", "shared"))
        wait_until(lambda: cluster.json("fs", "status", "shared")["server"], "a metadata server")
        yield cluster


def credential(cluster, name, *grants):
    ok(cluster.shoal("credential", "create", name, "--allow", ",".join(grants)))
    return cluster.folder / f"{name}.toml"


def revoke(cluster, name):
    ok(cluster.shoal("credential", "revoke", name, "--yes"))


def pem(file):
    return tomllib.loads(Path(file).read_text())["credential"]


def for_openssl(credential):
    """OpenSSL 3.0 reads only the first version of PKCS#8: another header, and no public key."""
    certificates, begin, rest = credential.partition("-----BEGIN PRIVATE KEY-----\n")
    key, dashes, end = rest.partition("-----")
    secret = bytes.fromhex("302e020100300506032b657004220420") + base64.b64decode(key)[16:48]
    return certificates + begin + base64.encodebytes(secret).decode() + dashes + end


def verdict(cluster, address, lane, service, file):
    """What one lane answers to a hello, or None if TLS does not get that far."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if file:
        (cluster.folder / "shown.pem").write_text(for_openssl(pem(file)))
        context.load_cert_chain(cluster.folder / "shown.pem")
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_S) as stream:
        stream.sendall(b"\x01SHL" + lane.to_bytes(2, "little"))
        try:
            with context.wrap_socket(stream) as tls:
                tls.sendall(bytes([1, 0x08, 1, 0x10, 1, 0x18, service]))
                answer = tls.recv(64)
        except (ssl.SSLError, ConnectionError):
            return None
    # The verdict is the last field.
    return answer[-1] if answer else None


def test_every_lane_refuses_no_credential_a_foreign_a_revoked_and_a_narrow_one(own, cluster):
    address = tomllib.loads((own.dir / "node-1/node.toml").read_text())["address"]
    good, gone = own.env["SHOAL_CONF"], credential(own, "gone", "admin")
    narrow = credential(own, "narrow", "read:pool:meta")
    server = own.json("fs", "status", "shared")["server"]
    doors = [
        (address, 0, MONITOR),
        (address, 1, OBJECT),
        (address, 0, BENCH),
        (server, 65535, FILES),
    ]
    for door in doors:
        wait_until(lambda door=door: verdict(own, *door, gone) == ACCEPTED, f"{door} to accept")
        assert verdict(own, *door, None) is None
        assert verdict(own, *door, cluster.env["SHOAL_CONF"]) is None
    assert verdict(own, address, 0, BENCH, narrow) == FORBIDDEN
    for lane, service in [(0, RAFT), (1, PEER), (1, HEARTBEAT), (1, RECOVERY)]:
        for file in (good, gone, narrow):
            assert verdict(own, address, lane, service, file) == FORBIDDEN
        for file in (None, cluster.env["SHOAL_CONF"]):
            assert verdict(own, address, lane, service, file) is None

    revoke(own, "gone")
    # A monitor lets it connect, to say why it refuses each request.
    assert "revoked" in refusal(own.shoal("--conf", gone, "status"))
    for door in doors[1:]:
        wait_until(lambda door=door: verdict(own, *door, gone) == FORBIDDEN, f"{door} to refuse")
    ok(own.shoal("credential", "create", "gone", "--allow", "admin", "--output", "again.toml"))
    assert "revoked" in refusal(own.shoal("--conf", gone, "status"))

    for command, words in [
        (["pool", "create", "more"], "may not"),
        (["credential", "create", "more", "--allow", "admin"], "may not"),
        (["audit"], "may not"),
        (["object", "-p", "data", "get", "plain", "-"], "permission denied"),
        (["object", "-p", "meta", "put", "mine", "text"], "permission denied"),
        (["object", "-p", "meta", "-N", "buckets", "ls"], "permission denied"),
        (["user", "ls"], "permission denied"),
        (["image", "export", "data/base", "-"], "permission denied"),
        (["fs", "snap", "ls", "shared"], "permission denied"),
    ]:
        assert words in refusal(own.shoal("--conf", narrow, *command)), command
    assert not (own.folder / "more.toml").exists()
    ok(own.shoal("--conf", narrow, "object", "-p", "meta", "ls"))


def test_the_http_gateways_refuse_no_key_a_foreign_a_removed_and_another_users(own, cluster):
    def refusal_of(client):
        with pytest.raises(ClientError) as caught:
            client.list_objects_v2(Bucket="private")
        return caught.value.response["Error"]["Code"]

    own.s3().create_bucket(Bucket="private")
    keys = ["GUESTACCESSKEY000000", "guest-secret-0123456789"]
    ok(own.shoal("user", "create", "guest", "--access-key", keys[0], "--secret-key", keys[1]))
    assert refusal_of(own.s3(*keys)) == "AccessDenied"
    foreign = [cluster.env["AWS_ACCESS_KEY_ID"], cluster.env["AWS_SECRET_ACCESS_KEY"]]
    assert refusal_of(own.s3(*foreign)) in ("InvalidAccessKeyId", "SignatureDoesNotMatch")
    ok(own.shoal("user", "rm", "guest", "--yes"))
    wait_until(lambda: refusal_of(own.s3(*keys)) == "InvalidAccessKeyId", "the key to be refused")

    with urllib3.PoolManager(retries=False, timeout=PATIENCE_S) as http:
        assert http.request("GET", own.env["AWS_ENDPOINT_URL"] + "/private").status == 403
        for key, status in [("", 401), (cluster.env["ST_KEY"], 401), (own.env["ST_KEY"], 200)]:
            headers = {"X-Auth-User": own.env["ST_USER"], "X-Auth-Key": key}
            assert http.request("GET", own.env["ST_AUTH"], headers=headers).status == status


def test_an_image_credential_works_on_its_clone_and_on_nothing_else(own):
    ok(own.shoal("image", "snap", "create", "data/base@gold"))
    ok(own.shoal("image", "clone", "data/base@gold", "data/vm"))
    ok(own.shoal("image", "create", "data/other", "--size", "1M"))
    file = credential(own, "vm", "write:image:data/vm")
    listed = {it["name"]: it["grants"] for it in own.json("credential", "ls")["credentials"]}
    assert listed["vm"] == ["write:image:data/vm", "read:image:data/base"]

    def image(*words):
        return own.shoal("--conf", file, "image", *words)

    assert ok(image("export", "data/vm", "-")).startswith("stored text ")
    ok(image("snap", "create", "data/vm@mine"))
    ok(image("flatten", "data/vm"))
    ok(image("resize", "data/vm", "--size", "8M"))
    for words in [
        ["export", "data/other", "-"],
        ["snap", "create", "data/base@theirs"],
        ["rename", "data/vm", "data/renamed"],
        ["create", "data/new", "--size", "1M"],
    ]:
        assert "permission denied" in refusal(image(*words)), words


@needs_fuse
def test_a_mount_writes_reads_only_or_fails_as_its_credential_allows(own):
    def fails(path):
        try:
            os.listdir(path)
        except OSError:
            return True
        return False

    writer, reader = (credential(own, it, f"{it}:fs:shared") for it in ("write", "read"))
    ok(own.shoal("fs", "create", "theirs"))
    assert "permission denied" in refusal(own.shoal("--conf", writer, "fs", "snap", "ls", "theirs"))
    with mounts.mounted(own, "shared", "--conf", writer) as mount:
        (mount.path / "note").write_text("hello")
    with mounts.mounted(own, "shared", "--conf", reader) as mount:
        assert (mount.path / "note").read_text() == "hello"
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            (mount.path / "note").write_text("bye")
        revoke(own, "read")
        wait_until(lambda: fails(mount.path), "the mount to be cut off")
        mount.server.stop()


def test_an_old_client_file_is_renewed_when_it_is_used_and_stays_private(own):
    file = credential(own, "aging", "read:pool:data")
    first = pem(file)
    ok(own.shoal("--conf", file, "status"))
    assert pem(file) == first
    os.utime(file, (time.time() - 40 * 86400,) * 2)

    def is_renewed_by_use():
        """A command gives the monitors only a moment for it, and leaves it to the next."""
        ok(own.shoal("--conf", file, "object", "-p", "data", "stat", "plain"))
        return pem(file) != first

    wait_until(is_renewed_by_use, "the file to be renewed")
    secret = [
        file,
        own.dir / "env",
        *own.dir.glob("**/client.toml"),
        *own.dir.glob("*/member.toml"),
    ]
    assert {path.stat().st_mode & 0o777 for path in secret} == {0o600}


def test_a_monitors_host_makes_a_new_admin(own):
    member = own.dir / "node-1/member.toml"
    ok(own.shoal("--conf", member, "credential", "create", "rescue", "--allow", "admin"))
    assert own.json("--conf", "rescue.toml", "audit")["entries"][-1]["who"] == "node 1"


def test_admin_actions_are_in_the_audit_log_and_secrets_are_in_no_log(own):
    secret = "audited-secret-0123456789"
    keys = ["--access-key", "AUDITEDACCESSKEY0000", "--secret-key", secret]
    mark, tries = len(own.json("audit")["entries"]), []
    failed = ("", "image rm data/absent", "failed")
    clicked = (own.env["SHOAL_DASHBOARD_USER"], "dashboard createUser clicked", "done")

    def entries():
        since = own.json("audit")["entries"][mark:]
        return [(it["login"], it["action"], it["outcome"]) for it in since]

    def is_failure_recorded():
        """After a failure, a command gives the monitors only a moment."""
        tries.append(refusal(own.shoal("image", "rm", "data/absent", "--yes")))
        return failed in entries()

    ok(own.shoal("config", "set", "out_after", "20m"))
    ok(own.shoal("user", "create", "audited", *keys))
    wait_until(is_failure_recorded, "a failure to be recorded")
    admin_of(own)("createUser", id="clicked")
    wait_until(lambda: clicked in entries(), "the dashboard's action to be recorded")
    recorded = entries()
    assert recorded.count(failed) <= len(tries)
    assert recorded == [
        ("", "config set out_after 1200000ms", "done"),
        ("", "user create audited", "done"),
        *[failed] * recorded.count(failed),
        clicked,
    ]
    assert own.json("audit", "--last", 4)["entries"] == own.json("audit")["entries"][-4:]
    logs = ok(own.shoal("audit")) + own.server.log.read_text()
    assert secret not in logs
    assert pem(own.env["SHOAL_CONF"]).splitlines()[-2] not in logs


@contextlib.contextmanager
def capture():
    """All that crosses this worker's own loopback."""
    seen, last = bytearray(), b"the end of the capture"

    def record():
        while last not in (packet := tap.recv(1 << 17)):
            seen.extend(packet)

    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_IP)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 20)
        # The usual limit is so low that a recorder which is held up would miss packets.
        with contextlib.suppress(PermissionError):
            tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
        tap.bind(("lo", 0))
        tap.settimeout(PATIENCE_S)
        recorder = threading.Thread(target=record, daemon=True)
        recorder.start()
        try:
            yield seen
        finally:
            with socket.socket(type=socket.SOCK_DGRAM) as marker:
                marker.bind(("127.0.0.1", 0))

                def has_ended():
                    marker.sendto(last, marker.getsockname())
                    return not recorder.is_alive()

                wait_until(has_ended, "the capture to end")


@pytest.mark.skipif(bool(network.obstacle()), reason=str(network.obstacle()))
@pytest.mark.parametrize(("wire", "is_readable"), [("secure", False), ("crc", True)])
def test_a_capture_holds_stored_text_only_in_crc_mode(wire, is_readable):
    text = f"a telling sentence in {wire} mode. "
    with Cluster("--osds", 3, "--processes", "--wire", wire) as cluster:
        (cluster.folder / "text").write_text(text * 200)
        with capture() as seen:
            ok(cluster.shoal("object", "-p", "data", "put", "name", "text"))
            assert ok(cluster.shoal("object", "-p", "data", "get", "name", "-")) == text * 200
        assert len(seen) > len(text) * 200
        assert (text.encode() in seen) == is_readable
