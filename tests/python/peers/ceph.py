"""Ceph from the distribution's packages: one monitor, one manager and six BlueStore OSDs.

It is tuned as its published benchmarks are, and for few cores. Checksums and syncs stay on.
"""

import ctypes.util
import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import ok, wait_until
from harness.server import Server
from peers.peer import ACCESS_KEY, SECRET_KEY, Peer, free_port, is_listening

OSDS, OSD_GIB = 6, 4
PROGRAMS = ["ceph", "ceph-mon", "ceph-mgr", "ceph-osd", "monmaptool", "rbd", "radosgw"]
PACKAGES = "ceph-mon ceph-mgr ceph-osd radosgw libtcmalloc-minimal4"
TUNING = {
    # Work that tuned clusters switch off.
    "auth_cluster_required": "none",
    "auth_service_required": "none",
    "auth_client_required": "none",
    "ms_mon_client_mode": "crc",
    "osd_enable_op_tracker": "false",
    "osd_pool_default_pg_autoscale_mode": "off",
    "mgr_initial_modules": "",
    # The defaults start far more threads than there are cores, and are slower for it.
    "osd_op_num_shards": 1,
    "osd_op_num_threads_per_shard": 2,
    "ms_async_op_threads": 1,
    "rgw_thread_pool_size": 16,
    "osd_memory_target": 2 << 30,
    # A virtual disk may claim to rotate.
    "bluestore_debug_enforce_settings": "ssd",
    # The client's cache would acknowledge writes that are not durable.
    "rbd_cache": "false",
    # Everything is on one host, and on one file system.
    "osd_crush_chooseleaf_type": 0,
    "osd_pool_default_pg_num": 8,
    "mon_max_pg_per_osd": 1000,
    "mon_data_avail_crit": 0,
}
SILENCED = (
    "asok auth bdev bluefs bluestore crush finisher client heartbeatmap mds mon monc ms objecter"
    " optracker osd paxos perfcounter rados rbd rgw rocksdb throttle tp"
)


def obstacle() -> str | None:
    if all(map(shutil.which, PROGRAMS)) and ctypes.util.find_library("tcmalloc_minimal"):
        return None
    return f"Ceph is not installed: on Debian, the packages are {PACKAGES}"


def file_obstacle() -> str | None:
    if all(map(shutil.which, ["ceph-mds", "ceph-fuse"])):
        return obstacle()
    return "CephFS is not installed: on Debian, the packages are ceph-mds ceph-fuse"


