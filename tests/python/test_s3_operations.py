"""Each S3 operation, as boto3 sends it and reads its answer."""

import base64
import hashlib
import io
import random
import zlib
from datetime import UTC, datetime, timedelta

import pytest
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from harness.s3 import new_bucket, read

MIB = 1 << 20


@pytest.fixture(scope="module")
def s3(cluster):
    return cluster.s3()


@pytest.fixture
def bucket(s3):
    return new_bucket(s3)


def refusal(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(**arguments)
    answer = caught.value.response
    assert answer["ResponseMetadata"]["RequestId"]
    return answer["ResponseMetadata"]["HTTPStatusCode"], answer["Error"]["Code"]


def noise(length):
    return random.Random(length).randbytes(length)


def listed(s3, bucket, **arguments):
    """Keys and common prefixes, which both versions must give alike, in pages of two."""
    results = []
    for version in ["list_objects", "list_objects_v2"]:
        pages = s3.get_paginator(version).paginate(Bucket=bucket, MaxKeys=2, **arguments)
        results.append(list(pages.search("[Contents[].Key, CommonPrefixes[].Prefix][]")))
    assert results[0] == results[1]
    return [name for name in results[0] if name is not None]


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()


def test_a_bucket_is_created_found_and_deleted_once_it_is_empty(s3, bucket):
    s3.head_bucket(Bucket=bucket)
    assert [it["Name"] for it in s3.list_buckets(Prefix=bucket)["Buckets"]] == [bucket]
    assert s3.get_bucket_location(Bucket=bucket)["LocationConstraint"] is None
    [grant] = s3.get_bucket_acl(Bucket=bucket)["Grants"]
    assert (grant["Grantee"]["Type"], grant["Permission"]) == ("CanonicalUser", "FULL_CONTROL")
    s3.put_object(Bucket=bucket, Key="key")
    assert refusal(s3.delete_bucket, Bucket=bucket) == (409, "BucketNotEmpty")
    s3.delete_object(Bucket=bucket, Key="key")
    s3.delete_bucket(Bucket=bucket)
    assert refusal(s3.list_objects_v2, Bucket=bucket) == (404, "NoSuchBucket")
    assert refusal(s3.create_bucket, Bucket="Not_A_Name") == (400, "InvalidBucketName")


@pytest.mark.parametrize("length", [0, 1, 4097, 9 * MIB + 1])
def test_an_object_comes_back_with_its_headers(s3, bucket, length):
    data = noise(length)
    headers = {
        "CacheControl": "max-age=60",
        "ContentDisposition": "inline",
        "ContentEncoding": "identity",
        "ContentLanguage": "de",
        "ContentType": "text/plain",
        "Metadata": {"colour": "red  and blue"},
    }
    s3.put_object(Bucket=bucket, Key="key", Body=data, **headers)
    expected = headers | {"ContentLength": length, "ETag": f'"{hashlib.md5(data).hexdigest()}"'}
    answer = s3.get_object(Bucket=bucket, Key="key")
    assert answer["Body"].read() == data
    assert answer["ChecksumCRC32"] == crc32(data)
    for described in [answer, s3.head_object(Bucket=bucket, Key="key")]:
        assert {name: described[name] for name in expected} == expected
    [entry] = s3.list_objects_v2(Bucket=bucket)["Contents"]
    assert (entry["Size"], entry["LastModified"]) == (length, answer["LastModified"])
    overridden = s3.head_object(Bucket=bucket, Key="key", ResponseContentType="a/b; c=d")
    assert overridden["ContentType"] == "a/b; c=d"


def test_the_tail_of_a_large_object_is_read_and_a_start_past_its_end_is_refused(s3, bucket):
    data = noise(9 * MIB)
    s3.put_object(Bucket=bucket, Key="key", Body=data)
    assert read(s3, bucket, "key", Range="bytes=-8") == data[-8:]
    assert read(s3, bucket, "key", Range="bytes=4194300-4194309") == data[4194300:4194310]
    beyond = refusal(s3.get_object, Bucket=bucket, Key="key", Range=f"bytes={len(data)}-")
    assert beyond == (416, "InvalidRange")


def test_reads_writes_and_deletes_obey_their_conditions(s3, bucket):
    at, failed = {"Bucket": bucket, "Key": "key"}, (412, "PreconditionFailed")
    etag = s3.put_object(**at, Body=b"one", IfNoneMatch="*")["ETag"]
    modified = s3.head_object(**at)["LastModified"]
    assert refusal(s3.get_object, **at, IfNoneMatch=etag)[0] == 304
    assert refusal(s3.get_object, **at, IfModifiedSince=modified)[0] == 304
    assert refusal(s3.get_object, **at, IfUnmodifiedSince=modified - timedelta(1)) == failed
    assert refusal(s3.put_object, **at, Body=b"lost", IfNoneMatch="*") == failed
    s3.put_object(**at, Body=b"two", IfMatch=etag)
    assert refusal(s3.put_object, **at, Body=b"lost", IfMatch=etag) == failed
    assert refusal(s3.delete_object, **at, IfMatch=etag) == failed
    assert read(s3, bucket, "key") == b"two"


def test_awkward_keys_are_kept_listed_copied_and_deleted_byte_for_byte(s3, bucket):
    keys = ["/x", "a", "a b", "a+b", "a%20b", "a/b", "a//b/./c/../d", "<&>\"'", "\r\n ", "é😀?#"]
    for key in keys:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
    assert listed(s3, bucket) == sorted(keys)
    assert listed(s3, bucket, Prefix="a+") == ["a+b"]
    for key in keys:
        s3.copy_object(Bucket=bucket, Key="copy", CopySource={"Bucket": bucket, "Key": key})
        assert read(s3, bucket, key) == read(s3, bucket, "copy") == key.encode()
    answer = s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in keys]})
    assert [it["Key"] for it in answer["Deleted"]] == keys
    assert listed(s3, bucket) == ["copy"]


