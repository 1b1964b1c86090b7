"""A MinIO server on loopback, and a direct look into its buckets."""

import hashlib
import hmac
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from support import programs
from support.brokers import START_TIMEOUT_S, free_port
from support.process import run

ACCESS_KEY, SECRET_KEY, REGION = "tailrace", "only-for-tests", "us-east-1"
TIMEOUT_S = 60


@contextmanager
def minio(directory: Path) -> Iterator[int]:
    """Gives its port."""
    binary = run([programs.ROOT / "tests/minio/fetch"], timeout_s=programs.BUILD_TIMEOUT_S).stdout
    port, log = free_port(), directory / "minio.log"
    command = [binary.decode().strip(), "server", "--address", f"127.0.0.1:{port}", "data"]
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        # It then sets less memory aside, and accepts a directory on the root disk.
        "MINIO_CI_CD": "on",
    }
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not _is_ready(port):
            is_starting = process.poll() is None and time.monotonic() < deadline
            assert is_starting, f"MinIO did not start:\n{log.read_text()}"
            time.sleep(0.05)
        yield port
    finally:
        process.kill()
        process.wait()


class Bucket:
    """A new bucket."""

    def __init__(self, port: int, name: str) -> None:
        self.port = port
        self.name = name
        self._call("PUT")

    def keys(self) -> list[str]:
        listing = ElementTree.fromstring(self._call("GET", query={"list-type": "2"}))
        assert listing.findtext("{*}IsTruncated") == "false"
        return [key.text or "" for key in listing.iterfind("{*}Contents/{*}Key")]

    def keep_versions(self) -> None:
        body = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
        self._call("PUT", query={"versioning": ""}, body=body)

    def version_count(self) -> int:
        """With the delete markers."""
        listing = ElementTree.fromstring(self._call("GET", query={"versions": ""}))
        return len(listing.findall("{*}Version") + listing.findall("{*}DeleteMarker"))

    def has_incomplete_upload(self, key: str) -> bool:
        """MinIO lists these reliably only for a whole key."""
        listing = ElementTree.fromstring(self._call("GET", query={"prefix": key, "uploads": ""}))
        return listing.find("{*}Upload") is not None

    def get(self, key: str) -> bytes:
        return self._call("GET", key)

    def put(self, key: str, data: bytes) -> None:
        self._call("PUT", key, body=data)

    def _call(
        self, method: str, key: str = "", query: dict[str, str] | None = None, body: bytes = b""
    ) -> bytes:
        status, answer = _request(self.port, method, f"/{self.name}/{key}", query or {}, body)
        assert status == 200, f"{method} {self.name}/{key} gave {status}: {answer[:500]!r}"
        return answer


def _is_ready(port: int) -> bool:
    with suppress(OSError):
        return _request(port, "GET", "/", {}, b"")[0] == 200
    return False


def _request(
    port: int, method: str, path: str, query: dict[str, str], body: bytes
) -> tuple[int, bytes]:
    """Signed with AWS Signature Version 4."""
    path, parameters = quote(path), urlencode(sorted(query.items()), quote_via=quote)
    now, payload = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
    headers = {"host": f"127.0.0.1:{port}", "x-amz-content-sha256": payload, "x-amz-date": now}
    names, lines = ";".join(headers), "".join(f"{k}:{v}\n" for k, v in headers.items())
    canonical = "\n".join([method, path, parameters, lines, names, payload])
    scope = f"{now[:8]}/{REGION}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    signature = f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), text]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders={names}, "
        f"Signature={signature.hex()}"
    )
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
        connection.request(method, f"{path}?{parameters}", body, headers)
        response = connection.getresponse()
        return response.status, response.read()
