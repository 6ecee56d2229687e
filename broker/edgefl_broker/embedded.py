"""A broker for one machine: amqtt in a subprocess, on 127.0.0.1 only, with no login."""

import asyncio
import importlib.util
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from edgefl_broker.errors import EdgeflError

HOST = "127.0.0.1"


class BrokerUrl(str):
    """The `mqtt://` URL of an embedded broker. `websocket` is its `ws://` URL, if one was asked for."""

    websocket: str | None = None


@contextmanager
def embedded_broker(port: int = 0, websocket_port: int | None = None) -> Iterator[BrokerUrl]:
    """Run a broker until the block or this process ends. Port 0 takes any free one.

    It returns at once: the ports are bound here, so early clients wait in their queue while amqtt starts.
    """
    if importlib.util.find_spec("amqtt") is None:
        raise EdgeflError("The embedded broker comes with edgefl[coordinator]. Install that, or give --broker URL.")
    with ExitStack() as stack:
        listeners = [stack.enter_context(_listen(number)) for number in (port, websocket_port) if number is not None]
        url = BrokerUrl(f"mqtt://{HOST}:{listeners[0].getsockname()[1]}")
        if websocket_port is not None:
            url.websocket = f"ws://{HOST}:{listeners[1].getsockname()[1]}"
        descriptors = [listener.fileno() for listener in listeners]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C goes to the parent, which may have last words to send
        )
    with process:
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


async def _serve(tcp: socket.socket, websocket: socket.socket | None = None) -> None:
    from amqtt.broker import Broker
    from websockets import Subprotocol
    from websockets.asyncio.server import ServerConnection, serve

    broker = Broker(
        {
            "listeners": {"default": {"type": "external", "bind": HOST}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()

    async def on_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await broker.stream_connected(reader, writer, "default")

    async def on_websocket(connection: ServerConnection) -> None:
        connection.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await broker.ws_connected(connection, "default")

    if websocket:
        await serve(on_websocket, sock=websocket, subprotocols=[Subprotocol("mqtt")], compression=None)
    server = await asyncio.start_server(on_stream, sock=tcp, backlog=socket.SOMAXCONN)
    await server.serve_forever()


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however it dies."""
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.disable()  # amqtt logs a traceback for every client that vanishes
    asyncio.run(_serve(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])))
