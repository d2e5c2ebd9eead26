"""A private bucket that has one of everything, and all that can be read of it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from harness.s3 import new_bucket, policy, read
from harness.site import S3

KEY = "key"
TAGS = {"TagSet": [{"Key": "colour", "Value": "red"}]}
# boto3's name for a setting, after `put_` or `get_`, and a value for it.
SETTINGS: dict[str, dict[str, Any]] = {
    "bucket_cors": {
        "CORSConfiguration": {"CORSRules": [{"AllowedMethods": ["GET"], "AllowedOrigins": ["*"]}]}
    },
    "bucket_encryption": {
        "ServerSideEncryptionConfiguration": {
            "Rules": [{"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}}]
        }
    },
    "bucket_lifecycle_configuration": {
        "LifecycleConfiguration": {
            "Rules": [{"ID": "a", "Status": "Enabled", "Filter": {}, "Expiration": {"Days": 9000}}]
        }
    },
    "bucket_ownership_controls": {
        "OwnershipControls": {"Rules": [{"ObjectOwnership": "BucketOwnerPreferred"}]}
    },
    "bucket_tagging": {"Tagging": TAGS},
    "bucket_versioning": {"VersioningConfiguration": {"Status": "Enabled"}},
    "bucket_website": {"WebsiteConfiguration": {"IndexDocument": {"Suffix": KEY}}},
    "object_lock_configuration": {"ObjectLockConfiguration": {"ObjectLockEnabled": "Enabled"}},
    "public_access_block": {"PublicAccessBlockConfiguration": {"BlockPublicAcls": False}},
}


@dataclass
class Scene:
    bucket: str
    # The versions of KEY, of which the first is not locked.
    old: str
    latest: str
    # An unfinished upload of KEY, and the ETag of its one part.
    upload: str
    part: str


def furnish(s3: S3) -> Scene:
    bucket = new_bucket(s3)
    for name, value in SETTINGS.items():
        getattr(s3, f"put_{name}")(Bucket=bucket, **value)
    idle = policy(bucket, "RestoreObject", effect="Deny")
    s3.put_bucket_policy(Bucket=bucket, Policy=idle)
    at = {"Bucket": bucket, "Key": KEY}
    old = s3.put_object(**at, Body=b"old secret", Tagging="age=old")["VersionId"]
    latest = s3.put_object(
        **at,
        Body=b"new secret" * 1000,
        Tagging="age=new",
        ObjectLockMode="GOVERNANCE",
        ObjectLockRetainUntilDate=datetime.now(UTC) + timedelta(1),
        ObjectLockLegalHoldStatus="ON",
    )["VersionId"]
    upload = s3.create_multipart_upload(**at)["UploadId"]
    part = s3.upload_part(**at, UploadId=upload, PartNumber=1, Body=b"part")["ETag"]
    return Scene(bucket, old, latest, upload, part)


def snapshot(s3: S3, scene: Scene) -> dict[str, object]:
    """It takes the owner's client."""
    seen: dict[str, object] = {}

    def note(method: str, **arguments: str) -> None:
        answer = getattr(s3, method)(Bucket=scene.bucket, **arguments)
        del answer["ResponseMetadata"]
        seen[f"{method} {arguments}"] = answer

    for name in [*SETTINGS, "bucket_acl", "bucket_policy"]:
        note(f"get_{name}")
    note("list_object_versions")
    note("list_multipart_uploads")
    note("list_parts", Key=KEY, UploadId=scene.upload)
    for version in [scene.old, scene.latest]:
        seen[version] = read(s3, scene.bucket, KEY, VersionId=version)
        for method in ["head_object", "get_object_acl", "get_object_tagging"]:
            note(method, Key=KEY, VersionId=version)
    note("get_object_retention", Key=KEY)
    note("get_object_legal_hold", Key=KEY)
    return seen
