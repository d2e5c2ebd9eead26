"""What one gateway has acknowledged, another shows to its very next request."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore import UNSIGNED

from harness.s3 import DENIED, keys, new_bucket, outcome, policy, read

# Each change goes through one gateway after the other has just served, and so cached, its opposite.
ROUNDS = 6


@pytest.fixture(scope="module")
def owners(pair):
    return [pair.s3(endpoint=endpoint) for endpoint in pair.endpoints()]


@pytest.fixture(scope="module")
def visitors(pair):
    return [pair.s3(endpoint=url, signature_version=UNSIGNED) for url in pair.endpoints()]


@pytest.fixture
def bucket(owners):
    name = new_bucket(owners[0])
    owners[1].put_object(Bucket=name, Key="key", Body=b"data")
    return name


def test_of_racing_creations_through_two_gateways_exactly_one_wins(owners, bucket):
    def create(key, racer):
        put = owners[racer % 2].put_object
        return outcome(put, Bucket=bucket, Key=key, Body=str(racer), IfNoneMatch="*")[0]

    with ThreadPoolExecutor(8) as pool:
        for key in "abcdefgh":
            statuses = list(pool.map(create, key * 8, range(8)))
            winner = int(read(owners[1], bucket, key))
            assert statuses == [200 if racer == winner else 412 for racer in range(8)]


def test_a_policy_opens_and_closes_a_bucket_everywhere_at_once(owners, visitors, bucket):
    def seen():
        return {outcome(it.get_object, Bucket=bucket, Key="key") for it in visitors}

    for turn in range(ROUNDS):
        owners[turn % 2].put_bucket_policy(Bucket=bucket, Policy=policy(bucket, "GetObject"))
        assert seen() == {(200, None)}
        owners[turn // 2 % 2].delete_bucket_policy(Bucket=bucket)
        assert seen() == {DENIED}


def test_access_lists_and_the_block_on_them_apply_everywhere_at_once(owners, visitors, bucket):
    def seen():
        reads = {outcome(it.get_object, Bucket=bucket, Key="key")[0] for it in visitors}
        return reads, {outcome(it.put_object, Bucket=bucket, Key="new")[0] for it in visitors}

    ignore = {"PublicAccessBlockConfiguration": {"IgnorePublicAcls": True}}
    for turn in range(ROUNDS):
        owner = owners[turn % 2]
        owner.put_object_acl(Bucket=bucket, Key="key", ACL="public-read")
        assert seen() == ({200}, {403})
        owner.put_bucket_acl(Bucket=bucket, ACL="public-read-write")
        assert seen() == ({200}, {200})
        owner.put_public_access_block(Bucket=bucket, **ignore)
        assert seen() == ({403}, {403})
        owner.delete_public_access_block(Bucket=bucket)
        assert seen() == ({200}, {200})
        owner.put_bucket_acl(Bucket=bucket, ACL="private")
        owner.put_object_acl(Bucket=bucket, Key="key", ACL="private")
        assert seen() == ({403}, {403})


def test_the_first_write_after_versioning_changes_obeys_it(owners, bucket):
    def turn(owner, status):
        owner.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})

    kept = {}
    for number in range(ROUNDS):
        one, other = owners[number % 2], owners[1 - number % 2]
        turn(one, "Enabled")
        body = f"version {number}".encode()
        kept[other.put_object(Bucket=bucket, Key="key", Body=body)["VersionId"]] = body
        assert read(one, bucket, "key", VersionId="null") == b"data"
        turn(one, "Suspended")
        answer = other.put_object(Bucket=bucket, Key="key", Body=b"data")
        assert answer.get("VersionId", "null") == "null"
    versions = [it["VersionId"] for it in owners[0].list_object_versions(Bucket=bucket)["Versions"]]
    assert versions == ["null", *reversed(kept)]
    assert {it: read(owners[1], bucket, "key", VersionId=it) for it in kept} == kept


def test_a_bucket_that_is_made_again_has_nothing_of_its_namesake(owners, visitors, bucket):
    one, other = owners
    one.put_bucket_policy(Bucket=bucket, Policy=policy(bucket, "GetObject"))
    assert read(visitors[1], bucket, "key") == b"data"
    one.delete_object(Bucket=bucket, Key="key")
    assert keys(other, bucket) == []
    one.delete_bucket(Bucket=bucket)
    one.create_bucket(Bucket=bucket)
    one.put_object(Bucket=bucket, Key="key", Body=b"private")
    assert outcome(visitors[1].get_object, Bucket=bucket, Key="key") == DENIED
    assert read(other, bucket, "key") == b"private"


def test_an_upload_may_change_gateways_at_every_step(owners, bucket):
    at, bodies, parts = {"Bucket": bucket, "Key": "key"}, [b"a" * (5 << 20), b"b"], []
    upload = owners[0].create_multipart_upload(**at, ServerSideEncryption="AES256")["UploadId"]
    for number, body in enumerate(bodies, 1):
        part = owners[number % 2].upload_part(**at, UploadId=upload, PartNumber=number, Body=body)
        parts.append({"PartNumber": number, "ETag": part["ETag"]})
    owners[1].complete_multipart_upload(**at, UploadId=upload, MultipartUpload={"Parts": parts})
    assert read(owners[0], bucket, "key") == b"".join(bodies)
