"""A bare S3 connection. boto3 spends more CPU on a request than the cluster does."""

import asyncio
import hashlib
import hmac
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote, urlsplit

from harness.waiting import PATIENCE_S

SIGNED = "host;x-amz-content-sha256;x-amz-date"


class Connection:
    def __init__(
        self, env: dict[str, str], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._env, self._reader, self._writer = env, reader, writer
        self._host = urlsplit(env["AWS_ENDPOINT_URL"]).netloc

    async def request(self, method: str, path: str, query: dict[str, str], body: bytes) -> bytes:
        """The body of the answer, which must be a 200."""
        self._writer.write(self._head(method, path, query, body).encode() + body)
        async with asyncio.timeout(PATIENCE_S):
            head = await self._reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
            answer = await self._reader.readexactly(int(length[1])) if length else b""
        if not (length and head.startswith(b"HTTP/1.1 200")):
            raise RuntimeError(f"{method} {path} got {head + answer!r}")
        return answer

    def _head(self, method: str, path: str, query: dict[str, str], body: bytes) -> str:
        path = quote(path)
        pairs = "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query))
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), sha256(body)
        headers = [f"host:{self._host}", f"x-amz-content-sha256:{digest}", f"x-amz-date:{now}"]
        canonical = "\n".join([method, path, pairs, *headers, "", SIGNED, digest])
        scope = f"{now[:8]}/{self._env['AWS_REGION']}/s3/aws4_request"
        to_sign = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{sha256(canonical.encode())}"
        signature = f"AWS4{self._env['AWS_SECRET_ACCESS_KEY']}".encode()
        for text in [*scope.split("/"), to_sign]:
            signature = hmac.digest(signature, text.encode(), "sha256")
        headers += [
            f"authorization:AWS4-HMAC-SHA256 Credential={self._env['AWS_ACCESS_KEY_ID']}/{scope}, "
            f"SignedHeaders={SIGNED}, Signature={signature.hex()}",
            f"content-length:{len(body)}",
        ]
        target = f"{path}?{pairs}" if pairs else path
        return "\r\n".join([f"{method} {target} HTTP/1.1", *headers, "", ""])


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@asynccontextmanager
async def connect(env: dict[str, str]) -> AsyncIterator[Connection]:
    endpoint = urlsplit(env["AWS_ENDPOINT_URL"])
    reader, writer = await asyncio.open_connection(endpoint.hostname, endpoint.port)
    try:
        yield Connection(env, reader, writer)
    finally:
        writer.close()
