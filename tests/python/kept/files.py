"""A file system in each kind of pool. Modes let any user verify it, and write to it."""

import os
from pathlib import Path

from harness import Cluster, Site, ok
from harness.mounts import mounted
from harness.trees import KIB, MIB
from kept.contents import LATE_BYTES, POOLS, contents, digest, late_seed, patched
from kept.manifest import Manifest
from kept.questions import shoal, tree

TEXT = "Kept for later releases.\n"
OBJECT_BYTES = 4 * MIB


def name_in(pool: str) -> str:
    return f"in-{pool}"


def store(cluster: Cluster, manifest: Manifest) -> None:
    for pool in POOLS:
        name = name_in(pool)
        ok(cluster.shoal("fs", "create", name, "--pool", pool))
        with mounted(cluster, name) as mount:
            root = mount.path
            root.chmod(0o777)
            for folder in ["shared", "shared/deep", "limited"]:
                (root / folder).mkdir()
                (root / folder).chmod(0o755)
            ok(cluster.shoal("fs", "quota", name, "/limited", "--size", "1M", "--files", 10))
            written = _fill(root, name)
            ok(cluster.shoal("fs", "snap", "create", f"{name}@first"))
            (root / "removed").unlink()
            (root / "shared/deep").rename(root / "moved")
            os.truncate(root / "large", 50_001)
        _note_tree(cluster, manifest, f"{name}@first", written)
        manifest.note(cluster, shoal, "fs", "snap", "ls", name)
        limited = {"quota": {"bytes": MIB, "files": 10}, "bytes": len(written["limited/file"])}
        manifest.expect(limited, shoal, "fs", "quota", name, "/limited")


def store_late(cluster: Cluster, manifest: Manifest) -> None:
    """The mounts end before the crash, or the next server would wait 11 s for each."""
    for pool in POOLS:
        data = contents(late_seed("file", pool), LATE_BYTES)
        with mounted(cluster, name_in(pool)) as mount:
            _write(mount.path / "late", 0, data)
        large = contents(f"{name_in(pool)} large", 50_001)
        _note_tree(cluster, manifest, name_in(pool), {"late": data, "large": large})


def _fill(root: Path, name: str) -> dict[str, bytes]:
    """Returns what each file holds."""
    sizes = {
        "empty": 0,
        "large": 300 * KIB + 1,
        "removed": 5000,
        "limited/file": 5000,
        "shared/deep/żółć 猫": 100,
    }
    written = {path: contents(f"{name} {path}", size) for path, size in sizes.items()}
    written["shared/text"] = TEXT.encode()
    for path, data in written.items():
        _write(root / path, 0, data)
    across = contents(f"{name} sparse", 20 * KIB)
    _write(root / "sparse", OBJECT_BYTES - 10_001, across)
    written["sparse"] = patched(b"", OBJECT_BYTES - 10_001, across)

    (root / "hard").hardlink_to(root / "shared/text")
    (root / "soft").symlink_to("shared/text")
    os.mkfifo(root / "pipe")
    (root / "pipe").chmod(0o644)
    os.setxattr(root / "large", "user.bytes", bytes(range(256)))
    os.setxattr(root / "shared", "user.colour", b"red")
    os.utime(root / "empty", ns=(0, 1_234_567_890_123_456_789))
    return written


def _write(path: Path, offset: int, data: bytes) -> None:
    with path.open("xb") as file:
        file.seek(offset)
        file.write(data)
    path.chmod(0o666)


def _note_tree(site: Site, manifest: Manifest, source: str, written: dict[str, bytes]) -> None:
    found = {it["path"]: it.get("data") for it in manifest.note(site, tree, source)}
    for path, data in written.items():
        assert found[path] == digest(data), f"{path} of {source}"
