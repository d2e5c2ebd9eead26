"""Hosts on a bridge, and partitions between them.

The namespaces have no names. Only this process's descriptors and the processes inside keep them,
and every link and rule lies in one of them, so all of it ends with those, however they end.
"""

import ctypes
import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from harness import ok
from harness.waiting import PATIENCE_S

CLONE_NEWNET = 0x4000_0000
# Reserved for documentation, and no route leads out of the namespaces.
SUBNET = "192.0.2"
# It holds the bridge, and reaches every host whatever is cut.
HUB = "hub"

_libc = ctypes.CDLL(None, use_errno=True)


def obstacle() -> str | None:
    """Why this machine cannot make such a network, if it cannot."""
    if os.geteuid() != 0:
        return "only root can make network namespaces"
    for program, package in [("ip", "iproute2"), ("nft", "nftables")]:
        if shutil.which(program) is None:
            return f"there is no `{program}`: install {package}"
    try:
        os.close(_new_namespace())
    except PermissionError:
        return "making network namespaces needs CAP_SYS_ADMIN"
    return None


class Network:
    def __init__(self, hosts: list[str]) -> None:
        self.hosts = hosts
        self._namespaces: dict[str, int] = {}
        self._filtering: set[str] = set()

    def __enter__(self) -> Self:
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._namespaces:
            os.close(self._namespaces.popitem()[1])

    def address(self, host: str) -> str:
        return f"{SUBNET}.{254 if host == HUB else self.hosts.index(host) + 1}"

    @contextmanager
    def inside(self, host: str) -> Iterator[None]:
        """Moves this thread there. Threads, processes and sockets that it makes stay there."""
        with _returning():
            _check(_libc.setns(self._namespaces[host], CLONE_NEWNET))
            yield

    def cut(self, senders: Iterable[str], receivers: Iterable[str]) -> None:
        """Drops packets in that direction only, and tells the senders nothing."""
        rule = f"ip saddr {{ {', '.join(map(self.address, senders))} }} counter drop"
        chain = f"chain input {{ type filter hook input priority 0; {rule}; }}"
        for host in receivers:
            self._run(host, "nft -f -", f"table ip chaos {{\n{chain}\n}}\n")
            self._filtering.add(host)

    def dropped_packets(self) -> int:
        """By the cuts that stand."""
        tables = (self._run(host, "nft --json list table ip chaos") for host in self._filtering)
        entries = (entry for table in tables for entry in json.loads(table)["nftables"])
        terms = (term for entry in entries for term in entry.get("rule", {}).get("expr", []))
        return sum(term["counter"]["packets"] for term in terms if "counter" in term)

    def heal(self) -> None:
        while self._filtering:
            self._run(self._filtering.pop(), "nft delete table ip chaos")

    def _build(self) -> None:
        for host in [HUB, *self.hosts]:
            self._namespaces[host] = _new_namespace()
        self._configure(HUB, "link add eth0 type bridge")
        for host in self.hosts:
            there = f"/proc/{os.getpid()}/fd/{self._namespaces[host]}"
            link = f"link add to-{host} master eth0 up type veth peer name eth0 netns {there}"
            self._run(HUB, f"ip {link}")
            self._configure(host)

    def _configure(self, host: str, *first: str) -> None:
        address = f"address add {self.address(host)}/24 dev eth0"
        lines = [*first, address, "link set eth0 up", "link set lo up"]
        self._run(host, "ip -batch -", "".join(f"{line}\n" for line in lines))

    def _run(self, host: str, command: str, stdin: str = "") -> str:
        with self.inside(host):
            words = command.split()
            return ok(
                subprocess.run(
                    words, input=stdin, capture_output=True, text=True, timeout=PATIENCE_S
                )
            )


def _new_namespace() -> int:
    with _returning():
        _check(_libc.unshare(CLONE_NEWNET))
        return _open_namespace()


def _open_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _returning() -> Iterator[None]:
    home = _open_namespace()
    try:
        yield
    finally:
        _check(_libc.setns(home, CLONE_NEWNET))
        os.close(home)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
