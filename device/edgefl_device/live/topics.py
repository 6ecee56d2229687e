"""A topic on the device's own broker, written as mqtt://HOST/TOPIC."""

import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from typing_extensions import Self

from edgefl_broker.errors import EdgeflError
from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Link

_URL = re.compile(r"(?P<broker>(mqtts?|wss?)://[^/]*)/?(?P<name>.*)", re.DOTALL)


def is_topic(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None


@dataclass(frozen=True)
class Topic:
    access: Access
    name: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """The login comes from variables of its own, so that the fleet's never reaches another broker."""
        if not (found := _URL.match(url)):
            raise EdgeflError("A topic is written mqtt://HOST/TOPIC, or with mqtts://, ws:// or wss://.")
        if "@" in found["broker"]:
            raise EdgeflError("Take the login out of the URL. Set EDGEFL_DATA_USERNAME and EDGEFL_DATA_PASSWORD.")
        user, password, ca = (os.environ.get(f"EDGEFL_DATA_{name}") or None for name in ("USERNAME", "PASSWORD", "CA"))
        if password and not user:
            raise EdgeflError("EDGEFL_DATA_PASSWORD is set without a user name. Set EDGEFL_DATA_USERNAME too.")
        access, name = Access(found["broker"], user, password, Path(ca) if ca else None), unquote(found["name"])
        if not name or not name.isprintable():
            raise EdgeflError(f"{access.address} names no topic. Add one, as in {access.address}/pump/readings.")
        if "+" in name or "#" in name:
            raise EdgeflError(f'The topic "{name}" has a wildcard, which would mix several sources. Name one topic.')
        return cls(access, name)

    def __str__(self) -> str:
        return f"{self.access.address}/{self.name}"

    def link(self, *, listening: bool) -> Link:
        return Link(self.access, f"edgefl-{secrets.token_hex(8)}", [self.name] if listening else [], keepalive=60)
