"""A web server for a few files held in memory."""

import gzip
import hashlib
import io
import shutil
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError


@dataclass(frozen=True)
class File:
    media_type: str
    gzipped: bytes

    @cached_property
    def tag(self) -> str:
        return f'W/"{hashlib.sha256(self.gzipped).hexdigest()[:32]}"'

    @cached_property
    def plain(self) -> bytes:
        return gzip.decompress(self.gzipped)


Files = Mapping[str, File | Callable[[], File]]  # by path; a function is asked for each request


@contextmanager
def files_served(
    files: Files, headers: Mapping[str, str], address: tuple[str, int], tls: ssl.SSLContext | None
) -> Iterator[int]:
    """Serve `files` by their paths until the block ends, and give the port. `headers` go with every file."""
    try:
        server = _Server(files, headers, address, tls)
    except (OSError, OverflowError) as error:
        raise EdgeflError(
            f"The page cannot listen on {address[0]}, port {address[1]} ({error}). Give another --page or --page-bind."
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), name="edgefl page", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(
        self, files: Files, headers: Mapping[str, str], address: tuple[str, int], tls: ssl.SSLContext | None
    ) -> None:
        self.files, self.headers = files, headers
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)
        if tls:  # each handshake then happens on its connection's thread, where a silent client holds up nobody
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("The page's connection to %s failed", client_address[0], exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def do_GET(self) -> None:
        file = self.server.files.get(self.path.partition("?")[0])
        if file is None:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        if callable(file):
            file = file()
        headers = {**self.server.headers, "ETag": file.tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
        if self.headers["If-None-Match"] == file.tag:
            self._send_head(HTTPStatus.NOT_MODIFIED, headers)
            return
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = file.gzipped, "gzip"
        else:
            body = file.plain
        self._send_head(HTTPStatus.OK, headers | {"Content-Type": file.media_type, "Content-Length": str(len(body))})
        shutil.copyfileobj(io.BytesIO(body), self.wfile)  # in pieces, since the timeout applies to each write

    def _send_head(self, status: HTTPStatus, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass
