"""Users, buckets and their objects, by S3 and by Swift. Nothing here expires."""

from datetime import UTC, datetime

from harness import Cluster, Site, ok, wait_until
from harness.s3 import outcome, policy
from harness.scene import SETTINGS
from harness.trees import KIB, MIB
from kept import questions
from kept.contents import LATE_BYTES, POOLS, contents, digest, late_seed
from kept.manifest import Manifest
from kept.questions import Json, row, shoal, swift, swift_request

CLASSES = {"data": "STANDARD", "coded": "STANDARD_IA"}
CUSTOMER_KEY = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "throwaway".ljust(32, ".")}
# No key has this prefix.
RULE = {
    "ID": "idle",
    "Status": "Enabled",
    "Filter": {"Prefix": "scratch/"},
    "Expiration": {"Days": 90},
    "Transitions": [{"Days": 30, "StorageClass": CLASSES["coded"]}],
    "NoncurrentVersionExpiration": {"NoncurrentDays": 7},
    "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 7},
}


class Bucket:
    """A new bucket, as the holder of `key` sees it."""

    def __init__(self, site: Site, manifest: Manifest, key: list[str], name: str) -> None:
        self._site, self._manifest, self._key, self._name = site, manifest, key, name
        self._client = site.s3(key[0], key[1])
        self.call("create_bucket")

    def call(self, method: str, **arguments: Json) -> Json:
        return getattr(self._client, method)(Bucket=self._name, **arguments)

    def note(self, method: str, **arguments: Json) -> Json:
        arguments["Bucket"] = self._name
        return self._manifest.note(self._site, questions.s3, self._key, method, arguments)

    def note_object(self, key: str, data: bytes, **arguments: Json) -> None:
        assert self.note("get_object", Key=key, **arguments)["Body"] == digest(data), key

    def put(self, key: str, size: int, **arguments: Json) -> None:
        data = contents(f"{self._name} {key}", size)
        self.call("put_object", Key=key, Body=data, **arguments)
        secret = {name: value for name, value in arguments.items() if name in CUSTOMER_KEY}
        self.note_object(key, data, **secret)


def store(cluster: Cluster, manifest: Manifest) -> None:
    own = _own_key(cluster)
    # `dev` would make its user again, with another key.
    keys = [{"access_key": own[0], "secret_key": own[1]}]
    manifest.expect({"keys": keys}, shoal, "user", "info", "dev")
    ok(cluster.shoal("bucket", "class", "add", CLASSES["coded"], "--pool", "coded"))
    manifest.expect({"pool": "coded"}, row, "name", CLASSES["coded"], "bucket", "class", "ls")

    plain = Bucket(cluster, manifest, own, "plain")
    probe = {"Bucket": "plain", "Key": "empty", "StorageClass": CLASSES["coded"]}
    put = cluster.s3().put_object
    wait_until(lambda: outcome(put, **probe) == (200, None), "the gateway to know the class")
    plain.note_object("empty", b"")
    for pool in POOLS:
        _store_each_form(plain, pool)
    plain.note("list_objects_v2")
    plain.note("list_multipart_uploads")

    about = ["--display-name", "Zoë", "--email", "zoe@example.com"]
    [key] = cluster.json("user", "create", "zoe", *about)["keys"]
    ok(cluster.shoal("user", "quota", "zoe", "--size", "1G", "--buckets", 5))
    _store_versions(Bucket(cluster, manifest, [key["access_key"], key["secret_key"]], "versioned"))
    ok(cluster.shoal("bucket", "quota", "versioned", "--objects", 1000))
    manifest.note(cluster, shoal, "user", "info", "zoe")
    manifest.note(cluster, shoal, "bucket", "info", "versioned")
    ok(cluster.shoal("user", "create", "suspended"))
    ok(cluster.shoal("user", "suspend", "suspended"))
    manifest.expect({"suspended": True}, shoal, "user", "info", "suspended")

    _store_by_swift(cluster, manifest)


def store_late(cluster: Cluster, manifest: Manifest) -> None:
    late = Bucket(cluster, manifest, _own_key(cluster), "late")
    for pool in POOLS:
        data = contents(late_seed("blob", pool), LATE_BYTES)
        late.call("put_object", Key=pool, Body=data, StorageClass=CLASSES[pool])
        late.note_object(pool, data)
    late.note("list_objects_v2")


