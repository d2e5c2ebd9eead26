"""Fills a new cluster, kills it, and packs what it leaves."""

import mmap
from pathlib import Path

from harness import Cluster
from kept import buckets, exports, files, images, objects
from kept.archive import pack
from kept.contents import POOLS, late_seed, mark
from kept.manifest import Manifest


def write(archive: Path) -> None:
    manifest = Manifest()
    with Cluster("--osd-size", "1G") as cluster:
        for store in [objects.store, buckets.store, images.store, files.store, exports.store]:
            store(cluster, manifest)
        # A clean stop ends in a checkpoint, so all that is now in the trees and data files.
        assert cluster.server.stop() == 0
        cluster.start()
        cluster.settle()
        for store in [files.store_late, images.store_late, buckets.store_late, objects.store_late]:
            store(cluster, manifest)
        cluster.kill()

        interfaces = ["file", "image", "blob", "object"]
        seeds = [late_seed(it, pool) for it in interfaces for pool in POOLS]
        logged = [seed for seed in seeds if _is_only_in_a_log(cluster, mark(seed, 0))]
        print(f"Only in logs: {', '.join(logged)}")
        # On a slow machine, a checkpoint may overtake the earlier ones.
        last = {late_seed("object", pool) for pool in POOLS}
        assert last <= set(logged), "a checkpoint came just before the crash: run this again"
        pack(cluster, manifest, archive)


def _is_only_in_a_log(cluster: Cluster, text: bytes) -> bool:
    """On some OSD."""
    osds = cluster.dir.glob("node-*/osd")
    return any(_holds(osd / "log", text) and not _holds(osd / "data", text) for osd in osds)


def _holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return view.find(text) >= 0
