"""The NFS gateway, through libnfs and beside a FUSE mount of the same file system."""

import ctypes
import errno
import os
import shutil
import socket
import stat
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Cluster, mounts, nfs, ok, refusal, trees
from harness.mounts import mounted, new_file_system
from harness.nfs import connected, url
from harness.s3 import unique

OBSTACLE = nfs.obstacle() or mounts.obstacle()
pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=str(OBSTACLE))

NOBODY = 65534


@pytest.fixture(scope="module")
def roots(cluster):
    name = new_file_system(cluster)
    with mounted(cluster, name) as fuse:
        yield f"/{name}", fuse.path


@pytest.fixture
def both(roots):
    """A new directory: its path for NFS, and in the FUSE mount."""
    name = unique("test")
    (roots[1] / name).mkdir()
    return f"{roots[0]}/{name}", roots[1] / name


def fails_with(call, *args):
    with pytest.raises(OSError) as raised:
        call(*args)
    return raised.value.errno


def test_the_tools_copy_a_tree_in_and_out(cluster, both):
    (remote, local), sent = both, trees.sample(cluster.folder / unique("sent"))
    back = cluster.folder / unique("back")
    # libnfs's URLs cannot name these two, and nfs-ls goes only 16 directories deep.
    (sent / "names/q?x=1&y#z").unlink()
    (sent / "names/100%25.txt").unlink()
    shutil.rmtree(sent / "names/d/d/d/d/d/d/d/d/d/d")
    names = trees.files(sent)
    with connected(url(cluster, remote)) as client:
        for folder in sorted(it.relative_to(sent) for it in sent.rglob("*") if it.is_dir()):
            client.call("mkdir", f"/{folder}")
            (back / folder).mkdir(parents=True)

    def copy(name):
        ok(cluster.run("nfs-cp", sent / name, url(cluster, f"{remote}/{name}")))
        ok(cluster.run("nfs-cp", url(cluster, f"{remote}/{name}"), back / name))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(copy, names))
    assert trees.differences(sent, local) == []
    assert trees.differences(sent, back) == []
    lines = ok(cluster.run("nfs-ls", "-R", url(cluster, remote))).splitlines()
    listed = [line.split(maxsplit=5) for line in lines if line.startswith("-")]
    sizes = {name.lstrip("/"): int(size) for *_, size, name in listed}
    assert sizes == {name: (sent / name).stat().st_size for name in names}


def test_each_side_sees_the_others_unsynced_writes_at_once(cluster, both):
    remote, local = both
    with connected(url(cluster, remote)) as client:
        assert not (local / "file").exists()
        theirs = client.open("/file", os.O_CREAT | os.O_RDWR)
        with (local / "file").open("r+b", buffering=0) as ours:
            for turn in range(1, 11):
                data = trees.content(turn, 3000 * turn)
                client.write(theirs, 0, data)
                assert os.fstat(ours.fileno()).st_size == len(data)
                assert os.pread(ours.fileno(), 99_999, 0) == data
                os.pwrite(ours.fileno(), data[::-1], 1)
                assert client.read(theirs, 0, 99_999) == data[:1] + data[::-1]
        client.call("close", theirs)


def test_a_fuse_mount_sees_each_change_of_names_and_attributes_at_once(cluster, both):
    remote, local = both
    (local / "a").write_text("contents")
    with connected(url(cluster, remote)) as client:
        assert (local / "a").stat().st_nlink == 1
        client.call("link", "/a", "/b")
        assert (local / "a").stat().st_nlink == 2
        client.call("chmod", "/a", 0o604)
        assert stat.S_IMODE((local / "b").stat().st_mode) == 0o604
        client.call("truncate", "/a", ctypes.c_uint64(3))
        assert (local / "b").read_text() == "con"
        client.call("utimes", "/a", (ctypes.c_int64 * 4)(1, 2, 3, 4))
        assert (local / "a").stat().st_mtime_ns == 3_000_004_000
        client.call("mkdir", "/d")
        client.call("rename", "/a", "/d/c")
        assert (sorted(os.listdir(local)), os.listdir(local / "d")) == (["b", "d"], ["c"])
        client.call("symlink", "d/c", "/link")
        assert (local / "link").read_text() == "con"
        client.call("mknod", "/pipe", stat.S_IFIFO | 0o600, 0)
        assert (local / "pipe").is_fifo()
        assert fails_with(client.call, "rmdir", "/d") == errno.ENOTEMPTY
        for name in ["d/c", "b", "link", "pipe"]:
            client.call("unlink", f"/{name}")
            assert not os.path.lexists(local / name)
        client.call("rmdir", "/d")
        assert os.listdir(local) == []


