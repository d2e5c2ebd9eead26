"""Lifecycle rules at work, on a cluster whose day lasts a second."""

import pytest

from harness import ok, refusal, trees, wait_until
from harness.s3 import keys, new_bucket, outcome, read
from harness.trees import MIB


@pytest.fixture(scope="module")
def s3(pair):
    return pair.s3()


@pytest.fixture
def bucket(s3):
    """Rules that stayed would have both gateways write several times a second, for good."""
    name = new_bucket(s3)
    yield name
    s3.delete_bucket_lifecycle(Bucket=name)


def set_rules(s3, bucket, *rules):
    rules = [{"Status": "Enabled", "Filter": {}} | rule for rule in rules]
    s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules})


def versions(s3, bucket):
    listing = s3.list_object_versions(Bucket=bucket)
    return [
        it["VersionId"] for it in listing.get("DeleteMarkers", []) + listing.get("Versions", [])
    ]


def test_objects_expire_if_a_rule_that_is_on_takes_them_and_they_are_old_enough(s3, bucket):
    spared = ["kept", "later/key", "off/key", "other-tag"]
    for key in [*spared, "soon/key"]:
        s3.put_object(Bucket=bucket, Key=key, Body=b"data", Tagging="fate=kept")
    s3.put_object(Bucket=bucket, Key="tagged", Tagging="fate=doomed")
    set_rules(
        s3,
        bucket,
        {"ID": "later", "Filter": {"Prefix": "later/"}, "Expiration": {"Days": 3000}},
        {"Filter": {"Prefix": "off/"}, "Expiration": {"Days": 1}, "Status": "Disabled"},
        {"Filter": {"Prefix": "soon/"}, "Expiration": {"Days": 1}},
        {"Filter": {"Tag": {"Key": "fate", "Value": "doomed"}}, "Expiration": {"Days": 2}},
    )
    assert 'rule-id="later"' in s3.head_object(Bucket=bucket, Key="later/key")["Expiration"]
    wait_until(lambda: not {"soon/key", "tagged"} & set(keys(s3, bucket)), "two keys to expire")
    assert keys(s3, bucket) == spared


def test_old_versions_go_but_for_the_newest_and_then_a_whole_key_does(s3, bucket):
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    ids = [s3.put_object(Bucket=bucket, Key="key", Body=str(n))["VersionId"] for n in range(5)]
    old = {"NoncurrentDays": 1}
    set_rules(s3, bucket, {"NoncurrentVersionExpiration": old | {"NewerNoncurrentVersions": 2}})
    wait_until(lambda: len(versions(s3, bucket)) <= 3, "the oldest versions to expire")
    assert versions(s3, bucket) == ids[:1:-1]

    set_rules(
        s3,
        bucket,
        {"Expiration": {"Days": 1}, "NoncurrentVersionExpiration": old},
        {"Expiration": {"ExpiredObjectDeleteMarker": True}},
    )
    wait_until(lambda: versions(s3, bucket) == [], "the key and its delete marker to expire")


def test_a_version_under_legal_hold_outlasts_its_rule(s3):
    bucket = new_bucket(s3, ObjectLockEnabledForBucket=True)
    at = {"Bucket": bucket, "Key": "key"}
    held = s3.put_object(**at, ObjectLockLegalHoldStatus="ON")["VersionId"]
    free, latest = (s3.put_object(**at)["VersionId"] for _ in range(2))
    set_rules(s3, bucket, {"NoncurrentVersionExpiration": {"NoncurrentDays": 1}})
    wait_until(lambda: free not in versions(s3, bucket), "the newer version to expire")
    assert versions(s3, bucket) == [latest, held]
    s3.delete_bucket_lifecycle(Bucket=bucket)


def test_an_abandoned_upload_is_aborted(pair, s3, bucket):
    def uploads():
        return [it["Key"] for it in s3.list_multipart_uploads(Bucket=bucket).get("Uploads", [])]

    for key in ["kept", "tmp/key"]:
        upload = s3.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
        s3.upload_part(Bucket=bucket, Key=key, UploadId=upload, PartNumber=1, Body=b"x" * 5000)
    abort = {"AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1}}
    set_rules(s3, bucket, {"Filter": {"Prefix": "tmp/"}} | abort)
    wait_until(lambda: "tmp/key" not in uploads(), "the upload to be aborted")
    assert uploads() == ["kept"]
    wait_until(
        lambda: pair.json("bucket", "info", bucket)["usage"]["upload_bytes"] == 5000,
        "its part to go",
    )


def test_a_transition_moves_the_bytes_to_the_pool_of_its_class(pair, s3, bucket):
    def cold_bytes():
        return next(it["stored_bytes"] for it in pair.json("df")["pools"] if it["name"] == "cold")

    def class_of(key):
        return s3.head_object(Bucket=bucket, Key=key).get("StorageClass")

    direct = {"Bucket": bucket, "Key": "direct", "Body": b"d" * MIB, "StorageClass": "GLACIER_IR"}
    assert outcome(s3.put_object, **direct) == (400, "InvalidStorageClass")
    ok(pair.shoal("pool", "create", "cold", "--layout", "2+1"))
    cold = pair.json("bucket", "class", "add", "GLACIER_IR", "--pool", "cold")
    classes = pair.json("bucket", "class", "ls")["classes"]
    assert classes == [{"name": "STANDARD", "pool": "data"}, cold]
    wait_until(lambda: outcome(s3.put_object, **direct) == (200, None), "the class to be known")

    data = trees.content("transition", 9 * MIB)
    etag = s3.put_object(Bucket=bucket, Key="old/key", Body=data)["ETag"]
    s3.put_object(Bucket=bucket, Key="stays", Body=data)
    move = {"Transitions": [{"Days": 1, "StorageClass": "GLACIER_IR"}]}
    set_rules(s3, bucket, {"Filter": {"Prefix": "old/"}} | move)
    wait_until(lambda: class_of("old/key") == "GLACIER_IR", "the transition")
    wait_until(lambda: cold_bytes() >= 10 * MIB, "`df` to count the bytes")
    assert class_of("stays") is None

    assert "GLACIER_IR" in refusal(pair.shoal("pool", "rm", "cold", "--yes"))
    ok(pair.shoal("bucket", "class", "rm", "GLACIER_IR"))
    assert read(s3, bucket, "old/key", IfMatch=etag) == data
    ok(pair.shoal("pool", "rm", "cold", "--yes"))
    assert read(s3, bucket, "stays") == data
