"""What every release must do with every archive."""

from pathlib import Path

from harness import Site
from harness.mounts import mounted, problems
from harness.s3 import read
from harness.status import await_clean
from harness.trees import KIB
from harness.upkeep import scrub_whole
from kept import images, objects
from kept.archive import Reopened
from kept.contents import contents, digest
from kept.manifest import Fact, Manifest
from kept.questions import image_data, object_data, output

# Too long for the log, so it takes blocks that the old store must know to be free.
NEW = contents("new", 300 * KIB)


def verify(archive: Path) -> None:
    with Reopened(archive) as cluster:
        _require_none(cluster.manifest.differences(cluster))
        _write_anew(cluster)
        snapshots = Manifest(list(filter(_is_of_a_snapshot, cluster.manifest.facts)))
        _require_none(snapshots.differences(cluster))

        for it in cluster.json("fs", "ls")["file_systems"]:
            _require_none(problems(cluster, it["name"]))
        scrub = scrub_whole(cluster)
        assert scrub["scrubbed_pgs"] > 0, scrub
        assert not (scrub["repaired_objects"] or scrub["lost"] or scrub["damaged"]), scrub
        await_clean(cluster)


def _require_none(faults: list[str]) -> None:
    assert not faults, "\n".join(map(str, faults))


def _is_of_a_snapshot(fact: Fact) -> bool:
    return fact.question in ("image_data", "tree") and "@" in fact.arguments[0]


def _write_anew(site: Site) -> None:
    """To whatever the cluster has, since that differs among archives."""
    for pool in (it["name"] for it in site.json("pool", "ls")["pools"] if it["name"] != "meta"):
        objects.put(site, pool, "new", NEW)
        assert object_data(site, pool, objects.NAMESPACE, "new") == digest(NEW), pool
        for image in (f"{pool}/{name}" for name in site.json("image", "ls", pool)):
            now = images.write(site, image, output(site, "image", "export", image), 1001, NEW)
            assert image_data(site, image) == digest(now), image

    s3 = site.s3()
    for bucket in (it["Name"] for it in s3.list_buckets()["Buckets"]):
        s3.put_object(Bucket=bucket, Key="new", Body=NEW)
        assert read(s3, bucket, "new") == NEW, bucket

    for name in (it["name"] for it in site.json("fs", "ls")["file_systems"]):
        with mounted(site, name) as mount:
            (mount.path / "new").write_bytes(NEW)
        with mounted(site, name) as mount:
            assert (mount.path / "new").read_bytes() == NEW, name
