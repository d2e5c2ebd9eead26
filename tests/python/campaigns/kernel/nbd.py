"""Its part for NBD: an ext4 by QEMU's client, by the kernel's, and by `image map`."""

from pathlib import Path

from campaigns.kernel import trial
from campaigns.kernel.guest import HOST, Guest, booted, port_of
from campaigns.report import Report
from harness import Cluster, binary, ok


def run(report: Report, scale: float) -> None:
    with Cluster("--processes") as cluster:
        ok(cluster.shoal("image", "create", trial.IMAGE, "--size", trial.IMAGE_SIZE))
        port = port_of(cluster.env["SHOAL_NBD"])
        server = f"server.type=inet,server.host=127.0.0.1,server.port={port}"
        disk = f"driver=nbd,{server},export={trial.IMAGE},reconnect-delay=120,discard=unmap"
        flags = ["-blockdev", f"node-name=disk,{disk}", "-device", "virtio-blk-pci,drive=disk"]
        ports = sorted({port for _, port in cluster.server.listeners()})
        files = {"shoal": binary(), "client.toml": Path(cluster.env["SHOAL_CONF"])}
        with booted(cluster, ports, files, *flags) as guest:
            report.section("NBD by QEMU, which reconnects")
            trial.try_ext4(report, cluster, guest, "/dev/vda", scale)
            report.section("NBD by the kernel, which fails its requests and is attached again")
            by_kernel(report, cluster, guest, port, scale)
            report.section("NBD by `shoal image map`, which needs no gateway")
            by_map(report, cluster, guest, ports, scale)


def by_kernel(report: Report, cluster: Cluster, guest: Guest, port: int, scale: float) -> None:
    # Without a timeout, the kernel waits for ever for the answers of a dead connection.
    attach = f"nbd-client {HOST} {port} -name {trial.IMAGE} -timeout 20"
    guest.run(f"{attach} /dev/nbd0; mount -t ext4 /dev/nbd0 /mnt")
    load = trial.Load(guest, scale, files="/mnt")
    load.advance()
    report.none("errors in the guest's kernel log before", guest.complaints())
    trial.restart_gateway(cluster)
    load.stop()
    guest.run("umount /mnt; nbd-client -disconnect /dev/nbd0")
    report.at_least("errors that it logs for the restart", len(guest.complaints()), 1)
    guest.run(f"until {attach} /dev/nbd1; do sleep 1; done")
    # Mounting replays the journal.
    guest.run("mount -t ext4 /dev/nbd1 /mnt; umount /mnt")
    trial.check_ext4(report, guest, "/dev/nbd1")
    report.none("errors in the guest's kernel log after", guest.complaints())
    guest.run("nbd-client -disconnect /dev/nbd1")


def by_map(report: Report, cluster: Cluster, guest: Guest, ports: list[int], scale: float) -> None:
    # The cluster's map names its nodes by loopback addresses.
    for port in ports:
        near = f"TCP4-LISTEN:{port},bind=127.0.0.1,fork,nodelay"
        guest.run(f"socat -b 262144 {near} TCP4:{HOST}:{port},nodelay > /dev/null 2>&1 &")
    image = "shoal --conf /bin/client.toml image"
    device = guest.run(f"{image} map {trial.IMAGE}")
    guest.run(f"dmesg -c; mount -t ext4 {device} /mnt")
    trial.Load(guest, scale, files="/mnt").survive_restart(report, cluster)
    guest.run(f"if {image} unmap {device}; then echo it was mounted; false; fi; umount /mnt")
    trial.check_ext4(report, guest, device)
    report.none("errors in the guest's kernel log", guest.complaints())
    guest.run(f"{image} unmap {trial.IMAGE}")
