"""An archive holds `cluster`, the folder of `shoal dev`, and `manifest.json`."""

import shutil
from pathlib import Path

from harness import Cluster, iscsi, mounts, nfs, ok
from harness.status import Status, await_status, is_in_place
from kept.manifest import Manifest

FOLDER = Path(__file__).parents[2] / "kept"
SUFFIX = ".tar.xz"
MANIFEST = "manifest.json"


def obstacle() -> str | None:
    """Why no archive can be written or verified here, if so."""
    if not shutil.which("xz"):
        return "needs xz-utils: .ci/run installs it"
    return mounts.obstacle() or nfs.obstacle() or iscsi.obstacle()


def archives() -> list[Path]:
    return sorted(FOLDER.glob(f"*{SUFFIX}"))


def pack(stopped: Cluster, manifest: Manifest, archive: Path) -> None:
    stage = stopped.folder / "stage"
    stage.mkdir()
    # tar looks for holes only in a file that has some, and logs are written through with zeros.
    ok(stopped.run("cp", "-a", "--sparse=always", stopped.dir, stage))
    # It names this machine's paths, and each start writes it again.
    (stage / stopped.dir.name / "env").unlink()
    manifest.save(stage / MANIFEST)
    plain = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner"]
    # The largest dictionary reaches from one OSD's copy of some bytes to the next.
    small = ["--sparse", "--use-compress-program=xz -9 --threads=1"]
    ok(stopped.run("tar", "-cf", archive, *plain, *small, "-C", stage, MANIFEST, stopped.dir.name))


class Reopened(Cluster):
    """`with Reopened(archive) as cluster:` runs a copy, on the ports that it was made with."""

    manifest: Manifest

    def __init__(self, archive: Path) -> None:
        super().__init__()
        self._archive = archive

    def start(self) -> None:
        if not self.dir.exists():
            # A client file is renewed by its age, which would make this differ as years pass.
            ok(self.run("tar", "-xJf", self._archive, "--touch", "--no-same-owner"))
            self.manifest = Manifest.load(self.folder / MANIFEST)
            assert (self.dir / "dev.toml").is_file(), "`dev` would make a new cluster"
        super().start()

    def settle(self) -> None:
        """Health is not asked for: an old archive is overdue for a scrub."""

        def is_whole(status: Status) -> bool:
            return is_in_place(status) and all(it["liveness"] == "up" for it in status["osds"])

        await_status(self, is_whole, "every OSD to be up, and every group to be clean")
