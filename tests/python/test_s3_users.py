"""`shoal user` and `shoal bucket`, and what clients then meet."""

import pytest
from botocore import UNSIGNED

from harness import ok, refusal, wait_until
from harness.s3 import keys, new_bucket, new_user, outcome, policy, read, unique

FINE, OVER_QUOTA = (200, None), (403, "QuotaExceeded")


@pytest.fixture
def user(cluster):
    return new_user(cluster)


def put(s3, bucket, key, size):
    return outcome(s3.put_object, Bucket=bucket, Key=key, Body=b"x" * size)


def test_a_key_is_replaced_without_a_gap(cluster, user):
    name, old = user
    [first] = cluster.json("user", "info", name)["keys"]
    second = cluster.json("user", "key", "add", name)
    new, bucket = cluster.s3(second["access_key"], second["secret_key"]), new_bucket(old)
    assert put(new, bucket, "key", 1) == FINE
    taken = ["--access-key", cluster.env["AWS_ACCESS_KEY_ID"], "--secret-key", "mine"]
    assert "another user" in refusal(cluster.shoal("user", "key", "add", name, *taken))

    ok(cluster.shoal("user", "key", "rm", name, first["access_key"]))
    wait_until(lambda: outcome(old.list_buckets) == (403, "InvalidAccessKeyId"), "the key to end")
    assert keys(new, bucket) == ["key"]
    assert cluster.json("user", "info", name)["keys"] == [second]


def test_a_new_name_and_address_reach_clients(cluster, user):
    (name, s3), address = user, f"{unique('a')}@example.com"
    changed = cluster.json("user", "set", name, "--display-name", "<Zoë & co>", "--email", address)
    assert (changed["display_name"], changed["email"]) == ("<Zoë & co>", address)
    assert "keys" not in changed
    assert s3.list_buckets()["Owner"]["DisplayName"] == "<Zoë & co>"
    bucket = new_bucket(cluster.s3(), GrantRead=f'emailAddress="{address}"')
    assert keys(s3, bucket) == []
    assert "control" in refusal(cluster.shoal("user", "set", name, "--display-name", "a\nb"))
    assert cluster.json("user", "set", name, "--email", "") == changed | {"email": ""}


def test_a_suspended_user_is_refused_and_its_buckets_are_closed_until_it_resumes(cluster, user):
    (name, s3), visitor = user, cluster.s3(signature_version=UNSIGNED)
    bucket = new_bucket(s3)
    put(s3, bucket, "key", 1)
    s3.put_bucket_policy(Bucket=bucket, Policy=policy(bucket, "GetObject"))

    def statuses():
        return [outcome(it.get_object, Bucket=bucket, Key="key")[0] for it in (s3, visitor)]

    assert statuses() == [200, 200]
    assert cluster.json("user", "suspend", name)["suspended"]
    wait_until(lambda: statuses() == [403, 403], "the suspension")
    assert not cluster.json("user", "resume", name)["suspended"]
    wait_until(lambda: statuses() == [200, 200], "its end")


def test_a_users_quota_spans_its_buckets_and_none_lifts_it(cluster, user):
    name, s3 = user
    ok(cluster.shoal("user", "quota", name, "--size", "10k", "--objects", 3))
    quota = cluster.json("user", "quota", name, "--buckets", 2)["quota"]
    assert quota == {"bytes": 10240, "objects": 3, "buckets": 2}
    first, second = new_bucket(s3), new_bucket(s3)
    assert outcome(s3.create_bucket, Bucket=unique("third")) == (400, "TooManyBuckets")
    assert put(s3, first, "a", 6000) == FINE
    assert put(s3, second, "b", 6000) == OVER_QUOTA
    assert [put(s3, second, key, 1) for key in "cde"] == [FINE, FINE, OVER_QUOTA]
    s3.delete_object(Bucket=first, Key="a")
    assert put(s3, second, "b", 6000) == FINE
    assert keys(s3, second) == ["b", "c", "d"]

    lifted = cluster.json("user", "quota", name, "--size", "none", "--objects", "none")
    assert lifted["quota"] == {"bytes": None, "objects": None, "buckets": 2}
    wait_until(lambda: put(s3, first, "large", 20_000) == FINE, "the quota to be lifted")


