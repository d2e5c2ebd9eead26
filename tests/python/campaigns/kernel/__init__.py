"""Linux's own NFS, iSCSI and NBD clients under QEMU, through `kill -9` of the gateway."""

from campaigns.kernel import iscsi, nbd, nfs, system
from campaigns.report import Report

PARTS = {"kernel-nbd": nbd, "kernel-iscsi": iscsi, "kernel-nfs": nfs}
OBSTACLES = dict.fromkeys(PARTS, system.obstacle) | {
    "kernel": nfs.obstacle,
    "kernel-nfs": nfs.obstacle,
}


def run(report: Report, scale: float) -> None:
    for part in PARTS.values():
        part.run(report, scale)
