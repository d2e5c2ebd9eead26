"""What the three parts share: load in the guest, a restart under it, and the checks of an ext4."""

import math
import time

from campaigns import nodes
from campaigns.kernel.guest import COMMAND_S_MAX, Guest
from campaigns.report import Report
from harness import Cluster, wait_until
from harness.server import is_alive

GATEWAY = "node-0"
ROUNDS = 5
IMAGE, IMAGE_SIZE = "data/disk", "4G"
LOOK_INTERVAL_S, STOP_S = 0.5, 2


class Load:
    """Kinds of work from load.sh, side by side, each in its directory."""

    def __init__(self, guest: Guest, scale: float, **places: str) -> None:
        self._guest, self._kinds, self._rounds = guest, list(places), math.ceil(ROUNDS * scale)
        guest.run("rm -f /tmp/stop /tmp/*.end")
        for kind, place in places.items():
            guest.run(f": > /tmp/{kind}.rounds; load {kind} {place} > /tmp/{kind}.log 2>&1 &")

    def rounds(self) -> dict[str, int]:
        return {it: int(self._guest.run(f"wc -l < /tmp/{it}.rounds")) for it in self._kinds}

    def exit_codes(self) -> list[str]:
        """Of those that have ended."""
        return self._guest.run("cat /tmp/*.end 2> /dev/null || true").split()

    def advance(self) -> None:
        """Waits until each kind has made some more rounds."""
        goals = {kind: count + self._rounds for kind, count in self.rounds().items()}

        def is_there() -> bool:
            time.sleep(LOOK_INTERVAL_S)
            self._demand(not self.exit_codes())
            return all(count >= goals[kind] for kind, count in self.rounds().items())

        wait_until(is_there, "the guest's load to advance", COMMAND_S_MAX)

    def stop(self) -> list[str]:
        self._guest.run("touch /tmp/stop")
        for kind in self._kinds:
            self._guest.run(f"until [ -s /tmp/{kind}.end ]; do sleep 0.2; done")
        return self.exit_codes()

    def survive_restart(self, report: Report, cluster: Cluster) -> None:
        """It must see no error. It ends afterwards."""
        self.advance()
        restart_gateway(cluster)
        self.advance()
        self._demand(set(self.stop()) == {"0"})
        for kind, count in self.rounds().items():
            report.figure(f"rounds of {kind}, through a restart", count)

    def _demand(self, is_sound: bool) -> None:
        if not is_sound:
            logs = self._guest.run("tail -n 20 /tmp/*.end /tmp/*.log")
            raise AssertionError(f"the guest's load has failed:\n{logs}")


def restart_gateway(cluster: Cluster) -> None:
    """It is stopped a moment first, so that it surely dies with requests unanswered."""
    gateway = cluster.node(GATEWAY)
    gateway.suspend()
    time.sleep(STOP_S)
    gateway.kill()
    wait_until(lambda: not is_alive(gateway), "the gateway to end")
    nodes.restart(cluster, GATEWAY)


def check_files(report: Report, guest: Guest, directory: str) -> None:
    """A wrong byte ends the run."""
    said = guest.run(f"cd {directory}; md5sum -c /tmp/sums")
    report.at_least("synced files that read back right", said.count(": OK"), 2)


def check_ext4(report: Report, guest: Guest, device: str) -> None:
    """Of a file system that is not mounted, with nothing of it left in the guest's memory."""
    guest.run(f"echo 3 > /proc/sys/vm/drop_caches; e2fsck -fn {device}")
    guest.run(f"mount -t ext4 {device} /mnt")
    check_files(report, guest, "/mnt")
    guest.run("umount /mnt")


def try_ext4(report: Report, cluster: Cluster, guest: Guest, device: str, scale: float) -> None:
    """Makes one, fills it through a restart, discards its free space, and checks it."""
    guest.run(f"mke2fs -q -t ext4 {device}; mount -t ext4 {device} /mnt")
    Load(guest, scale, files="/mnt").survive_restart(report, cluster)
    guest.run("fstrim /mnt; umount /mnt")
    check_ext4(report, guest, device)
    report.none("errors in the guest's kernel log", guest.complaints())
