"""One file system through two FUSE mounts, used by ordinary programs."""

import contextlib
import errno
import fcntl
import mmap
import os
import sqlite3
import stat
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Cluster, binary, mounts, ok, refusal, trees, wait_until
from harness.mounts import mounted, new_file_system, problems, server_node, temporary_file_system
from harness.s3 import unique

pytestmark = pytest.mark.skipif(bool(mounts.obstacle()), reason=str(mounts.obstacle()))

COUNT_UNDER_A_LOCK = """
import fcntl, os, sys
file, lock = os.open(sys.argv[1], os.O_RDWR), getattr(fcntl, sys.argv[2])
for _ in range(20):
    lock(file, fcntl.LOCK_EX)
    os.pwrite(file, b"%4d" % (int(os.pread(file, 4, 0)) + 1), 0)
    lock(file, fcntl.LOCK_UN)
"""
# Asking for the size raises the kernel's, under the feet of a reader.
APPEND_AND_WATCH = """
import os, threading
appending = threading.Thread(target=lambda: [os.write(1, b"x" * 37) for _ in range(15000)])
appending.start()
while appending.is_alive():
    os.fstat(1)
"""
# Makes the file $0, and runs its arguments once that is gone.
RUN_ON_CUE = ': > "$0"; while [ -e "$0" ]; do sleep 0.02; done; exec "$@"'


@pytest.fixture(scope="module")
def roots(cluster):
    with temporary_file_system(cluster) as name:
        with mounted(cluster, name) as one, mounted(cluster, name) as two:
            yield one.path, two.path
        assert problems(cluster, name) == []


@pytest.fixture
def name(cluster):
    """Of a file system that is the test's own."""
    with temporary_file_system(cluster) as own:
        yield own


@pytest.fixture
def both(roots):
    """A new directory, as each mount sees it."""
    name = unique("test")
    (roots[0] / name).mkdir()
    return roots[0] / name, roots[1] / name


@pytest.fixture
def files(both):
    """One file, open in each mount. Left open, it would be flushed by every later child."""
    with contextlib.ExitStack() as stack:
        opened = []
        for root in both:
            opened.append(os.open(root / "file", os.O_RDWR | os.O_CREAT))
            stack.callback(os.close, opened[-1])
        yield opened


def fails_with(call, *args):
    with pytest.raises(OSError) as raised:
        call(*args)
    return raised.value.errno


def test_a_tree_that_one_mount_writes_the_other_reads(cluster, both):
    sent = trees.sample(cluster.folder / unique("sent"))
    ok(cluster.run("cp", "-a", sent, both[0] / "copy"))
    assert trees.differences(sent, both[1] / "copy") == []
    times = [(root / "multipart").stat().st_mtime_ns for root in (sent, both[1] / "copy")]
    assert times[0] == times[1]
    ok(cluster.run("rm", "-r", both[1] / "copy"))
    assert os.listdir(both[0]) == []


