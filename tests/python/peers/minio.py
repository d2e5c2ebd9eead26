"""MinIO as one process with six drives, in 4+2."""

import http.client
import os
import shutil

from harness import ok
from peers.peer import ACCESS_KEY, SECRET_KEY, Peer, free_port


def obstacle() -> str | None:
    return None if shutil.which("minio") else "there is no `minio` on the PATH"


class Minio(Peer):
    def start(self) -> None:
        port = free_port()
        settings = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_STORAGE_CLASS_STANDARD": "EC:2",
            # Otherwise it refuses drives on the root file system.
            "MINIO_CI_CD": "on",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "HOME": str(self.folder),
        }
        drives = self.folder / "drive-{1...6}"
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", drives]
        self.launch(command, settings, lambda: is_ready(port))
        self.offer_s3(port)

    def version(self) -> str:
        return "MinIO " + ok(self.run("minio", "--version")).split()[2]

    def drop_cache(self) -> None:
        """Has the kernel forget the pages of its files."""
        os.sync()
        for path in self.folder.glob("drive-*/shoal-bench-*/**/part.*"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
