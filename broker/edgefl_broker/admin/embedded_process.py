"""The process behind `embedded_broker`. Its arguments are the descriptors of listening sockets: TCP, then WebSocket."""

import asyncio
import logging
import os
import socket
import sys
import threading

from amqtt.broker import Broker
from amqtt.mqtt.disconnect import DisconnectPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.session import Session
from websockets import Origin, Subprotocol
from websockets.asyncio.server import ServerConnection, serve

_HOSTS = ("127.0.0.1", "localhost")


class _Broker(Broker):  # type: ignore[misc]  # amqtt ships no types
    """amqtt, mended in two places."""

    async def _delete_session(self, client_id: str) -> None:
        """Hang up on a client whose id is taken, as MQTT asks. amqtt would leave it connected, and deaf."""
        _, handler = self._sessions.get(client_id, (None, None))
        await super()._delete_session(client_id)
        if handler:
            await handler.handle_connection_closed()

    async def _client_message_loop(self, client_session: Session, handler: BrokerProtocolHandler) -> None:
        """Pass on what a client published just before leaving, which amqtt drops on newer Pythons."""
        wait_disconnect = handler.wait_disconnect

        async def wait_disconnect_and_backlog() -> DisconnectPacket | None:
            packet = await wait_disconnect()
            while not client_session.delivered_message_queue.empty():
                await asyncio.sleep(0.001)
            return packet

        handler.wait_disconnect = wait_disconnect_and_backlog
        await super()._client_message_loop(client_session, handler)


async def _serve(origins: list[Origin | None], tcp: socket.socket, websocket: socket.socket | None = None) -> None:
    broker = _Broker(
        {
            "listeners": {"default": {"type": "external", "bind": "127.0.0.1"}},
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
        port = websocket.getsockname()[1]  # paho names the broker itself, where no page is served
        origins += [Origin(f"{scheme}://{host}:{port}") for scheme in ("http", "https") for host in _HOSTS]
        await serve(on_websocket, sock=websocket, origins=origins, subprotocols=[Subprotocol("mqtt")], compression=None)
    server = await asyncio.start_server(on_stream, sock=tcp, backlog=socket.SOMAXCONN)
    await server.serve_forever()


def _follow_parent(origins: list[Origin | None]) -> None:
    """The parent holds the other end of standard input, which closes however it dies. Each line allows an origin."""
    for line in sys.stdin:
        origins.append(Origin(line.strip()))
    os._exit(0)


def main() -> None:
    origins: list[Origin | None] = [None]  # a program that is no browser names none
    threading.Thread(target=_follow_parent, args=[origins], daemon=True).start()
    logging.disable()  # amqtt logs a traceback for every client that vanishes
    asyncio.run(_serve(origins, *(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])))
