"""A real RabbitMQ with its MQTT plugins. It, Erlang's port mapper and Erlang's distribution all listen on loopback."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.brokers import free_ports, listening
from tests.support.programs import require

PASSWORD = "secret"


@contextmanager
def rabbitmq(folder, topic_rules):
    """Open to all as "guest". `topic_rules` gives other users the routing keys that they may read and write."""
    # Debian's command is a wrapper that turns into the system's user and takes the system's folders.
    server = Path(require("rabbitmq-server")).resolve()
    server = Path("/usr/lib/rabbitmq/bin/rabbitmq-server") if server.name != "rabbitmq-server" else server
    port, ws_port, mapper_port, distribution_port = free_ports(4)
    users = ["guest", *topic_rules]
    definitions = {
        "vhosts": [{"name": "/"}],
        "users": [{"name": user, "password": "guest" if user == "guest" else PASSWORD, "tags": []} for user in users],
        "permissions": [{"user": user, "vhost": "/", "configure": ".*", "read": ".*", "write": ".*"} for user in users],
        "topic_permissions": [
            {"user": user, "vhost": "/", "exchange": "amq.topic", "read": read, "write": write}
            for user, (read, write) in topic_rules.items()
        ],
    }
    (folder / "definitions.json").write_text(json.dumps(definitions))
    (folder / "plugins").write_text("[rabbitmq_mqtt,rabbitmq_web_mqtt].")
    (folder / "rabbitmq.conf").write_text(
        f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{port}\nmqtt.tcp_listen_options.nodelay = true\n"
        f"web_mqtt.tcp.ip = 127.0.0.1\nweb_mqtt.tcp.port = {ws_port}\nload_definitions = {folder}/definitions.json\n"
    )
    environment = os.environ | {
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(mapper_port),
        "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none +sbwtdcpu none",
        "RABBITMQ_NODENAME": "edgefl@localhost",
        "RABBITMQ_DIST_PORT": str(distribution_port),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_LOGS": "-",
    }
    with ExitStack() as stack, (folder / "log").open("w") as log:
        processes = []
        for command, ready in (([require("epmd")], [mapper_port]), ([server], [port, ws_port])):
            options = {"env": environment, "cwd": folder, "stdout": log, "stderr": log, "start_new_session": True}
            processes.append(process := stack.enter_context(subprocess.Popen(command, **options)))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            deadline = time.monotonic() + 300
            while not all(map(listening, ready)):
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
        url, ws_url = f"mqtt://127.0.0.1:{port}", f"ws://127.0.0.1:{ws_port}"
        yield SimpleNamespace(url=url, ws_url=ws_url, processes=processes, log=folder / "log")