def test_a_quota_is_shown_and_a_write_beyond_it_fails(cluster, both):
    remote, local = both
    name, _, directory = remote[1:].partition("/")
    ok(cluster.shoal("fs", "quota", name, directory, "--size", "1M"))
    assert "1048576 of 1048576" in " ".join(
        ok(cluster.run("nfs-ls", "-s", url(cluster, remote))).split()
    )
    with connected(url(cluster, remote)) as client:
        file = client.open("/file", os.O_CREAT | os.O_RDWR)
        client.write(file, 0, bytes(2 * trees.MIB))
        with pytest.raises(OSError, match="DQUOT"):
            client.call("fsync", file)
    assert (local / "file").stat().st_size == 0


def test_an_export_keeps_its_terms(cluster, both):
    (remote, local), path = both, f"/{unique('export')}"
    source = ":/".join(remote[1:].split("/"))
    add = ("nfs", "export", "add", path, "--fs", source, "--allow")
    local.chmod(0o777)
    (cluster.folder / "note").write_text("note")

    def copy(name):
        return cluster.run("nfs-cp", "note", url(cluster, f"{path}/{name}", uid=0, gid=0))

    assert "ACCES" in copy("unexported").stderr
    ok(cluster.shoal(*add, "192.0.2.0/24"))
    assert "ACCES" in copy("foreign").stderr
    assert "--replace" in refusal(cluster.shoal(*add, "127.0.0.1"))
    ok(cluster.shoal(*add, "192.0.2.7/24,127.0.0.1", "--replace"))
    ok(copy("squashed"))
    listed = {it["path"]: it for it in cluster.json("nfs", "export", "ls")["exports"]}
    assert listed[path]["allow"] == ["192.0.2.0/24", "127.0.0.1/32"]
    assert (listed[path]["root_squash"], listed[path]["automatic"]) == (True, False)
    assert listed[f"/{remote.split('/')[1]}"]["automatic"]
    ok(cluster.shoal(*add, "127.0.0.1", "--replace", "--no-root-squash"))
    ok(copy("trusted"))
    ok(cluster.shoal(*add, "127.0.0.1", "--replace", "--read-only"))
    assert "ROFS" in copy("refused").stderr
    assert ok(cluster.run("nfs-cat", url(cluster, f"{path}/squashed", uid=0, gid=0))) == "note"
    ok(cluster.shoal("nfs", "export", "rm", path))
    assert "ACCES" in copy("removed").stderr
    assert {it.name: it.stat().st_uid for it in local.iterdir()} == {
        "squashed": NOBODY,
        "trusted": 0,
    }


def test_a_bad_export_is_refused_with_its_reason(cluster, both):
    remote, local = both
    name, add = remote.split("/")[1], ("nfs", "export", "add", "--allow", "127.0.0.1")
    (local / "file").touch()
    assert "no file system" in refusal(cluster.shoal(*add, "/absent"))
    assert "no such file" in refusal(cluster.shoal(*add, f"{remote}/absent"))
    assert "not a directory" in refusal(cluster.shoal(*add, f"{remote}/file"))
    for path in ["relative", "/a/../b", "/a//b", "/a\nb", "/" + "a" * 255]:
        assert "like /home" in refusal(cluster.shoal(*add, path, "--fs", name))
    assert cluster.shoal(*add, f"/{name}", "--allow", "example.com").returncode == 2
    assert cluster.shoal("nfs", "export", "add", f"/{name}").returncode == 2
    assert "no export" in refusal(cluster.shoal("nfs", "export", "rm", "/absent"))
    assert "by itself" in refusal(cluster.shoal("nfs", "export", "rm", f"/{name}"))


def test_garbage_ends_its_own_connection_alone(cluster, both):
    gateway = ("127.0.0.1", int(cluster.env["SHOAL_NFS_PORT"]))
    with connected(url(cluster, both[0])) as client:
        for garbage in [b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 4, b"\x80\0\0\x03abc"]:
            with socket.create_connection(gateway, timeout=60) as stranger:
                stranger.sendall(garbage)
                assert stranger.recv(1) == b""
        client.call("mkdir", "/alive")
    assert (both[1] / "alive").is_dir()


def test_an_open_file_outlives_a_killed_cluster_and_a_second_gateway_serves_it():
    with Cluster("--osds", 3, "--gateways", 2) as cluster:
        name, port = new_file_system(cluster), cluster.env["SHOAL_NFS_PORT"]
        second = tomllib.loads((cluster.dir / "node-4/node.toml").read_text())
        assert second["nfs_rpcbind"] is False
        with connected(url(cluster, f"/{name}")) as client:
            file = client.open("/file", os.O_CREAT | os.O_RDWR, 0o444)
            client.write(file, 0, b"before")
            client.call("fsync", file)
            cluster.kill()
            cluster.start()
            assert cluster.env["SHOAL_NFS_PORT"] == port
            client.write(file, 6, b" and after")
            elsewhere = url(cluster, f"/{name}/file", second["nfs"].rpartition(":")[2])
            assert ok(cluster.run("nfs-cat", elsewhere)) == "before and after"
            client.call("close", file)
