"""The whole of iscsi-test-cu, by one gateway and by two, and against tgt if that is installed."""

import textwrap

from campaigns.report import Report
from harness import Cluster, Site, iscsi
from peers import tgt

SIZE = "256M"


def run(report: Report, _scale: float) -> None:
    with Cluster("--osds", 3, "--gateways", 2, "--osd-size", "2G") as cluster:
        url = iscsi.add(cluster, "disk", SIZE)
        ours = count(report, "Shoal, SCSI", cluster, "SCSI", url)
        second = iscsi.at_second_gateway(cluster, url)
        tallies = [
            ours,
            count(report, "Shoal, iSCSI", cluster, "iSCSI", url),
            count(report, "Shoal through two gateways, SCSI", cluster, "SCSI", url, second),
        ]
    theirs = None
    if tgt.obstacle() is None:
        with tgt.Tgt() as peer:
            url = peer.add(SIZE)
            theirs = count(report, "tgt, SCSI", peer, "SCSI", url)
            count(report, "tgt, iSCSI", peer, "iSCSI", url)
    report.section("Shoal")
    report.none("failures", [name for tally in tallies for name in tally.failed])
    if theirs is not None:
        report.at_least("SCSI passes beyond tgt's", len(ours.passed) - len(theirs.passed), 1)


def count(report: Report, title: str, site: Site, family: str, *urls: str) -> iscsi.Tally:
    tally = iscsi.run_suite(site, family, *urls)
    report.section(title)
    report.figure("passed", len(tally.passed))
    for outcome, names in [("skipped", tally.skipped), ("failed", tally.failed)]:
        report.figure(outcome, len(names))
        for line in textwrap.wrap(" ".join(names), 96):
            print(f"    {line}")
    return tally