def _own_key(site: Site) -> list[str]:
    return [site.env["AWS_ACCESS_KEY_ID"], site.env["AWS_SECRET_ACCESS_KEY"]]


def _store_each_form(bucket: Bucket, pool: str) -> None:
    where = {"StorageClass": CLASSES[pool]}
    about = {"Metadata": {"colour": "red"}, "ContentType": "text/plain", "Tagging": "kind=inline"}
    bucket.put(f"{pool}/inline/żółć 猫", 1000, **where, **about)
    bucket.note("get_object_tagging", Key=f"{pool}/inline/żółć 猫")
    bucket.put(f"{pool}/blob", 100 * KIB + 1, **where, ACL="public-read")
    bucket.note("get_object_acl", Key=f"{pool}/blob")
    # These do not compress, so only one is long enough for a second sealed chunk.
    sealed = 65 * KIB if pool == "data" else 5000
    bucket.put(f"{pool}/sse-s3", sealed, **where, ServerSideEncryption="AES256")
    bucket.put(f"{pool}/sse-c", 5000, **where, **CUSTOMER_KEY)

    key = f"{pool}/multipart"
    parts = [contents(f"{key} 1", 5 * MIB), contents(f"{key} 2", 5000)]
    upload, sent = _upload(bucket, key, pool, parts)
    bucket.call("complete_multipart_upload", **upload, MultipartUpload={"Parts": sent})
    bucket.note_object(key, b"".join(parts))
    bucket.note_object(key, parts[1], PartNumber=2)
    upload, _ = _upload(bucket, f"{pool}/unfinished", pool, parts[1:])
    bucket.note("list_parts", **upload)


def _upload(bucket: Bucket, key: str, pool: str, parts: list[bytes]) -> tuple[Json, list[Json]]:
    """The arguments that name the upload, and its parts as a completion lists them."""
    begun = bucket.call("create_multipart_upload", Key=key, StorageClass=CLASSES[pool])
    upload = {"Key": key, "UploadId": begun["UploadId"]}
    sent: list[Json] = []
    for number, part in enumerate(parts, 1):
        answer = bucket.call("upload_part", **upload, PartNumber=number, Body=part)
        sent.append({"PartNumber": number, "ETag": answer["ETag"]})
    return upload, sent


def _store_versions(bucket: Bucket) -> None:
    """With every setting, so its versions are encrypted."""
    null = contents("version null", 100)
    bucket.call("put_object", Key="key", Body=null)
    lifecycle: dict[str, object] = {"LifecycleConfiguration": {"Rules": [RULE]}}
    settings: dict[str, dict[str, object]] = {
        **SETTINGS,
        "bucket_lifecycle_configuration": lifecycle,
        "bucket_policy": {"Policy": policy("versioned", "GetObjectTagging")},
    }
    for name, value in settings.items():
        bucket.call(f"put_{name}", **value)
    for name in settings:
        bucket.note(f"get_{name}")

    versions = {"null": null}
    lock = {
        "ObjectLockMode": "COMPLIANCE",
        "ObjectLockRetainUntilDate": datetime(2099, 1, 1, tzinfo=UTC),
        "ObjectLockLegalHoldStatus": "ON",
    }
    writes: dict[int, Json] = {5000: {}, 1000: lock}
    for size, arguments in writes.items():
        data = contents(f"version {size}", size)
        versions[bucket.call("put_object", Key="key", Body=data, **arguments)["VersionId"]] = data
    bucket.call("delete_object", Key="key")
    for version, data in versions.items():
        bucket.note_object("key", data, VersionId=version)
    bucket.note("list_object_versions")


def _store_by_swift(site: Site, manifest: Manifest) -> None:
    container = {"x-container-meta-colour": "blue", "x-container-read": "zoe"}
    swift_request(site, "PUT", "container", b"", container)
    manifest.expect(container, swift, "container")
    data = contents("swift", 20 * KIB)
    about = {"x-object-meta-colour": "green", "content-type": "image/png"}
    swift_request(site, "PUT", "container/object", data, about)
    manifest.expect(about | {"body": digest(data)}, swift, "container/object")