def test_folders_are_only_keys_and_their_prefixes(s3, bucket):
    for key in ["m/", "m/f", "m/s/", "m/s/f", "t/k"]:
        s3.put_object(Bucket=bucket, Key=key)
    assert listed(s3, bucket, Delimiter="/") == ["m/", "t/"]
    s3.delete_object(Bucket=bucket, Key="t/k")
    assert listed(s3, bucket, Delimiter="/") == ["m/"]
    assert listed(s3, bucket) == ["m/", "m/f", "m/s/", "m/s/f"]
    assert listed(s3, bucket, Prefix="m/", Delimiter="/") == ["m/", "m/f", "m/s/"]


@pytest.mark.parametrize("algorithm", ["SHA1", "SHA256"])
def test_a_checksum_is_verified_and_given_back(s3, bucket, algorithm):
    at, field = {"Bucket": bucket, "Key": "key"}, f"Checksum{algorithm}"
    right = base64.b64encode(hashlib.new(algorithm, b"data").digest()).decode()
    assert refusal(s3.put_object, **at, Body=b"other", **{field: right}) == (400, "BadDigest")
    assert refusal(s3.get_object, **at) == (404, "NoSuchKey")
    s3.put_object(**at, Body=b"data", ChecksumAlgorithm=algorithm)
    assert s3.head_object(**at, ChecksumMode="ENABLED")[field] == right


def test_a_copy_keeps_or_replaces_metadata(s3, bucket):
    etag = s3.put_object(Bucket=bucket, Key="from", Body=b"data", Metadata={"a": "old"})["ETag"]
    copy = {"Bucket": bucket, "Key": "to", "CopySource": f"{bucket}/from", "Metadata": {"a": "new"}}
    assert refusal(s3.copy_object, **copy, CopySourceIfNoneMatch=etag)[0] == 412
    for directive, value in [("COPY", "old"), ("REPLACE", "new")]:
        answer = s3.copy_object(**copy, MetadataDirective=directive, CopySourceIfMatch=etag)
        assert answer["CopyObjectResult"]["ETag"] == etag
        assert s3.head_object(Bucket=bucket, Key="to")["Metadata"] == {"a": value}


