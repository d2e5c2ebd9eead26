"""Images, their snapshots, and clones in the other kind of pool."""

import struct

from harness import Cluster, Site, ok
from harness.trees import KIB, MIB
from kept.contents import LATE_BYTES, POOLS, contents, digest, late_seed, patched
from kept.manifest import Manifest
from kept.questions import image_data, output, shoal

OBJECT_BYTES = 4 * MIB
SIZE = OBJECT_BYTES + MIB


def store(cluster: Cluster, manifest: Manifest) -> None:
    for pool, other in zip(POOLS, reversed(POOLS), strict=True):
        disk, clone = f"{pool}/disk", f"{other}/clone"
        ok(cluster.shoal("image", "create", disk, "--size", SIZE))
        first = write(cluster, disk, bytes(SIZE), 0, contents(disk, 100 * KIB))
        across = contents(f"{disk} across", 40 * KIB)
        first = write(cluster, disk, first, OBJECT_BYTES - 10_001, across)
        ok(cluster.shoal("image", "snap", "create", f"{disk}@first"))
        second = write(cluster, disk, first, 5001, contents(f"{disk} second", 30 * KIB))
        ok(cluster.shoal("image", "snap", "create", f"{disk}@second"))
        # Its second object stays the parent's.
        ok(cluster.shoal("image", "clone", f"{disk}@first", clone))
        cloned = write(cluster, clone, first, 50_001, contents(clone, 9000))

        held = {f"{disk}@first": first, f"{disk}@second": second, clone: cloned}
        for image, data in held.items():
            manifest.expect(digest(data), image_data, image)
        manifest.note(cluster, shoal, "image", "snap", "ls", disk)
        parent = {"pool": pool, "image": "disk", "snapshot": "first"}
        manifest.expect({"size": SIZE, "parent": parent}, shoal, "image", "info", clone)


def store_late(cluster: Cluster, manifest: Manifest) -> None:
    """Over blocks that the snapshots share."""
    for pool in POOLS:
        disk, data = f"{pool}/disk", contents(late_seed("image", pool), LATE_BYTES)
        now = write(cluster, disk, output(cluster, "image", "export", disk), LATE_BYTES, data)
        manifest.expect(digest(now), image_data, disk)


def write(site: Site, image: str, old: bytes, offset: int, data: bytes) -> bytes:
    """Returns the image's new contents. A diff needs no client, and leaves no lock held."""
    head = b"rbd diff v1\n" + struct.pack("<cQcQQ", b"s", len(old), b"w", offset, len(data))
    (site.folder / "input").write_bytes(head + data + b"e")
    ok(site.shoal("image", "import-diff", "input", image))
    return patched(old, offset, data)
