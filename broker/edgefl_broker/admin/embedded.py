"""A broker for one machine: amqtt in a subprocess, on 127.0.0.1 only, with no login."""

import importlib.util
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO
from urllib.parse import urlsplit

from edgefl_broker.admin.systems import require_unix
from edgefl_broker.errors import EdgeflError

HOST = "127.0.0.1"
SAFE_PATH = "import sys; sys.path[:] = filter(None, sys.path)"  # as `python -P`, which came with 3.11
_MAIN = f"{SAFE_PATH}; from edgefl_broker.admin.embedded_process import main; main()"


class BrokerUrl(str):
    """The `mqtt://` URL of an embedded broker. `websocket` is its `ws://` URL, if one was asked for."""

    websocket: str | None = None
    _orders: IO[bytes]

    def allow(self, page: str) -> None:
        """Let the page at that URL connect, by any name of this machine. No other page in a browser can."""
        parts = urlsplit(page)
        port = "" if (parts.scheme, parts.port) in (("http", 80), ("https", 443)) else f":{parts.port}"
        self._orders.write(
            "".join(f"{parts.scheme}://{host}{port}\n" for host in (HOST, "localhost", "[::1]")).encode()
        )
        self._orders.flush()


@contextmanager
def embedded_broker(port: int = 0, websocket_port: int | None = None) -> Iterator[BrokerUrl]:
    """Run a broker until the block or this process ends. Port 0 takes any free one.

    It returns at once: the ports are bound here, so early clients wait in their queue while amqtt starts.
    """
    require_unix("The embedded broker", "start a broker such as Mosquitto and give --broker URL")
    if importlib.util.find_spec("amqtt") is None:
        raise EdgeflError("The embedded broker comes with edgefl[coordinator]. Install that, or give --broker URL.")
    with ExitStack() as stack:
        listeners = [stack.enter_context(_listen(number)) for number in (port, websocket_port) if number is not None]
        url = BrokerUrl(f"mqtt://{HOST}:{listeners[0].getsockname()[1]}")
        if websocket_port is not None:
            url.websocket = f"ws://{HOST}:{listeners[1].getsockname()[1]}"
        descriptors = [listener.fileno() for listener in listeners]
        process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C goes to the parent, which may have last words to send
        )
    with process:
        assert process.stdin is not None
        url._orders = process.stdin
        try:
            yield url
        finally:
            process.kill()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port), backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        raise EdgeflError(
            f"The embedded broker cannot listen on {HOST}:{port} ({error}). "
            f"If a broker runs there already, give --broker mqtt://{HOST}:{port}."
        ) from error
