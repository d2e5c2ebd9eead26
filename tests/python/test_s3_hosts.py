"""Buckets that are named by the host: virtual-host addressing, and static websites."""

import socket
from urllib.parse import urlsplit

import pytest

from harness.s3 import fetch, keys, new_bucket, policy, read


@pytest.fixture
def only_loopback(monkeypatch):
    """Every name is 127.0.0.1, and no resolver is asked."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))


@pytest.mark.parametrize(
    ("variable", "domain", "version"),
    [
        ("AWS_ENDPOINT_URL", "localhost", "s3v4"),
        ("AWS_ENDPOINT_URL", "localhost", "s3"),
        ("SHOAL_HTTPS", "s3.localhost", "s3v4"),
    ],
    ids=["http", "v2", "https"],
)
def test_a_bucket_in_the_host_is_the_same_as_in_the_path(
    cluster, only_loopback, variable, domain, version
):
    endpoint = cluster.env[variable].replace("127.0.0.1", domain)
    s3 = cluster.s3(
        endpoint=endpoint, signature_version=version, s3={"addressing_style": "virtual"}
    )
    bucket = new_bucket(s3)
    url = s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "key"})
    assert urlsplit(url).hostname == f"{bucket}.{domain}"
    # On a path of their own, the last three would be Swift's.
    names = ["a b+c", "auth/v1.0", "info", "v1/AUTH_dev/c/o"]
    for key in names:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
        assert read(s3, bucket, key) == read(cluster.s3(), bucket, key) == key.encode()
    assert keys(s3, bucket) == names
    assert bucket in [it["Name"] for it in s3.list_buckets()["Buckets"]]


def test_a_website_serves_indexes_errors_and_redirects_once_it_is_public(cluster):
    s3 = cluster.s3()
    bucket = new_bucket(s3)

    def visit(path, method="GET"):
        return fetch(method, cluster.env["AWS_ENDPOINT_URL"] + path, Host=f"{bucket}.web.localhost")

    for key in ["index.html", "docs/index.html", "error.html", "info"]:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode(), ContentType="text/html")
    s3.put_object(Bucket=bucket, Key="moved", WebsiteRedirectLocation="/docs/")
    assert b"NoSuchWebsiteConfiguration" in visit("/").data
    rule = {"Condition": {"KeyPrefixEquals": "old/"}, "Redirect": {"ReplaceKeyPrefixWith": "docs/"}}
    site = {
        "IndexDocument": {"Suffix": "index.html"},
        "ErrorDocument": {"Key": "error.html"},
        "RoutingRules": [rule],
    }
    s3.put_bucket_website(Bucket=bucket, WebsiteConfiguration=site)
    private = visit("/")
    assert private.status == 403 and private.data not in (b"index.html", b"error.html")

    s3.put_bucket_policy(Bucket=bucket, Policy=policy(bucket, "GetObject", "ListBucket"))
    for path, status, page in [
        ("/", 200, b"index.html"),
        ("/docs/", 200, b"docs/index.html"),
        ("/info", 200, b"info"),
        ("/?acl", 200, b"index.html"),
        ("/nothing", 404, b"error.html"),
    ]:
        answer = visit(path)
        assert (answer.status, answer.data) == (status, page), path
        assert answer.headers["content-type"] == "text/html"
    for path, status, target in [
        ("/docs", 302, "/docs/"),
        ("/moved", 301, "/docs/"),
        ("/old/page", 301, "/docs/page"),
    ]:
        answer = visit(path)
        assert (answer.status, urlsplit(answer.headers["location"]).path) == (status, target)
    assert visit("/index.html", "DELETE").status == 405

    s3.delete_object(Bucket=bucket, Key="error.html")
    missing = visit("/%3Cscript%3E")
    assert missing.status == 404 and b"<script>" not in missing.data
