"""A real Mosquitto on loopback."""

import getpass
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import paho.mqtt.client as mqtt

from tests.support.programs import require


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class MosquittoProcess:
    """Runs a given configuration, which listens on `ports`. It may be stopped and started again."""

    def __init__(self, config, ports, log):
        self.config, self.ports, self.log = config, ports, log
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([require("mosquitto"), "-c", self.config], stdout=log, stderr=log)
        deadline = time.monotonic() + 20
        while not all(map(listening, self.ports)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Mosquitto did not start:\n{self.log.read_text()}")
            time.sleep(0.01)
        return self

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Mosquitto(MosquittoProcess):
    """Open to all and without persistence. `extra_config` follows the TCP listener's line, and may undo either."""

    def __init__(self, tmp_path, extra_config="", websockets=False):
        self.port, self.ws_port = free_ports(2)
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.ws_url = f"ws://127.0.0.1:{self.ws_port}" if websockets else None
        lines = [f"user {getpass.getuser()}", "allow_anonymous true", "set_tcp_nodelay true"]
        lines += [f"listener {self.port} 127.0.0.1", extra_config]
        if websockets:
            # Without socket_domain, libwebsockets ignores an IPv4 address and listens on every interface.
            lines += [f"listener {self.ws_port} 127.0.0.1", "protocol websockets", "socket_domain ipv4"]
        config = tmp_path / f"mosquitto-{self.port}.conf"
        config.write_text("\n".join(lines) + "\n")
        super().__init__(config, [self.port, self.ws_port] if websockets else [self.port], config.with_suffix(".log"))

    @contextmanager
    def overheard(self, topics, read=bytes):
        """The payloads on those topics, as they pass."""
        heard, ready = [], threading.Event()
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_message = lambda client, userdata, message: heard.append(read(message.payload))
        client.on_subscribe = lambda *_: ready.set()
        client.connect("127.0.0.1", self.ports[0])
        client.subscribe(topics)
        client.loop_start()
        try:
            assert ready.wait(60)
            yield heard
        finally:
            client.disconnect()
            client.loop_stop()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