def test_a_buckets_quota_applies_at_once_to_puts_copies_and_parts(cluster):
    s3 = cluster.s3()
    bucket = new_bucket(s3)
    at = {"Bucket": bucket, "Key": "more"}
    assert put(s3, bucket, "key", 6000) == FINE
    quota = cluster.json("bucket", "quota", bucket, "--size", "8k")["quota"]
    assert quota == {"bytes": 8192, "objects": None}
    upload = at | {"UploadId": s3.create_multipart_upload(**at)["UploadId"], "PartNumber": 1}
    assert put(s3, bucket, "more", 6000) == OVER_QUOTA
    assert outcome(s3.copy_object, **at, CopySource=f"{bucket}/key") == OVER_QUOTA
    assert outcome(s3.upload_part, **upload, Body=b"x" * 6000) == OVER_QUOTA
    assert keys(s3, bucket) == ["key"]
    ok(cluster.shoal("bucket", "quota", bucket, "--size", "none"))
    assert put(s3, bucket, "more", 6000) == FINE


def test_usage_counts_objects_old_versions_and_parts(cluster, user):
    name, s3 = user
    plain, locked = new_bucket(s3), new_bucket(s3, ObjectLockEnabledForBucket=True)
    for bucket, size in [(plain, 9000), (plain, 7), (locked, 100), (locked, 5000)]:
        assert put(s3, bucket, "key", size) == FINE
    upload = s3.create_multipart_upload(Bucket=locked, Key="open")["UploadId"]
    s3.upload_part(Bucket=locked, Key="open", UploadId=upload, PartNumber=1, Body=b"x" * 30)
    assert cluster.json("user", "info", name)["usage"] == {
        "buckets": 2,
        "objects": 2,
        "bytes": 5007,
        "noncurrent_objects": 1,
        "noncurrent_bytes": 100,
        "upload_bytes": 30,
        "total_objects": 3,
        "total_bytes": 5137,
    }
    text = ok(cluster.shoal("bucket", "info", locked))
    assert "4.88 KiB in 1 object, 100 B in 1 old version, 30 B in unfinished uploads" in text
    owned = cluster.json("bucket", "ls", "--user", name)["buckets"]
    assert [it["name"] for it in owned] == sorted([plain, locked])
    assert [it for it in cluster.json("bucket", "ls")["buckets"] if it["owner"] == name] == owned


def test_info_shows_what_clients_have_set(cluster):
    def shown():
        info = cluster.json("bucket", "info", bucket)
        return [info[it] for it in ["owner", "versioning", "object_lock", "encrypted", "public"]]

    s3 = cluster.s3()
    bucket = new_bucket(s3)
    assert shown() == ["dev", "off", False, False, False]
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    lock = {"ObjectLockEnabled": "Enabled"}
    s3.put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=lock)
    rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}}]}
    s3.put_bucket_encryption(Bucket=bucket, ServerSideEncryptionConfiguration=rules)
    s3.put_bucket_acl(Bucket=bucket, ACL="public-read")
    assert shown() == ["dev", "enabled", True, True, True]


def test_a_bucket_is_removed_only_when_empty_and_with_consent(cluster, user):
    name, s3 = user
    bucket = new_bucket(s3)
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    at = {"Bucket": bucket, "Key": "key"}
    version = s3.put_object(**at, Body=b"kept")["VersionId"]
    marker = s3.delete_object(**at)["VersionId"]
    assert "1 old version" in refusal(cluster.shoal("bucket", "rm", bucket, "--yes"))
    assert read(s3, bucket, "key", VersionId=version) == b"kept"
    s3.delete_object(**at, VersionId=version)
    assert "delete markers" in refusal(cluster.shoal("bucket", "rm", bucket, "--yes"))
    s3.delete_object(**at, VersionId=marker)
    assert "--yes" in refusal(cluster.shoal("bucket", "rm", bucket))
    assert "owns buckets" in refusal(cluster.shoal("user", "rm", name, "--yes"))
    assert cluster.json("bucket", "rm", bucket, "--yes") == {"removed": bucket}
    assert outcome(s3.head_bucket, Bucket=bucket)[0] == 404
