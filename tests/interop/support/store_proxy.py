"""An HTTP proxy in front of an S3 server. It records requests, holds one, or fails them all."""

import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from support.minio import TIMEOUT_S

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class Call(Enum):
    CREATE = "create"
    PART = "part"
    COMPLETE = "complete"
    ABORT = "abort"
    DELETE = "delete"
    READ = "read"
    OTHER = "other"


class Outage(Enum):
    SILENT = "silent"
    UNAVAILABLE = "unavailable"


@dataclass
class Request:
    call: Call
    # Without the bucket. Only a delete can name several, and a listing names none.
    keys: list[str]
    arrived_s: float
    up_bytes: int
    down_bytes: int = 0
    # The store's, once it has answered.
    status: int | None = None


@dataclass
class Hold:
    """Stops the first request that `matches`: on its way to the store, or its answer if `after`."""

    matches: Callable[[Request], bool]
    after: bool
    request: Request | None = None
    reached: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    goes_on: bool = False

    def release(self) -> None:
        self.goes_on = True
        self.ended.set()

    def drop(self) -> None:
        self.ended.set()

    def wait(self) -> bool:
        self.reached.set()
        self.ended.wait()
        return self.goes_on


class StoreProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, store_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store_port = store_port
        self.requests: list[Request] = []
        self.outage: Outage | None = None
        self._holds: list[Hold] = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        for hold in self._holds:
            hold.drop()
        self.shutdown()
        self.server_close()

    def hold(self, matches: Callable[[Request], bool], *, after: bool) -> Hold:
        self._holds.append(Hold(matches, after))
        return self._holds[-1]

    def admit(self, request: Request) -> Hold | None:
        with self._lock:
            self.requests.append(request)
            for hold in self._holds:
                if hold.request is None and hold.matches(request):
                    hold.request = request
                    return hold
        return None

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Brokers are killed, and give up on requests.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: StoreProxy

    def _relay(self) -> None:
        arrived_s = time.monotonic()
        assert "Transfer-Encoding" not in self.headers, "S3 needs the length of a body"
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        self.close_connection = True
        if len(body) < size:
            return
        request = Request(*_classify(self.command, self.path, body), arrived_s, size)
        hold, outage = self.server.admit(request), self.server.outage
        if outage is Outage.SILENT:
            # Until the caller hangs up.
            self.rfile.read()
            return
        if outage is Outage.UNAVAILABLE:
            self._answer(503, [("Content-Length", str(len(SLOW_DOWN)))], SLOW_DOWN)
            return
        if hold and not hold.after and not hold.wait():
            return
        store = HTTPConnection("127.0.0.1", self.server.store_port, timeout=TIMEOUT_S)
        with closing(store):
            # The signature covers `Host`, so that goes on unchanged too.
            store.request(self.command, self.path, body, dict(self.headers))
            response = store.getresponse()
            answer = response.read()
        request.down_bytes, request.status = len(answer), response.status
        if hold and hold.after and not hold.wait():
            return
        headers = [it for it in response.getheaders() if it[0] != "Transfer-Encoding"]
        if response.chunked:
            headers.append(("Content-Length", str(len(answer))))
        self._answer(response.status, headers, answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay

    def _answer(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.close_connection = False
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _classify(method: str, target: str, body: bytes) -> tuple[Call, list[str]]:
    url = urlsplit(target)
    query = parse_qs(url.query, keep_blank_values=True)
    key = unquote(url.path).lstrip("/").partition("/")[2]
    match method:
        case "POST" if "delete" in query:
            return Call.DELETE, re.findall("<Key>(.*?)</Key>", body.decode())
        case "POST":
            return Call.CREATE if "uploads" in query else Call.COMPLETE, [key]
        case "PUT" if "partNumber" in query:
            return Call.PART, [key]
        case "DELETE":
            return Call.ABORT if "uploadId" in query else Call.DELETE, [key]
        case "GET" if key:
            return Call.READ, [key]
    return Call.OTHER, [key] if key else []
