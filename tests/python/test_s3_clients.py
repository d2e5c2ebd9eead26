"""The ways in which clients sign and frame their S3 requests."""

import os
import uuid

import pytest

from harness import Cluster, ok, wait_until
from harness.s3 import fetch, new_bucket, outcome, read

MIB = 1 << 20
ENDPOINTS = {"http": "AWS_ENDPOINT_URL", "https": "SHOAL_HTTPS"}


@pytest.fixture
def bucket(cluster):
    return new_bucket(cluster.s3())


@pytest.mark.parametrize("version", ["s3v4", "s3"], ids=["v4", "v2"])
def test_a_presigned_url_allows_its_own_request_and_no_other(cluster, bucket, version):
    s3, at = cluster.s3(signature_version=version), {"Bucket": bucket, "Key": "a key+"}
    assert fetch("PUT", s3.generate_presigned_url("put_object", at), b"data").status == 200
    url = s3.generate_presigned_url("get_object", at | {"ResponseContentType": "a/b; c=d"})
    answer = fetch("GET", url)
    assert (answer.data, answer.headers["content-type"]) == (b"data", "a/b; c=d")
    assert fetch("DELETE", url).status == 403
    assert fetch("GET", url.split("?")[0]).status == 403
    assert (
        b"expired"
        in fetch(
            "GET", s3.generate_presigned_url("get_object", at, -1 if version == "s3" else 0)
        ).data
    )


def test_the_trailer_that_boto3_sends_over_https_is_verified_and_stripped(cluster, bucket):
    s3 = cluster.s3(endpoint=cluster.env["SHOAL_HTTPS"])
    at, sent = {"Bucket": bucket, "Key": "key"}, []

    def note(request, **_):
        sent.append(request.headers["x-amz-content-sha256"])

    s3.meta.events.register("before-send.s3.PutObject", note)
    data = os.urandom(2 * MIB + 1)
    s3.put_object(**at, Body=data)
    assert sent == [b"STREAMING-UNSIGNED-PAYLOAD-TRAILER"]

    def spoil(request, **_):
        request.body = request.body.read().replace(b"good", b"evil")

    s3.meta.events.register("before-send.s3.PutObject", spoil)
    assert outcome(s3.put_object, **at, Body=b"good") == (400, "BadDigest")
    answer = s3.get_object(**at)
    assert answer["Body"].read() == data
    assert "ContentEncoding" not in answer


@pytest.mark.parametrize("scheme", ENDPOINTS)
def test_one_connection_carries_empty_full_and_refused_puts_that_expect_continue(
    cluster, bucket, scheme
):
    s3 = cluster.s3(endpoint=cluster.env[ENDPOINTS[scheme]], max_pool_connections=1)
    for body in [b"", b"full", b"", b"full"]:
        assert outcome(s3.put_object, Bucket=bucket, Key="key", Body=body) == (200, None)
        refused = outcome(s3.put_object, Bucket=f"no-{bucket}", Key="key", Body=body)
        assert refused == (404, "NoSuchBucket")


def test_a_user_is_kept_out_of_the_buckets_of_another(cluster, bucket):
    name, secret = f"user-{uuid.uuid4().hex}", uuid.uuid4().hex
    ok(cluster.shoal("user", "create", name, "--access-key", name, "--secret-key", secret))
    other, at = cluster.s3(name, secret), {"Bucket": bucket, "Key": "key"}
    cluster.s3().put_object(**at, Body=b"private")
    other.create_bucket(Bucket=name)
    assert [it["Name"] for it in other.list_buckets()["Buckets"]] == [name]
    for call, arguments in [
        (other.get_object, at),
        (other.put_object, at),
        (other.delete_object, at),
        (other.list_objects_v2, {"Bucket": bucket}),
        (other.copy_object, {"Bucket": name, "Key": "loot", "CopySource": at}),
    ]:
        assert outcome(call, **arguments) == (403, "AccessDenied")
    assert outcome(other.create_bucket, Bucket=bucket) == (409, "BucketAlreadyExists")
    assert outcome(cluster.s3(name, "guess").list_buckets) == (403, "SignatureDoesNotMatch")
    assert outcome(cluster.s3("nobody", secret).list_buckets) == (403, "InvalidAccessKeyId")


def test_a_url_that_was_presigned_with_the_checksum_of_no_bytes_takes_real_ones(cluster, bucket):
    s3, at = cluster.s3(), {"Bucket": bucket, "Key": "key"}

    def as_javascript_does(request, **_):
        request.url += "?x-amz-checksum-crc32=AAAAAA%3D%3D&x-amz-sdk-checksum-algorithm=CRC32"

    s3.meta.events.register("before-sign.s3.PutObject", as_javascript_does)
    url = s3.generate_presigned_url("put_object", at)
    assert "x-amz-checksum-crc32" in url
    assert fetch("PUT", url, b"real").status == 200
    assert read(s3, bucket, "key") == b"real"


@pytest.mark.parametrize("scheme", ENDPOINTS)
def test_the_aws_command_line_stores_moves_lists_and_removes(cluster, scheme):
    def aws(*args):
        where = ["--endpoint-url", cluster.env[ENDPOINTS[scheme]]]
        return cluster.aws(*where, "--ca-bundle", cluster.env["SHOAL_CA"], "s3", *args)

    url, path = f"s3://cli-{uuid.uuid4().hex}", cluster.folder / uuid.uuid4().hex
    text = os.urandom(5 * MIB).hex()
    path.write_text(text)
    ok(aws("mb", url, "--region", "eu-west-1"))
    ok(aws("cp", path, f"{url}/a b"))
    ok(aws("mv", f"{url}/a b", f"{url}/folder/c+d"))
    [line] = ok(aws("ls", "--recursive", url)).splitlines()
    assert line.split()[2:] == [str(len(text)), "folder/c+d"]
    assert ok(aws("cp", f"{url}/folder/c+d", "-")) == text
    ok(aws("rb", "--force", url))
    assert "NoSuchBucket" in aws("ls", url).stderr


def test_a_full_cluster_says_so_and_takes_writes_again_after_deletes():
    with Cluster("--osds", 3, "--osd-size", "64M") as cluster:
        s3, data, keys = cluster.s3(), os.urandom(4 * MIB), []
        s3.create_bucket(Bucket="full")

        def put(key):
            return outcome(s3.put_object, Bucket="full", Key=key, Body=data)

        while (last := put(f"key-{len(keys)}")) == (200, None):
            keys.append(f"key-{len(keys)}")
            assert len(keys) <= 16
        assert last == (507, "InsufficientStorage")
        assert s3.get_object(Bucket="full", Key=keys[-1])["Body"].read() == data
        answer = s3.delete_objects(Bucket="full", Delete={"Objects": [{"Key": k} for k in keys]})
        assert len(answer["Deleted"]) == len(keys)
        wait_until(lambda: put("again") == (200, None), "the deleted objects' space to be freed")
