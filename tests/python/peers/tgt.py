"""tgt, Linux's user-space iSCSI target, with one thin disk in a file."""

import shutil

from harness import ok
from peers.peer import Peer, free_port

TARGET = "iqn.2026-01.test.tgt:disk"


def obstacle() -> str | None:
    return None if shutil.which("tgtd") else "there is no `tgtd` on the PATH"


class Tgt(Peer):
    def start(self) -> None:
        self.portal = f"127.0.0.1:{free_port()}"
        # Its own, so that a tgtd of the host's is never the one that is told.
        self.env["TGT_IPC_SOCKET"] = "./control"
        command: list[object] = ["tgtd", "--foreground", "--iscsi", f"portal={self.portal}"]
        show = ["tgtadm", "--mode", "system", "--op", "show"]
        self.launch(command, self.env, lambda: self.run(*show).returncode == 0)

    def add(self, size: str) -> str:
        """Returns the disk's URL."""
        ok(self.run("truncate", "--size", size, "disk"))
        unit = ["--mode", "logicalunit", "--lun", "1"]
        for step in (
            ["--mode", "target", "--op", "new", "--targetname", TARGET],
            [*unit, "--op", "new", "--backing-store", self.folder / "disk"],
            [*unit, "--op", "update", "--params", "thin_provisioning=1"],
            ["--mode", "target", "--op", "bind", "--initiator-address", "127.0.0.1"],
        ):
            ok(self.run("tgtadm", "--lld", "iscsi", "--tid", 1, *step))
        return f"iscsi://{self.portal}/{TARGET}/1"