def test_uneven_parts_are_listed_completed_twice_and_read_one_by_one(s3, bucket):
    at = {"Bucket": bucket, "Key": "key"}
    upload = at | {"UploadId": s3.create_multipart_upload(**at)["UploadId"]}
    bodies, parts = [noise(5 * MIB + 1), noise(9 * MIB - 7), noise(3)], []
    for number, body in enumerate(bodies, 1):
        answer = s3.upload_part(**upload, PartNumber=number, Body=body)
        parts.append({"PartNumber": number, "ETag": answer["ETag"], "ChecksumCRC32": crc32(body)})
    [found] = s3.list_multipart_uploads(Bucket=bucket)["Uploads"]
    assert found["UploadId"] == upload["UploadId"]
    pages = s3.get_paginator("list_parts").paginate(**upload, MaxParts=2)
    assert list(pages.search("Parts[].Size")) == [len(body) for body in bodies]

    joined = b"".join(hashlib.md5(body).digest() for body in bodies)
    etag = f'"{hashlib.md5(joined).hexdigest()}-3"'
    for _ in range(2):
        answer = s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        assert (answer["ETag"], answer["ChecksumCRC32"]) == (etag, crc32(b"".join(bodies)))
    assert read(s3, bucket, "key") == b"".join(bodies)
    answer = s3.get_object(**at, PartNumber=2)
    assert (answer["Body"].read(), answer["ETag"], answer["PartsCount"]) == (bodies[1], etag, 3)
    assert refusal(s3.abort_multipart_upload, **upload) == (404, "NoSuchUpload")


def test_managed_transfers_upload_copy_and_download_in_parts(s3, bucket):
    data, config = noise(11 * MIB), TransferConfig(5 * MIB, multipart_chunksize=5 * MIB)
    s3.upload_fileobj(io.BytesIO(data), bucket, "from", Config=config)
    s3.copy({"Bucket": bucket, "Key": "from"}, bucket, "to", Config=config)
    assert s3.head_object(Bucket=bucket, Key="to")["ETag"].endswith('-3"')
    back = io.BytesIO()
    s3.download_fileobj(bucket, "to", back, Config=config)
    assert back.getvalue() == data


def test_versions_are_kept_listed_and_brought_back(s3, bucket):
    at = {"Bucket": bucket, "Key": "key"}
    s3.put_object(**at, Body=b"before")
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    later = s3.put_object(**at, Body=b"after")["VersionId"]
    marker = s3.delete_object(**at)["VersionId"]
    assert refusal(s3.get_object, **at) == (404, "NoSuchKey")
    pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket, MaxKeys=1)
    found = pages.search("[DeleteMarkers, Versions][][].VersionId")
    assert list(found) == [marker, later, "null"]
    assert read(s3, bucket, "key", VersionId="null") == b"before"
    s3.delete_object(**at, VersionId=marker)
    assert read(s3, bucket, "key") == b"after"


def test_a_locked_version_may_be_overwritten_and_hidden_but_not_removed(s3):
    bucket = new_bucket(s3, ObjectLockEnabledForBucket=True)
    at, until = {"Bucket": bucket, "Key": "key"}, datetime.now(UTC) + timedelta(1)
    lock = {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": until}
    locked = s3.put_object(**at, Body=b"locked", **lock)["VersionId"]
    assert s3.put_object(**at, Body=b"newer")["VersionId"] != locked
    assert s3.delete_object(**at)["DeleteMarker"]
    removal = at | {"VersionId": locked, "BypassGovernanceRetention": True}
    assert refusal(s3.delete_object, **removal) == (403, "AccessDenied")
    assert read(s3, bucket, "key", VersionId=locked) == b"locked"


def test_tags_change_without_the_object(s3, bucket):
    at, tags = {"Bucket": bucket, "Key": "key"}, [{"Key": "a b", "Value": "é+="}]
    etag = s3.put_object(**at, Body=b"kept", Tagging="first=1")["ETag"]
    s3.put_object_tagging(**at, Tagging={"TagSet": tags})
    assert s3.get_object_tagging(**at)["TagSet"] == tags
    s3.delete_object_tagging(**at)
    assert s3.get_object_tagging(**at)["TagSet"] == []
    assert read(s3, bucket, "key", IfMatch=etag) == b"kept"


def test_what_is_not_built_says_so_and_changes_nothing(s3, bucket):
    at = {"Bucket": bucket, "Key": "key"}
    s3.put_object(**at, Body=b"kept")
    for call, arguments in [
        (s3.get_object_torrent, at),
        (
            s3.put_bucket_metrics_configuration,
            {"Bucket": bucket, "Id": "a", "MetricsConfiguration": {"Id": "a"}},
        ),
        (s3.delete_bucket_metrics_configuration, {"Bucket": bucket, "Id": "a"}),
        (s3.put_object, at | {"Body": b"lost", "ServerSideEncryption": "aws:kms"}),
    ]:
        assert refusal(call, **arguments) == (501, "NotImplemented")
    assert read(s3, bucket, "key") == b"kept"
