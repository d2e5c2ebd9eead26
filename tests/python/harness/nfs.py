"""libnfs as a client: its tools, and its library for what they cannot do."""

import ctypes
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_char_p, c_int, c_uint64, c_void_p
from ctypes.util import find_library

from harness.site import Site
from harness.waiting import PATIENCE_S


def obstacle() -> str | None:
    return None if shutil.which("nfs-cp") else "needs libnfs-utils: .ci/run installs it"


def url(site: Site, path: object, port: object = None, **options: object) -> str:
    """With both ports named, libnfs asks no rpcbind."""
    port = port or site.env["SHOAL_NFS_PORT"]
    options = {"nfsport": port, "mountport": port, **options}
    return f"nfs://127.0.0.1{path}?" + "&".join(f"{key}={it}" for key, it in options.items())


class _Url(Structure):
    _fields_ = (("server", c_char_p), ("path", c_char_p), ("file", c_char_p))


class Library:
    """One mount. `call("mkdir", "/a")` is `nfs_mkdir`, and a failure is an OSError."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(find_library("nfs"))
        self._library.nfs_init_context.restype = c_void_p
        self._library.nfs_get_error.restype = c_char_p
        self._library.nfs_parse_url_dir.restype = POINTER(_Url)
        self._context = c_void_p(self._library.nfs_init_context())
        self._library.nfs_set_timeout(self._context, int(PATIENCE_S * 1000))

    def mount(self, address: str) -> None:
        parsed = self._library.nfs_parse_url_dir(self._context, address.encode())
        self.call("mount", parsed.contents.server, parsed.contents.path)
        self._library.nfs_destroy_url(parsed)

    def call(self, name: str, *args: object) -> int:
        args = tuple(it.encode() if isinstance(it, str) else it for it in args)
        outcome: int = getattr(self._library, f"nfs_{name}")(self._context, *args)
        if outcome < 0:
            raise OSError(-outcome, self._library.nfs_get_error(self._context))
        return outcome

    def open(self, path: str, flags: int, mode: int = 0o644) -> c_void_p:
        file = c_void_p()
        self.call("open2", path, c_int(flags), mode, ctypes.byref(file))
        return file

    def write(self, file: c_void_p, offset: int, data: bytes) -> None:
        """Unstable, until `fsync` or `close`."""
        self.call("pwrite", file, c_uint64(offset), c_uint64(len(data)), data)

    def read(self, file: c_void_p, offset: int, length: int) -> bytes:
        data = ctypes.create_string_buffer(length)
        length = self.call("pread", file, c_uint64(offset), c_uint64(length), data)
        return data.raw[:length]

    def close(self) -> None:
        self._library.nfs_destroy_context(self._context)


@contextmanager
def connected(address: str) -> Iterator[Library]:
    """It caches nothing."""
    library = Library()
    try:
        library.mount(f"{address}&dircache=0")
        yield library
    finally:
        library.close()
