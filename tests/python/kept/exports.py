"""NFS exports and iSCSI targets, of what `files` and `images` have stored."""

from harness import Cluster, ok
from harness.iscsi import PREFIX
from kept import files
from kept.manifest import Manifest
from kept.questions import iscsi_admits, nfs_text, row

SECRET = "throwaway-secret"


def store(cluster: Cluster, manifest: Manifest) -> None:
    """No client comes before the crash, so no gateway has to be fenced after it."""
    name = files.name_in("coded")
    rules = ["--allow", "127.0.0.0/8", "--read-only", "--no-root-squash"]
    ok(cluster.shoal("nfs", "export", "add", "/shared", "--fs", f"{name}:/shared", *rules))
    export = {"fs": name, "allow": ["127.0.0.0/8"], "read_only": True, "root_squash": False}
    manifest.expect(export, row, "path", "/shared", "nfs", "export", "ls")
    manifest.expect(files.TEXT, nfs_text, "/shared/text")

    target = f"{PREFIX}:kept"
    (cluster.folder / "secret").write_text(SECRET)
    disks = ["--image", "data/disk", "--image", "coded/disk@first"]
    rules = ["--network", "127.0.0.0/8", "--chap-user", "ann", "--chap-secret-file", "secret"]
    added = cluster.json("iscsi", "target", "add", target, *disks, *rules)
    manifest.expect(added, row, "name", target, "iscsi", "target", "ls")
    manifest.expect(True, iscsi_admits, target, "ann", SECRET)
    manifest.expect(False, iscsi_admits, target, "ann", SECRET.upper())
