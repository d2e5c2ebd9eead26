"""Its part for iSCSI: an ext4, by open-iscsi."""

from campaigns.kernel import trial
from campaigns.kernel.guest import HOST, booted, port_of
from campaigns.report import Report
from harness import Cluster, ok

TARGET = "iqn.2026-01.example.shoal:disk"


def run(report: Report, scale: float) -> None:
    report.section("iSCSI")
    with Cluster("--processes") as cluster:
        ok(cluster.shoal("image", "create", trial.IMAGE, "--size", trial.IMAGE_SIZE))
        ok(cluster.shoal("iscsi", "target", "add", TARGET, "--image", trial.IMAGE))
        port = port_of(cluster.env["SHOAL_ISCSI"])
        with booted(cluster, [port], {}) as guest:
            name = "InitiatorName=iqn.2026-01.example.shoal:guest"
            guest.run(f"echo {name} > /etc/iscsi/initiatorname.iscsi; iscsid")
            portal = f"--portal {HOST}:{port}"
            # The answer names the gateway's own address, which means another thing in the guest.
            found = guest.run(f"iscsiadm -m discovery -t sendtargets {portal} -o nonpersistent")
            report.at_least("targets that discovery finds", found.count(TARGET), 1)
            node = f"iscsiadm -m node --targetname {TARGET} {portal}"
            digests = "-o update -n node.conn[0].iscsi.HeaderDigest -v CRC32C"
            guest.run(f"{node} -o new; {node} {digests}; {node} --login")
            guest.run("until [ -b /dev/sda ]; do sleep 0.2; done")
            trial.try_ext4(report, cluster, guest, "/dev/sda", scale)
            guest.run(f"{node} --logout")
