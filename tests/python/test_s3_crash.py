"""All that S3 and its commands have acknowledged is there after `kill -9`."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import Cluster, ok, trees, wait_until
from harness.s3 import DENIED, keys, new_bucket, outcome, read
from harness.scene import furnish, snapshot
from harness.trees import MIB


def test_settings_versions_secrets_users_and_the_certificate_survive_a_crash():
    with Cluster("--osds", 3) as cluster:
        s3 = cluster.s3(endpoint=cluster.env["SHOAL_HTTPS"])
        scene, vault = furnish(s3), new_bucket(s3, ObjectLockEnabledForBucket=True)
        managed, own = (trees.content(seed, MIB + 1) for seed in ["managed", "own"])
        secret = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": os.urandom(32)}
        until = datetime.now(UTC) + timedelta(1)
        lock = {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": until}
        s3.put_object(Bucket=vault, Key="managed", Body=managed, ServerSideEncryption="AES256")
        locked = s3.put_object(Bucket=vault, Key="own", Body=own, **secret, **lock)["VersionId"]
        fleeting = new_bucket(s3)
        s3.put_object(Bucket=fleeting, Key="key")
        rules = {"Rules": [{"Status": "Enabled", "Filter": {}, "Expiration": {"Days": 1}}]}
        s3.put_bucket_lifecycle_configuration(Bucket=fleeting, LifecycleConfiguration=rules)
        for line in [
            "user create alice",
            "user key add alice",
            "user quota alice --size 1G --buckets 2",
            "user suspend alice",
            f"bucket quota {vault} --objects 2",
            "bucket class add STANDARD_IA --pool meta",
        ]:
            ok(cluster.shoal(*line.split()))

        def state():
            lines = ["user info alice", "bucket ls", f"bucket info {vault}", "bucket class ls"]
            reports = [cluster.json(*line.split()) for line in lines]
            authority = Path(cluster.env["SHOAL_CA"]).read_text()
            return cluster.env, authority, reports, snapshot(s3, scene)

        before = state()
        cluster.kill()
        cluster.start()
        s3 = cluster.s3(endpoint=cluster.env["SHOAL_HTTPS"])
        assert state() == before
        assert (read(s3, vault, "managed"), read(s3, vault, "own", **secret)) == (managed, own)
        assert outcome(s3.get_object, Bucket=vault, Key="own")[0] == 400
        assert outcome(s3.delete_object, Bucket=vault, Key="own", VersionId=locked) == DENIED
        assert outcome(s3.put_object, Bucket=vault, Key="third") == (403, "QuotaExceeded")
        assert keys(s3, fleeting) == ["key"]

        ok(cluster.shoal("user", "key", "rm", "dev", cluster.env["AWS_ACCESS_KEY_ID"]))
        cluster.kill()
        moved = cluster.dir.rename(cluster.folder / "moved")
        cluster.dir, cluster.command = moved, ("dev", "--dir", moved, "--lifecycle-day", "1s")
        cluster.start()
        s3 = cluster.s3(endpoint=cluster.env["SHOAL_HTTPS"])
        wait_until(lambda: keys(s3, fleeting) == [], "the rule from before the crash to run")
