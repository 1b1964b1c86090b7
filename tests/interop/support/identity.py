"""An identity provider on loopback, with one RSA key and the client credentials grant."""

import base64
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support.process import run

ISSUER = "https://issuer.example"
AUDIENCE = "kafka"
SECRET = "client-secret"
# The client whose tokens are meant for another service.
STRANGER = "stranger"


@contextmanager
def provider(directory: Path) -> Iterator[str]:
    """Yields its URL. The keys are at `/keys`, and tokens at `/token`."""
    key = directory / "provider.key"
    run(["openssl", "genrsa", "-out", key, "2048"])
    printed = run(["openssl", "rsa", "-in", key, "-noout", "-modulus"]).stdout.decode()
    modulus = bytes.fromhex(printed.removeprefix("Modulus="))
    jwk = {"kty": "RSA", "kid": "only", "use": "sig", "n": _encode(modulus), "e": "AQAB"}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._answer(HTTPStatus.OK, {"keys": [jwk]})

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            basic = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
            client, _, secret = basic.decode().partition(":")
            if secret == SECRET:
                self._answer(HTTPStatus.OK, {"access_token": _token(key, client)})
            else:
                self._answer(HTTPStatus.UNAUTHORIZED, {"error": "invalid_client"})

        def _answer(self, status: HTTPStatus, content: object) -> None:
            body = json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _token(key: Path, client: str) -> str:
    now, audience = int(time.time()), "other" if client == STRANGER else AUDIENCE
    claims = {"iss": ISSUER, "aud": audience, "sub": client, "iat": now, "exp": now + 3600}
    header = {"alg": "RS256", "kid": "only", "typ": "JWT"}
    message = ".".join(_encode(json.dumps(part).encode()) for part in (header, claims))
    signature = run(["openssl", "dgst", "-sha256", "-sign", key], message.encode()).stdout
    return f"{message}.{_encode(signature)}"


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
