"""What a manifest may ask of a cluster. Arguments and answers are JSON.

Archives hold these functions' names, arguments and answers. When a command changes, change the
body to suit. An answer may gain keys, but never lose one.
"""

import json
import os
import stat
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import urllib3

from harness import Site, nfs, ok
from harness.mounts import mounted
from harness.s3 import fetch
from kept.contents import digest

Json = Any

# The field that holds a command's list. A manifest has only the list.
LISTS = {
    "bucket class ls": "classes",
    "credential ls": "credentials",
    "fs snap ls": "snapshots",
    "iscsi target ls": "targets",
    "nfs export ls": "exports",
    "pool ls": "pools",
}


def shoal(site: Site, *args: str) -> Json:
    answer = site.json(*args)
    key = LISTS.get(" ".join(args[:3]))
    return answer[key] if key else answer


def row(site: Site, column: str, value: str, *args: str) -> Json:
    """One row of a command's list."""
    return next((it for it in shoal(site, *args) if it[column] == value), None)


def object_names(site: Site, pool: str, namespace: str) -> Json:
    return sorted(it["name"] for it in site.json("object", "-p", pool, "-N", namespace, "ls"))


def object_data(site: Site, pool: str, namespace: str, name: str) -> Json:
    return digest(output(site, "object", "-p", pool, "-N", namespace, "get", name))


def image_data(site: Site, image: str) -> Json:
    return digest(output(site, "image", "export", image))


def s3(site: Site, key: list[str], method: str, arguments: dict[str, Json]) -> Json:
    """boto3's answer to the holder of an access key and its secret."""
    access_key, secret_key = key
    answer = getattr(site.s3(access_key, secret_key), method)(**arguments)
    del answer["ResponseMetadata"]
    if "Body" in answer:
        answer["Body"] = digest(answer["Body"].read())
    return json.loads(json.dumps(answer, default=_instant))


def swift(site: Site, path: str) -> Json:
    answer = swift_request(site, "GET", path, None, {})
    headers = {name.lower(): value for name, value in answer.headers.items()}
    return headers | {"body": digest(answer.data)}


def tree(site: Site, source: str) -> Json:
    """All that a file system or a snapshot holds, in the order of the paths."""
    with mounted(site, source) as mount:
        paths = [mount.path]
        for folder, folders, files in os.walk(mount.path, onerror=_raise):
            paths += [Path(folder, name) for name in folders + files]
        return [{"path": str(it.relative_to(mount.path))} | _inode(it) for it in sorted(paths)]


def nfs_text(site: Site, path: str) -> Json:
    return ok(site.run("nfs-cat", nfs.url(site, path)))


def iscsi_admits(site: Site, target: str, user: str, secret: str) -> Json:
    url = f"iscsi://{user}%{secret}@{site.env['SHOAL_ISCSI']}/{target}/0"
    return site.run("iscsi-inq", url).returncode == 0


QUESTIONS: dict[str, Callable[..., Json]] = {
    "shoal": shoal,
    "row": row,
    "object_names": object_names,
    "object_data": object_data,
    "image_data": image_data,
    "s3": s3,
    "swift": swift,
    "tree": tree,
    "nfs_text": nfs_text,
    "iscsi_admits": iscsi_admits,
}


def output(site: Site, *args: str) -> bytes:
    """What a command writes to the file that is its last argument."""
    file = site.folder / "output"
    file.unlink(missing_ok=True)
    ok(site.shoal(*args, file))
    return file.read_bytes()


def swift_request(
    site: Site, method: str, path: str, body: bytes | None, headers: dict[str, str]
) -> urllib3.BaseHTTPResponse:
    """As the user of `shoal dev`. It must succeed."""
    login = {"X-Auth-User": site.env["ST_USER"], "X-Auth-Key": site.env["ST_KEY"]}
    granted = fetch("GET", site.env["ST_AUTH"], None, **login).headers
    headers = headers | {"X-Auth-Token": granted["X-Auth-Token"]}
    answer = fetch(method, f"{granted['X-Storage-Url']}/{path}", body, **headers)
    assert answer.status < 300, (method, path, answer.status, answer.data)
    return answer


def _inode(path: Path) -> dict[str, Json]:
    status = path.lstat()
    found: dict[str, Json] = {
        "inode": status.st_ino,
        "mode": stat.filemode(status.st_mode),
        "owner": [status.st_uid, status.st_gid],
        "links": status.st_nlink,
        "modified_ns": status.st_mtime_ns,
    }
    if path.is_symlink():
        return found | {"target": os.readlink(path)}
    names = sorted(name for name in os.listxattr(path) if name.startswith("user."))
    found["attributes"] = [[name, os.getxattr(path, name).hex()] for name in names]
    return found | ({"data": digest(path.read_bytes())} if path.is_file() else {})


def _instant(time: datetime) -> str:
    return time.astimezone(UTC).isoformat()


def _raise(error: OSError) -> None:
    raise error
