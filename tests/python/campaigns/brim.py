"""Small OSDs, filled through S3 until they refuse; then read, restarted, emptied and refilled."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from botocore.exceptions import ClientError

from campaigns import nodes
from campaigns.report import Report
from harness import Cluster, trees, wait_until
from harness.trees import KIB, MIB

OSD_MIB, OSD_MIB_MIN = 512, 64
BUCKET, CLIENTS = "brim", 8
# Each size fills what the one before has left. The last lives in the bucket's table, whose OSDs
# may never be among the full ones, so there is a limit.
SIZES, SMALL_KEYS_MAX = [MIB, 64 * KIB, 100], 1000
# A refusal this far on is no accident of placement.
REFUSALS_IN_A_ROW = 10
# An OSD of up to 1 GiB keeps a quarter as its margin.
FULLEST_PERCENT_MIN, LEFT_PERCENT_MAX, REFILL_PERCENT_MIN = 70, 5, 90
# `status` trails by up to two seconds.
REPORT_S, COLLECTION_S_MAX = 2.5, 600


def run(report: Report, scale: float) -> None:
    osd_mib = max(OSD_MIB_MIN, int(OSD_MIB * scale))
    report.section(f"Six OSDs of {osd_mib} MiB")
    with Cluster("--processes", "--osd-size", f"{osd_mib}M") as cluster:
        bucket = Bucket(cluster)
        empty_bytes = nodes.settle(cluster)["raw_used_bytes"]
        first_bytes = bucket.fill("first", SIZES[0], 3 * osd_mib)
        for size in SIZES[1:]:
            bucket.fill("first", size, SMALL_KEYS_MAX)
        report.figure("stored", sum(bucket.stored.values()) / MIB, "MiB")
        report.at_least("writes refused", len(bucket.refused), 1)
        time.sleep(REPORT_S)
        status = cluster.json("status")
        full_bytes = status["raw_used_bytes"]
        report.figure("raw space used", 100 * full_bytes / status["raw_total_bytes"], "%")
        fullest = max(100 * osd["used_bytes"] / osd["total_bytes"] for osd in status["osds"])
        report.at_least("of the fullest OSD", fullest, FULLEST_PERCENT_MIN, "%")
        codes = [message["code"] for message in status["messages"]]
        report.at_least("warnings of it in `status`", sum("full" in code for code in codes), 1)
        report.none("faults in reads and the listing", bucket.check())

        report.section("After kill -9 of every node")
        cluster.kill()
        cluster.start()
        report.none("faults in reads and the listing", bucket.check())

        report.section("Emptied, the first half while a node is down")
        nodes.process(cluster, "node-6").kill()
        bucket.delete(list(bucket.stored)[::2])
        nodes.restart(cluster, "node-6")
        report.none("faults in reads and the listing", bucket.check())
        bucket.delete(list(bucket.stored))
        began = time.monotonic()

        def is_empty() -> bool:
            time.sleep(1)
            left = cluster.json("df")["raw_used_bytes"] - empty_bytes
            return bool(100 * left <= LEFT_PERCENT_MAX * (full_bytes - empty_bytes))

        wait_until(is_empty, "the deleted objects' space to be freed", COLLECTION_S_MAX)
        report.figure(f"time to free {100 - LEFT_PERCENT_MAX}%", time.monotonic() - began, "s")
        nodes.settle(cluster)
        percent = 100 * bucket.fill("second", SIZES[0], 3 * osd_mib) / first_bytes
        report.at_least("stored again, of the first fill", percent, REFILL_PERCENT_MIN, "%")
        report.none("faults in reads and the listing", bucket.check())
        report.none("refusals other than 507 InsufficientStorage", bucket.unclear)


class Bucket:
    def __init__(self, cluster: Cluster) -> None:
        self._s3 = cluster.s3()
        self._s3.create_bucket(Bucket=BUCKET)
        self.stored: dict[str, int] = {}
        self.refused: list[str] = []
        self.unclear: list[str] = []

    def fill(self, prefix: str, size: int, keys_max: int) -> int:
        """Returns the bytes that were accepted."""

        def put(numbers: Iterator[int]) -> int:
            accepted = refusals = 0
            while refusals < REFUSALS_IN_A_ROW and (number := next(numbers, None)) is not None:
                is_stored = self._put(f"{prefix}/{size}/{number}", size)
                accepted, refusals = accepted + size * is_stored, 0 if is_stored else refusals + 1
            return accepted

        with ThreadPoolExecutor(CLIENTS) as pool:
            return sum(pool.map(put, [iter(range(keys_max))] * CLIENTS))

    def check(self) -> list[str]:
        """What was accepted is there and right, and nothing else is."""

        def is_right(key: str) -> bool:
            body = self._s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()
            return bool(body == trees.content(key, self.stored[key]))

        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET)
        listed = {entry["Key"] for page in pages for entry in page.get("Contents", [])}
        keys = sorted(listed & self.stored.keys())
        with ThreadPoolExecutor(CLIENTS) as pool:
            verdicts = zip(keys, pool.map(is_right, keys), strict=True)
        return (
            [f"changed: {key}" for key, right in verdicts if not right]
            + [f"missing: {key}" for key in sorted(self.stored.keys() - listed)]
            + [f"refused or deleted, yet there: {key}" for key in listed - self.stored.keys()]
        )

    def delete(self, keys: list[str]) -> None:
        """One by one at first, when there is the least room, and then in batches."""
        for key in keys[:20]:
            self._s3.delete_object(Bucket=BUCKET, Key=key)
        for start in range(20, len(keys), 1000):
            batch = {"Objects": [{"Key": key} for key in keys[start : start + 1000]]}
            if errors := self._s3.delete_objects(Bucket=BUCKET, Delete=batch).get("Errors"):
                raise RuntimeError(f"cannot delete: {errors[:3]}")
        for key in keys:
            del self.stored[key]

    def _put(self, key: str, size: int) -> bool:
        try:
            self._s3.put_object(Bucket=BUCKET, Key=key, Body=trees.content(key, size))
        except ClientError as error:
            code = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if (code, error.response["Error"]["Code"]) != (507, "InsufficientStorage"):
                self.unclear.append(f"{key}: {error}")
            self.refused.append(key)
            return False
        self.stored[key] = size
        return True
