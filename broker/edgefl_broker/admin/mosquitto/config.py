"""The text of Mosquitto's configuration and access rules."""

from ipaddress import IPv4Address, IPv6Address

from edgefl_broker.admin.mosquitto.folder import BrokerFolder
from edgefl_broker.mqtt.connection import MAX_MESSAGE, MAX_PACKET

DEVICE_RULES = """\
# Every login is held to the topics that bear its name, in any job.
pattern write edgefl/+/up/%u/+
pattern read edgefl/+/down/%u/+
"""


def coordinator_rules(login: str, job: str) -> str:
    return f"""
user {login}
topic read edgefl/{job}/#
topic write edgefl/{job}/down/+/+
"""


def configuration(folder: BrokerFolder, user: str, bind: IPv4Address | IPv6Address | None) -> str:
    def listener(port: int, protocol: str) -> str:
        # Without socket_domain, a WebSocket listener ignores an IPv4 address and listens on every interface.
        where = f"{port}" if bind is None else f"{port} {bind}\nsocket_domain ipv{bind.version}"
        return f"""\
listener {where}
protocol {protocol}
certfile {folder.certificate}
keyfile {folder.key}
use_username_as_clientid true"""

    return f"""\
# Written by `edgefl broker init` for Mosquitto 2.0 or later. edgefl never rewrites it, so edit it as you need.

# Started by root, Mosquitto becomes this user before it reads the files below.
user {user}

allow_anonymous false
password_file {folder.passwords}
acl_file {folder.acl}

# edgefl asks again for what is lost, so the broker stores nothing.
persistence false
retain_available false
max_queued_messages 10000
max_queued_bytes {32 * 2**20}
set_tcp_nodelay true

# Mosquitto 2.0.11 applies only the second cap to WebSockets.
max_packet_size {MAX_PACKET}
message_size_limit {MAX_MESSAGE}

# A client's id is its login on both listeners. Otherwise it could push another off by taking that one's id.
{listener(folder.port, "mqtt")}

# For phones.
{listener(folder.websocket_port, "websockets")}
"""
