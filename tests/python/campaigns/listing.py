"""200,000 keys, loaded through S3 while the bucket's table splits, then listed."""

import asyncio
import hashlib
import time
from collections.abc import Iterator
from itertools import pairwise
from xml.etree import ElementTree

from campaigns import usage
from campaigns.connection import Connection, connect
from campaigns.report import Report
from harness import Cluster, ok

KEYS = 200_000
CONNECTIONS = 64
LISTINGS_DURING_LOAD = 4
BUCKET = "listing"


def key(number: int) -> str:
    """A table splits one way under ascending keys and another under scattered ones: have both."""
    if number % 2:
        return f"log/{number:09}"
    scattered = hashlib.sha256(str(number).encode()).hexdigest()
    return f"{'aZé猫'[number // 2 % 4]}/{scattered[:2]}/{scattered[2:24]}"


def run(report: Report, scale: float) -> None:
    keys = [key(number) for number in range(max(1, int(KEYS * scale)))]
    report.section(f"{len(keys):,} keys")
    with Cluster() as cluster:
        cluster.s3().create_bucket(Bucket=BUCKET)
        shards_before, started = shards(cluster), time.monotonic()
        faults = asyncio.run(load(cluster.env, keys))
        report.figure("load", len(keys) / (time.monotonic() - started), "keys/s")
        report.figure("servers' memory", usage.memory_mib(cluster.processes()), "MiB")
        report.at_least("splits", shards(cluster) - shards_before, 1)
        report.none("faults in listings made during the load", faults)

        started = time.monotonic()
        listed = asyncio.run(list_keys(cluster.env))
        report.figure("listing", len(listed) / (time.monotonic() - started), "keys/s")
        report.none("faults in the listing", check(listed, keys, keys))

        cluster.kill()
        cluster.start()
        pages = cluster.s3().get_paginator("list_objects").paginate(Bucket=BUCKET)
        listed = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        report.none("faults in boto3's listing after kill -9", check(listed, keys, keys))


def shards(cluster: Cluster) -> int:
    names = ok(cluster.shoal("object", "-p", "meta", "-N", "buckets", "ls")).splitlines()
    return sum(name.startswith("shard.") for name in names)


def check(listed: list[str], required: list[str], allowed: list[str]) -> list[str]:
    # Python orders text by code point, which is also the order of its UTF-8.
    return (
        [f"out of order: {one}, {after}" for one, after in pairwise(listed) if one >= after]
        + [f"missing: {name}" for name in sorted(set(required) - set(listed))]
        + [f"never stored: {name}" for name in sorted(set(listed) - set(allowed))]
    )


async def load(env: dict[str, str], keys: list[str]) -> list[str]:
    """Stores the keys. Meanwhile, a listing must hold all that were stored before it began."""
    stored: list[str] = []
    faults: list[str] = []

    async def put(waiting: Iterator[str]) -> None:
        async with connect(env) as connection:
            for name in waiting:
                await connection.request("PUT", f"/{BUCKET}/{name}", {}, name.encode())
                stored.append(name)

    async def list_at(progress: int) -> None:
        while len(stored) < progress:
            await asyncio.sleep(0.1)
        before = stored.copy()
        faults.extend(check(await list_keys(env), before, keys))

    waiting = iter(keys)
    async with asyncio.TaskGroup() as tasks:
        for _ in range(CONNECTIONS):
            tasks.create_task(put(waiting))
        for number in range(1, LISTINGS_DURING_LOAD + 1):
            tasks.create_task(list_at(len(keys) * number // (LISTINGS_DURING_LOAD + 1)))
    return faults


async def list_keys(env: dict[str, str]) -> list[str]:
    async with connect(env) as connection:
        page = await list_page(connection, {})
        listed = page_keys(page)
        while token := page.findtext("{*}NextContinuationToken"):
            page = await list_page(connection, {"continuation-token": token})
            listed += page_keys(page)
        return listed


async def list_page(connection: Connection, query: dict[str, str]) -> ElementTree.Element:
    xml = await connection.request("GET", f"/{BUCKET}", {"list-type": "2"} | query, b"")
    return ElementTree.fromstring(xml)


def page_keys(page: ElementTree.Element) -> list[str]:
    return [element.text or "" for element in page.iterfind("{*}Contents/{*}Key")]
