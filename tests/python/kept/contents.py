"""Bytes that follow from a seed, and take next to no room in an archive."""

import hashlib
import random

from harness.trees import KIB

BLOCK = 4 * KIB
# The pools in which every interface stores: three copies, and 4+2.
POOLS = ["data", "coded"]
# A whole stripe of 4+2, and little enough to ride in the log.
LATE_BYTES = 4 * BLOCK


def mark(seed: str, block: int) -> bytes:
    return f"[{seed} {block:06}]".encode()


def contents(seed: str, size: int) -> bytes:
    """Each block repeats a phrase of its own, so one in the wrong place is noticed. The phrases
    have one length, which makes parity repeat too."""
    noise = random.Random(seed).randbytes(16)
    phrases = (mark(seed, block) + noise for block in range(size // BLOCK + 1))
    return b"".join((it * (BLOCK // len(it) + 1))[:BLOCK] for it in phrases)[:size]


def late_seed(interface: str, pool: str) -> str:
    """Of what is written just before the crash."""
    return f"late {interface} in {pool}"


def patched(old: bytes, offset: int, data: bytes) -> bytes:
    return old[:offset].ljust(offset, b"\0") + data + old[offset + len(data) :]


def digest(data: bytes) -> str:
    return f"{len(data)} bytes, SHA-256 {hashlib.sha256(data).hexdigest()}"