def test_each_read_and_size_shows_the_latest_unsynced_write(files):
    for step in range(1, 41):
        writer, reader = files[step % 2], files[1 - step % 2]
        os.pwrite(writer, bytes([step]) * (step // 3 + 1) * 1000, 0)
        assert os.pread(reader, 1 << 20, 0) == bytes([step]) * (step // 3 + 1) * 1000
        assert os.lseek(reader, 0, os.SEEK_END) == (step // 3 + 1) * 1000


def test_a_reader_keeps_up_with_a_writer_that_never_pauses(files):
    writer, reader = files
    finished = [0]

    def write():
        for size in range(10, 4001, 10):
            os.write(writer, b"0123456789")
            finished.append(size)
            time.sleep(0.002)

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write)
        while not writing.done():
            size = finished[-1]
            assert os.lseek(reader, 0, os.SEEK_END) >= size
            size = finished[-1]
            assert os.pread(reader, size, 0) == b"0123456789" * (size // 10)
        writing.result()


def test_a_rewrite_that_keeps_the_size_and_time_is_seen_on_opening(both):
    (both[0] / "file").touch()
    for letter in b"abcdef":
        with (both[0] / "file").open("r+b") as file:
            file.write(bytes([letter]) * 9000)
        os.utime(both[0] / "file", (1, 1))
        assert (both[1] / "file").read_bytes() == bytes([letter]) * 9000


def test_a_mapping_follows_another_hosts_writes(both):
    (both[0] / "file").write_bytes(b"a")
    with (both[1] / "file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        for letter in (b"b", b"c", b"d"):
            with (both[0] / "file").open("r+b") as other:
                other.write(letter)
            wait_until(lambda letter=letter: mapping[:1] == letter, "the mapping to follow")


def test_an_open_pipe_outlives_its_name(both):
    os.mkfifo(both[0] / "pipe")
    with (both[0] / "pipe").open("r+b", buffering=0) as pipe:
        (both[0] / "pipe").unlink()
        found = os.fstat(pipe.fileno())
    assert (stat.S_ISFIFO(found.st_mode), found.st_nlink) == (True, 0)


def test_appends_from_two_mounts_all_survive(both):
    def append(number):
        with open(both[number] / "log", "ab", buffering=0) as log:
            for line in range(100):
                log.write(b"%d %d\n" % (number, line))

    with ThreadPoolExecutor() as threads:
        list(threads.map(append, [0, 1]))
    expected = [f"{number} {line}" for number in (0, 1) for line in range(100)]
    assert sorted((both[0] / "log").read_text().splitlines()) == sorted(expected)


def test_appends_stay_whole_while_each_host_has_the_file_open_for_reading(both):
    def append(number):
        log = both[number] / "log"
        with log.open("rb"), log.open("ab", buffering=0) as file:
            for _ in range(100):
                file.write(b"%d" % number * 2999 + b"\n")

    (both[0] / "log").touch()
    with ThreadPoolExecutor() as threads:
        list(threads.map(append, [0, 1]))
    assert (
        sorted((both[0] / "log").read_bytes().split()) == [b"0" * 2999] * 100 + [b"1" * 2999] * 100
    )


@pytest.mark.parametrize("modes", [("rb", "ab"), ("ab", "rb")])
def test_a_reader_that_follows_an_appender_sees_only_what_was_written(both, modes):
    log = both[0] / "log"
    # The reader of an empty file would go past the kernel's pages in either case.
    log.write_bytes(b"x" * 37)
    with contextlib.ExitStack() as stack:
        opened = {mode: stack.enter_context(log.open(mode, buffering=0)) for mode in modes}
        command, seen = [sys.executable, "-c", APPEND_AND_WATCH], bytearray()
        with subprocess.Popen(command, stdout=opened["ab"]) as writer:
            while writer.poll() is None:
                seen += opened["rb"].read(4096)
        seen += opened["rb"].read()
    assert (len(seen), seen.count(b"x")) == (37 * 15001, 37 * 15001)


@pytest.mark.parametrize("start", [b"", b"x"])
def test_a_reader_that_follows_another_host_sees_no_zeros_while_the_file_is_watched(both, start):
    done = threading.Event()

    def repeat(call, *args):
        while not done.is_set():
            call(*args)

    with (both[1] / "log").open("ab", buffering=0) as writer:
        writer.write(start)
        with (both[0] / "log").open("rb", buffering=0) as reader, ThreadPoolExecutor() as threads:
            writing = threads.submit(repeat, writer.write, b"x" * 37)
            watching = threads.submit(repeat, os.stat, both[0] / "log")
            try:
                reads = 0
                while reads < 200 and not writing.done():
                    data = reader.read(65536)
                    assert data.strip(b"x") == b""
                    reads += bool(data)
            finally:
                done.set()
            writing.result()
            watching.result()


def test_an_append_is_never_shown_in_the_place_of_another_hosts(both):
    log = both[0] / "log"
    log.write_bytes(b"-")
    with (
        log.open("rb") as reader,
        log.open("ab", buffering=0) as own,
        (both[1] / "log").open("ab", buffering=0) as other,
        open(os.memfd_create("seen"), "rb", buffering=0) as seen,
    ):
        for end in range(1, 21, 2):
            assert len(os.pread(reader.fileno(), 100, 0)) == end
            other.write(b"b")
            own.write(b"a")
            # It takes the kernel's page unasked, as a read does that meets a further append.
            os.sendfile(seen.fileno(), reader.fileno(), end, 1)
        assert os.pread(seen.fileno(), 100, 0) == b"b" * 10


@pytest.mark.skipif(os.geteuid() != 0, reason="only root sets capabilities")
@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_a_write_takes_away_a_files_capabilities(both, mode):
    program = both[0] / "program"
    program.touch()
    os.setxattr(program, "security.capability", struct.pack("<5I", 0x2000000, 1, 0, 0, 0))
    assert os.listxattr(both[1] / "program") == ["security.capability"]
    with program.open(mode) as file:
        file.write(b"changed")
    assert os.listxattr(both[1] / "program") == []


def test_the_pieces_of_a_long_direct_append_keep_their_order(both):
    pieces = [bytes([number]) * trees.MIB for number in range(16)]
    file = os.open(both[0] / "log", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    try:
        # Opened with O_APPEND, the file would get its pieces from the kernel one at a time.
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT | os.O_APPEND)
        with mmap.mmap(-1, 16 * trees.MIB) as aligned:
            aligned.write(b"".join(pieces))
            assert os.write(file, aligned) == 16 * trees.MIB
    finally:
        os.close(file)
    with (both[1] / "log").open("rb") as log:
        found = list(iter(lambda: log.read(trees.MIB), b""))
    assert [pieces.index(it) if it in pieces else None for it in found] == list(range(16))


def test_names_links_and_attributes_change_for_both(both):
    one, two = both
    assert not (two / "a").exists()
    (one / "a").write_text("first")
    os.link(two / "a", two / "b")
    (two / "c").symlink_to("b")
    os.setxattr(one / "a", "user.colour", b"red")
    (two / "b").chmod(0o600)
    assert (one / "c").read_text() == "first"
    assert ((one / "a").stat().st_nlink, (one / "a").stat().st_mode) == (2, 0o100600)
    assert os.getxattr(two / "b", "user.colour") == b"red"
    with (two / "a").open() as held:
        (one / "new").write_text("second")
        (one / "new").rename(one / "a")
        (one / "b").unlink()
        assert ((two / "a").read_text(), held.read()) == ("second", "first")
    assert sorted(os.listdir(two)) == ["a", "c"]


def test_a_shared_mapping_is_written_back(both):
    (both[0] / "file").write_bytes(bytes(10_000))
    with (both[0] / "file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[4090:4100] = b"0123456789"
        mapping.flush()
        assert (both[1] / "file").read_bytes()[4089:4101] == b"\x000123456789\x00"


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_eight_processes_take_turns_at_a_lock(cluster, both, call):
    def count(number):
        path = both[number % 2] / "count"
        ok(cluster.run(sys.executable, "-c", COUNT_UNDER_A_LOCK, path, call))

    (both[0] / "count").write_text("   0")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(count, range(8)))
    assert int((both[1] / "count").read_text()) == 160


def test_a_signal_ends_the_wait_for_a_lock(cluster, both):
    with (both[0] / "lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert cluster.run("flock", "--wait", 1, both[1] / "lock", "true").returncode == 1
    ok(cluster.run("flock", both[1] / "lock", "true"))


def test_sqlite_is_shared_by_two_mounts(both):
    def insert(root):
        database = sqlite3.connect(root / "db", timeout=120, isolation_level=None)
        for _ in range(15):
            database.execute("insert into t values (randomblob(9000))")
        database.execute("vacuum")
        database.close()

    database = sqlite3.connect(both[0] / "db", isolation_level=None)
    database.execute("create table t (v)")
    with ThreadPoolExecutor() as threads:
        list(threads.map(insert, both))
    assert database.execute("select count(*) from t").fetchall() == [(30,)]
    assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    database.close()


def test_git_commits_clones_and_packs(cluster, both):
    def git(place, *args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return ok(cluster.run("git", "-C", place, *identity, *args))

    git(both[0], "init", "origin")
    for number in range(30):
        trees.write_random(both[0] / f"origin/d{number % 3}/{number}", number * 999)
    git(both[0] / "origin", "add", ".")
    git(both[0] / "origin", "commit", "-m", "Add files")
    git(both[1], "clone", "origin", "copy")
    git(both[1] / "copy", "gc")
    git(both[0] / "copy", "fsck", "--full")
    assert len(git(both[0] / "copy", "ls-files").split()) == 30
    assert git(both[0] / "copy", "status", "--porcelain") == ""


def test_a_frozen_mount_loses_its_lock_and_reports_its_lost_write(cluster, name):
    with mounted(cluster, name) as frozen, mounted(cluster, name) as other:
        with (frozen.path / "file").open("w+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(b"stale")
            # No process is started meanwhile: it would inherit the file, and wait to close it.
            with frozen.server.frozen(), (other.path / "file").open("w") as fresh:
                fcntl.flock(fresh, fcntl.LOCK_EX)
                fresh.write("new")
            assert fails_with(os.fsync, file.fileno()) == errno.EIO
            assert fails_with(file.close) == errno.EIO
        assert (frozen.path / "file").read_text() == "new"


def test_a_mounted_subdirectory_shows_and_keeps_its_quota(cluster, name):
    with mounted(cluster, name) as whole:
        (whole.path / "home").mkdir()
        ok(cluster.shoal("fs", "quota", name, "/home", "--size", "1M"))
        with mounted(cluster, f"{name}:/home") as home:
            space = os.statvfs(home.path)
            assert space.f_blocks * space.f_frsize == trees.MIB
            (home.path / "small").write_bytes(bytes(1000))
            assert fails_with((home.path / "large").write_bytes, bytes(trees.MIB)) == errno.EDQUOT
        assert sorted(os.listdir(whole.path / "home")) == ["large", "small"]
        assert cluster.json("fs", "quota", name, "home")["bytes"] == 1000


def test_a_failed_direct_write_does_not_cut_off_what_another_host_wrote(cluster, name):
    with mounted(cluster, name) as one, mounted(cluster, name) as two:
        (one.path / "home").mkdir()
        ok(cluster.shoal("fs", "quota", name, "/home", "--size", "1M"))
        direct = os.open(one.path / "home/log", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
        with open(direct, "r+b", buffering=0) as file:
            os.pwrite(direct, bytes(2 * trees.MIB), 0)
            assert fails_with(os.fsync, direct) == errno.EDQUOT
            assert os.fstat(direct).st_size == 0
            (two.path / "home/log").write_bytes(b"kept")
            assert fails_with(os.pwrite, direct, bytes(4096), 0) == errno.EDQUOT
            assert (two.path / "home/log").read_bytes() == b"kept"
            assert fails_with(os.ftruncate, direct, 0) == errno.EDQUOT
            assert fails_with(file.close) == errno.EDQUOT


def test_a_snapshot_keeps_unsynced_writes_and_deleted_files(cluster, name):
    content = trees.content(1, 5 * trees.MIB)
    with mounted(cluster, name) as live:
        (live.path / "home").mkdir()
        (live.path / "home/large").write_bytes(content)
        # It starts before the log is open, or closing its inherited copy would sync the write.
        cue, take = cluster.folder / unique("cue"), ("fs", "snap", "create", f"{name}@monday")
        with ThreadPoolExecutor() as threads:
            taking = threads.submit(cluster.run, "sh", "-c", RUN_ON_CUE, cue, binary(), *take)
            wait_until(cue.exists, "the command to stand by")
            with (live.path / "home/log").open("wb", buffering=0) as log:
                log.write(b"before")
                cue.unlink()
                ok(taking.result())
                os.pwrite(log.fileno(), b"after, and longer", 0)
        (live.path / "home/large").unlink()
        assert "exists already" in refusal(cluster.shoal(*take))
        assert "letters" in refusal(cluster.shoal("fs", "snap", "create", f"{name}@a:b"))
        assert "no snapshot" in refusal(cluster.shoal("fs", "mount", f"{name}@absent", "."))
        assert [it["name"] for it in cluster.json("fs", "snap", "ls", name)["snapshots"]] == [
            "monday"
        ]
        remove = ("fs", "snap", "rm", f"{name}@monday", "--yes")
        with mounted(cluster, f"{name}@monday:/home") as past:
            assert sorted(os.listdir(past.path)) == ["large", "log"]
            assert (past.path / "log").read_bytes() == b"before"
            assert (past.path / "large").read_bytes() == content
            assert fails_with((past.path / "log").unlink) == errno.EROFS
            assert str(past.path) in refusal(cluster.shoal(*remove))
        ok(cluster.shoal(*remove))
        assert cluster.json("fs", "snap", "ls", name)["snapshots"] == []
        assert (live.path / "home/log").read_bytes() == b"after, and longer"


def test_commands_refuse_what_would_lose_files_or_cannot_work(cluster):
    pool = unique("pool")
    ok(cluster.shoal("pool", "create", pool, "--layout", "4+2"))
    name = new_file_system(cluster, "--pool", pool)
    assert "exists already" in refusal(cluster.shoal("fs", "create", name))
    assert "letters" in refusal(cluster.shoal("fs", "create", "a:b"))
    assert "no file system" in refusal(cluster.shoal("fs", "mount", "absent", "."))
    assert "no such file" in refusal(cluster.shoal("fs", "mount", f"{name}:/x", ".", "--detach"))
    assert name in refusal(cluster.shoal("pool", "rm", pool, "--yes"))
    with mounted(cluster, name, "-o", "ro") as mount:
        assert fails_with((mount.path / "new").mkdir) == errno.EROFS
        assert str(mount.path) in refusal(cluster.shoal("fs", "rm", name, "--yes"))
    ok(cluster.shoal("fs", "rm", name, "--yes"))
    assert name not in [entry["name"] for entry in cluster.json("fs", "ls")["file_systems"]]
    ok(cluster.shoal("pool", "rm", pool, "--yes"))


def test_the_helper_for_fstab_returns_once_mounted_and_ends_with_the_mount(cluster, name):
    folder = cluster.folder / unique("helper")
    (folder / "place").mkdir(parents=True)
    (folder / "mount.shoal").symlink_to(binary())
    options = f"rw,_netdev,conf={cluster.env['SHOAL_CONF']}"
    try:
        ok(cluster.run(folder / "mount.shoal", name, folder / "place", "-n", "-o", options))
        assert (folder / "place").is_mount()
        # Lazily, since the mount's own process may still be looking at its root.
        ok(cluster.run("fusermount3", "-uz", folder / "place"))
    finally:
        # The cluster does not know this mount, and removing its folder would wait in it for ever.
        cluster.run("fusermount3", "-uzq", folder / "place")
    wait_until(lambda: not cluster.json("fs", "status", name)["clients"], "its session to end")


def test_files_outlive_their_server_and_then_the_whole_cluster():
    with Cluster("--processes") as cluster:
        name, contents = new_file_system(cluster), [trees.content(n, n * 999) for n in range(60)]
        with mounted(cluster, name) as mount:
            for number, content in enumerate(contents):
                (mount.path / "new").write_bytes(content)
                if number == 20:
                    # A stall can move the seat at any time, so only this node is ruled out.
                    node = server_node(cluster, name)
                    dead = [f"{it.laddr.ip}:{it.laddr.port}" for it in node.net_connections()]
                    node.kill()
                (mount.path / "new").rename(mount.path / str(number))
            assert cluster.json("fs", "status", name)["server"] not in dead
        cluster.kill()
        cluster.start()
        with mounted(cluster, name) as mount:
            assert [(mount.path / str(number)).read_bytes() for number in range(60)] == contents
        assert cluster.json("fs", "check", name)["inodes"] == 61
