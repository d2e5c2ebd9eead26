"""Starts real clusters on loopback, and drives them with real clients."""

from harness.cluster import Cluster
from harness.site import Site, binary, ok, refusal
from harness.waiting import wait_until

__all__ = ["Cluster", "Site", "binary", "ok", "refusal", "wait_until"]
