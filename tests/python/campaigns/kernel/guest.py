"""A Linux guest under QEMU's software emulation, which reaches chosen ports of a cluster alone."""

import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from campaigns.kernel import system
from harness import Cluster

# Where the guest finds the ports of our loopback.
HOST = "10.0.2.100"
COMMAND_S_MAX = 900


class Guest:
    def __init__(self, line: TextIO) -> None:
        self._line = line
        self._read_answer("the guest's start")

    def run(self, command: str) -> str:
        """One line for `sh -e`, which must succeed. Returns its output."""
        self._line.write(command + "\n")
        self._line.flush()
        return self._read_answer(command)

    def _read_answer(self, command: str) -> str:
        output = ""
        for line in self._line:
            if end := re.fullmatch(r"exit code (\d+)\n", line):
                if end[1] != "0":
                    raise AssertionError(f"`{command}` exited with {end[1]}:\n{output[-4000:]}")
                return output.strip()
            output += line
        raise AssertionError(f"the guest ended during `{command}`:\n{output[-4000:]}")

    def complaints(self) -> list[str]:
        """What its kernel has logged of failed or damaged storage since the last call."""
        signs = re.compile(r"I/O error|EXT4-fs error|JBD2.*error|Sense Key|NFS:.*error|Call Trace")
        return [line for line in self.run("dmesg -c").splitlines() if signs.search(line)]


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


@contextmanager
def booted(
    cluster: Cluster, ports: Sequence[int], files: dict[str, Path], *flags: str
) -> Iterator[Guest]:
    """The files go to its /bin, and the flags to QEMU."""
    archive = system.write_archive(
        files | {"load": Path(__file__).with_name("load.sh")}, cluster.folder
    )
    # QEMU's own forwarding connects only once. A command is run for each connection.
    relay = "guestfwd=tcp:{0}:{1}-cmd:socat -b 262144 -t 0 - TCP4:127.0.0.1:{1},,nodelay"
    network = ",".join(
        ["user,id=net,restrict=on,ipv6=off", *(relay.format(HOST, it) for it in ports)]
    )
    machine = ["-accel", "tcg", "-cpu", "max", "-m", "2G", "-nodefaults", "-display", "none"]
    machine += ["-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile="]
    machine += ["-serial", "file:/dev/stdout", "-serial", "unix:guest.socket,server=on"]
    boot = ["-kernel", system.KERNEL, "-initrd", archive, "-no-reboot"]
    boot += ["-append", "console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests"]
    path = cluster.folder / "guest.socket"
    qemu = cluster.launch(["qemu-system-x86_64", *machine, *boot, *flags], {}, path.exists)
    try:
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(COMMAND_S_MAX)
            line.connect(str(path))
            with line.makefile("rw", errors="replace") as text:
                yield Guest(text)
    finally:
        qemu.kill()