class Ceph(Peer):
    def start(self) -> None:
        conf, fsid, port = self.folder / "ceph.conf", uuid.uuid4(), free_port()
        places = {
            "fsid": fsid,
            "mon_host": f"v2:127.0.0.1:{port}",
            "public_addr": "127.0.0.1",
            "cluster_addr": "127.0.0.1",
            "run_dir": self.folder,
            "crash_dir": self.folder / "crash",
            "admin_socket": "",
            "log_file": "",
            "mon_cluster_log_to_file": "false",
        }
        kinds = ("mon", "mgr", "osd", "rgw", "mds")
        places |= {f"{kind}_data": self.folder / "$name" for kind in kinds}
        quiet = {f"debug_{part}": "0/0" for part in SILENCED.split()}
        lines = [f"{key} = {value}\n" for key, value in (places | TUNING | quiet).items()]
        conf.write_text("[global]\n" + "".join(lines))
        self.env["CEPH_CONF"] = str(conf)

        member = ["--addv", "a", f"[v2:127.0.0.1:{port}]"]
        ok(self.run("monmaptool", "--create", "--fsid", fsid, *member, "monmap"))
        ok(self.run("ceph-mon", "--id", "a", "--mkfs", "--monmap", "monmap"))
        self._daemon("ceph-mon", "--id", "a", until=lambda: is_listening(port))
        (self.folder / "mgr.a").mkdir()
        self._daemon("ceph-mgr", "--id", "a")
        for _ in range(OSDS):
            self._add_osd()
        for flag in ("noscrub", "nodeep-scrub"):
            self.ceph("osd", "set", flag)
        code = ["k=4", "m=2", "plugin=isa", "crush-failure-domain=osd"]
        self.ceph("osd", "erasure-code-profile", "set", "code", *code)

    def ceph(self, *args: object) -> str:
        return ok(self.run("ceph", *args))

    def version(self) -> str:
        return "Ceph " + self.ceph("--version").split()[2]

    def create_images(self, size_mib: int) -> None:
        """`rbd/copies` on three copies, and `rbd/coded` with its data in 4+2."""
        self.ceph("osd", "pool", "create", "rbd", 64)
        self.ceph("osd", "pool", "create", "coded", 32, 32, "erasure", "code")
        self.ceph("osd", "pool", "set", "coded", "allow_ec_overwrites", "true")
        self._await_clean()
        ok(self.run("rbd", "pool", "init", "rbd"))
        for name, flags in {"copies": [], "coded": ["--data-pool", "coded"]}.items():
            ok(self.run("rbd", "create", "--size", size_mib, *flags, name))

    def serve_s3(self) -> None:
        """With its data in 4+2, and its indexes on three copies."""
        self.ceph("osd", "pool", "create", "default.rgw.buckets.data", 32, 32, "erasure", "code")
        self.ceph("osd", "pool", "create", "default.rgw.buckets.index", 16)
        port = free_port()
        flags = ["--name", "client.rgw", "--rgw-frontends", f"beast endpoint=127.0.0.1:{port}"]
        self._daemon("radosgw", *flags, until=lambda: is_listening(port))
        user = ["--uid", "contest", "--display-name", "contest"]
        keys = ["--access-key", ACCESS_KEY, "--secret", SECRET_KEY]
        ok(self.run("radosgw-admin", "user", "create", *user, *keys))
        self._await_clean()
        self.offer_s3(port)

    def serve_files(self) -> None:
        """One file system and its metadata server, with both pools on three copies."""
        self.ceph("osd", "pool", "create", "files.meta", 16)
        self.ceph("osd", "pool", "create", "files.data", 64)
        self.ceph("fs", "new", "files", "files.meta", "files.data")
        (self.folder / "mds.a").mkdir()
        self._daemon("ceph-mds", "--id", "a", until=lambda: "up:active" in self.ceph("mds", "stat"))
        self._await_clean()

    @contextmanager
    def mounted(self) -> Iterator[Path]:
        """By a new ceph-fuse, outside the folder so that removing that never descends into it."""
        path = Path(tempfile.mkdtemp(prefix="ceph-mount-"))
        try:
            client = self._daemon("ceph-fuse", path, until=path.is_mount)
            yield path
            ok(self.run("fusermount3", "-u", path))
            client.wait()
        finally:
            self.run("fusermount3", "-uzq", path)
            path.rmdir()

    def _daemon(self, name: str, *flags: object, until: Callable[[], object] = lambda: 1) -> Server:
        # Ceph's own builds link tcmalloc, and are much slower without it. Debian's do not.
        allocator = {
            "LD_PRELOAD": ctypes.util.find_library("tcmalloc_minimal") or "",
            "TCMALLOC_MAX_TOTAL_THREAD_CACHE_BYTES": str(128 << 20),
        }
        return self.launch([name, "--foreground", *flags], self.env | allocator, until)

    def _add_osd(self) -> None:
        identity = uuid.uuid4()
        number = self.ceph("osd", "new", identity).strip()
        block = self.folder / f"osd.{number}/block"
        block.parent.mkdir()
        # Written whole, so that the file system has nothing to allocate while it is measured.
        size = ["bs=8M", f"count={OSD_GIB * 128}"]
        ok(self.run("dd", "if=/dev/zero", f"of={block}", "oflag=direct", *size))
        flags = ["--mkfs", "--no-mon-config", "--osd-uuid", identity]
        ok(self.run("ceph-osd", "--id", number, *flags))
        self._daemon("ceph-osd", "--id", number)

    def _await_clean(self) -> None:
        def is_clean() -> bool:
            pools = json.loads(self.ceph("osd", "pool", "ls", "detail", "--format=json"))
            states = json.loads(self.ceph("status", "--format=json"))["pgmap"]["pgs_by_state"]
            clean = sum(one["count"] for one in states if one["state_name"] == "active+clean")
            return bool(clean == sum(pool["pg_num"] for pool in pools))

        wait_until(is_clean, "Ceph's groups to be clean")
