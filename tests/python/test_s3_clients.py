"""The ways in which clients sign, frame and race their S3 requests."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from botocore.exceptions import ClientError

from harness import Cluster, ok, wait_until

MIB = 1 << 20


@pytest.fixture
def bucket(cluster):
    name = f"clients-{uuid.uuid4().hex}"
    cluster.s3().create_bucket(Bucket=name)
    return name


def outcome(call, **arguments):
    """The status, and the error's code if there is one."""
    try:
        answer = call(**arguments)
    except ClientError as error:
        answer = error.response
    return answer["ResponseMetadata"]["HTTPStatusCode"], answer.get("Error", {}).get("Code")


def fetch(method, url, body=None):
    return urllib3.request(method, url, body=body, retries=False, timeout=60)


def test_a_presigned_url_allows_its_own_request_and_no_other(cluster, bucket):
    s3, at = cluster.s3(), {"Bucket": bucket, "Key": "a key+"}
    assert fetch("PUT", s3.generate_presigned_url("put_object", at), b"data").status == 200
    url = s3.generate_presigned_url("get_object", at | {"ResponseContentType": "a/b; c=d"})
    answer = fetch("GET", url)
    assert (answer.data, answer.headers["content-type"]) == (b"data", "a/b; c=d")
    assert fetch("DELETE", url).status == 403
    assert fetch("GET", url.split("?")[0]).status == 403
    assert b"expired" in fetch("GET", s3.generate_presigned_url("get_object", at, 0)).data


def test_the_trailer_that_boto3_sends_over_https_is_verified_and_stripped(cluster, bucket):
    s3, at, sent = cluster.s3(), {"Bucket": bucket, "Key": "key"}, []

    def use_a_trailer(context, **_):
        context["checksum"]["request_algorithm"]["in"] = "trailer"

    def note(request, **_):
        sent.append(request.headers["x-amz-content-sha256"])

    s3.meta.events.register("before-call.s3.PutObject", use_a_trailer)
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


def test_one_connection_carries_empty_full_and_refused_puts_that_expect_continue(cluster, bucket):
    s3 = cluster.s3(max_pool_connections=1)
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


def test_of_racing_creations_through_two_gateways_exactly_one_wins():
    with Cluster("--osds", 3, "--gateways", 2) as cluster, ThreadPoolExecutor(8) as pool:
        clients = []
        for endpoint in cluster.env["SHOAL_S3_ENDPOINTS"].split(","):
            cluster.env["AWS_ENDPOINT_URL"] = endpoint
            clients.append(cluster.s3())
        clients[0].create_bucket(Bucket="locks")

        def create(key, racer):
            put = clients[racer % 2].put_object
            return outcome(put, Bucket="locks", Key=key, Body=str(racer), IfNoneMatch="*")[0]

        for key in "abcdefgh":
            statuses = list(pool.map(create, key * 8, range(8)))
            winner = int(clients[1].get_object(Bucket="locks", Key=key)["Body"].read())
            assert statuses == [200 if racer == winner else 412 for racer in range(8)]


def test_the_aws_command_line_stores_moves_lists_and_removes(cluster):
    url, path = f"s3://cli-{uuid.uuid4().hex}", cluster.folder / uuid.uuid4().hex
    text = os.urandom(5 * MIB).hex()
    path.write_text(text)
    ok(cluster.aws("s3", "mb", url, "--region", "eu-west-1"))
    ok(cluster.aws("s3", "cp", path, f"{url}/a b"))
    ok(cluster.aws("s3", "mv", f"{url}/a b", f"{url}/folder/c+d"))
    [line] = ok(cluster.aws("s3", "ls", "--recursive", url)).splitlines()
    assert line.split()[2:] == [str(len(text)), "folder/c+d"]
    assert ok(cluster.aws("s3", "cp", f"{url}/folder/c+d", "-")) == text
    ok(cluster.aws("s3", "rb", "--force", url))
    assert "NoSuchBucket" in cluster.aws("s3", "ls", url).stderr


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
