"""python-swiftclient against a real cluster, and boto3 on the same objects."""

import hashlib
import sys
import uuid
from urllib.parse import urlsplit

import pytest
import urllib3
from swiftclient import ClientException, Connection

from harness import ok, trees, wait_until
from harness.trees import MIB


def credentials(cluster):
    return [cluster.env[name] for name in ("ST_AUTH", "ST_USER", "ST_KEY")]


def swift(cluster, *args):
    return ok(cluster.run(sys.executable, "-m", "swiftclient.shell", "--retries", 0, *args))


@pytest.fixture
def connection(cluster):
    connection = Connection(*credentials(cluster), retries=0, timeout=60)
    yield connection
    connection.close()


@pytest.fixture
def container(connection):
    name = f"swift-{uuid.uuid4().hex}"
    connection.put_container(name)
    return name


@pytest.mark.parametrize(
    ("kind", "header"), [("--use-slo", "x-static-large-object"), ("--use-dlo", "x-object-manifest")]
)
def test_a_tree_with_a_segmented_file_goes_up_and_comes_down(
    cluster, connection, container, kind, header
):
    sent, received = trees.sample(cluster.folder / container), cluster.folder / f"{container}-back"
    swift(cluster, "upload", kind, "--segment-size", 5 * MIB, container, container)
    key = f"{container}/multipart"
    assert header in connection.head_object(container, key)
    assert len(swift(cluster, "list", f"{container}_segments").splitlines()) == 4
    swift(cluster, "download", "--output-dir", received, container)
    assert trees.differences(sent, received / container) == []

    s3, data = cluster.s3(), (sent / "multipart").read_bytes()
    whole = s3.get_object(Bucket=container, Key=key)
    assert whole["Body"].read() == data
    # Without the count, rclone takes the ETag for the bytes' MD5, and the download for damaged.
    assert whole["ETag"] == connection.head_object(container, key)["etag"][:-1] + '-4"'
    across = s3.get_object(Bucket=container, Key=key, Range=f"bytes={5 * MIB - 2}-{5 * MIB + 1}")
    assert across["Body"].read() == data[5 * MIB - 2 : 5 * MIB + 2]

    swift(cluster, "delete", container, key)
    assert swift(cluster, "list", f"{container}_segments") == ""
    swift(cluster, "delete", container)
    assert container not in swift(cluster, "list").splitlines()


def test_metadata_written_through_one_protocol_reads_through_the_other(
    cluster, connection, container
):
    s3, etag = cluster.s3(), hashlib.md5(b"data").hexdigest()
    headers = {"X-Object-Meta-Colour": "red", "Cache-Control": "private"}
    connection.put_object(container, "żółć/a b", b"data", content_type="a/b", headers=headers)
    got = s3.get_object(Bucket=container, Key="żółć/a b")
    assert (got["Body"].read(), got["ETag"]) == (b"data", f'"{etag}"')
    assert (got["Metadata"], got["ContentType"]) == ({"colour": "red"}, "a/b")
    assert got["CacheControl"] == "private"

    s3.put_object(Bucket=container, Key="k+", Body=b"data", ContentType="c/d", Metadata={"n": "1"})
    headers, body = connection.get_object(container, "k+")
    assert (body, headers["etag"]) == (b"data", etag)
    assert (headers["x-object-meta-n"], headers["content-type"]) == ("1", "c/d")


def test_an_object_that_s3_uploaded_in_parts_is_downloaded_replaced_and_deleted(cluster, container):
    sent, received = cluster.folder / container, cluster.folder / f"{container}-back"
    trees.write_random(sent, trees.MULTIPART_BYTES)
    for key in ("replaced", "deleted"):
        cluster.s3().upload_file(str(sent), container, key)
    swift(cluster, "download", "--output", received, container, "deleted")
    assert trees.digest(received) == trees.digest(sent)
    swift(cluster, "upload", "--object-name", "replaced", container, sent)
    swift(cluster, "delete", container, "deleted")
    assert swift(cluster, "list", container) == "replaced\n"


@pytest.mark.parametrize("digest", ["sha1", "sha256", "sha512"])
def test_a_temporary_url_allows_its_own_request_and_no_other(
    cluster, connection, container, digest
):
    swift(cluster, "post", "--meta", "Temp-URL-Key:secret", container)
    storage = urlsplit(connection.url)

    def url(method):
        path = f"{storage.path}/{container}/key"
        signed = swift(cluster, "tempurl", "--digest", digest, method, 600, path, "secret")
        return f"{storage.scheme}://{storage.netloc}{signed.strip()}"

    def fetch(method, url, body=None):
        return urllib3.request(method, url, body=body, retries=False, timeout=60)

    assert fetch("PUT", url("PUT"), b"data").status == 201
    get = url("GET")
    assert fetch("GET", get).data == b"data"
    assert fetch("DELETE", get).status == 401
    assert fetch("GET", get.split("?")[0]).status == 401


def test_an_object_expires(connection, container):
    connection.put_object(container, "key", b"data", headers={"X-Delete-After": "2"})

    def is_absent():
        try:
            connection.head_object(container, "key")
        except ClientException as error:
            return error.http_status == 404
        return False

    wait_until(is_absent, "the object to expire")
