"""Topic names. A device's identity is its topic, which the broker's access rules enforce."""

import re
from typing import Literal

from edgefl_broker.errors import EdgeflError

Direction = Literal["up", "down"]

EVERYONE = "_all"  # in place of a device's id, which cannot start so

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def checked_name(text: str, what: str) -> str:
    """The text, if it is safe as a topic level and a file name."""
    if not is_name(text):
        raise EdgeflError(
            f"{text!r} cannot be {what}. Use up to 64 letters, digits, '_', '.' and '-', "
            "starting with a letter or digit."
        )
    return text


def topic(job: str, direction: Direction, device: str, kind: str) -> str:
    return f"edgefl/{job}/{direction}/{device}/{kind}"


def device_and_kind(name: str) -> tuple[str, str]:
    """The last two levels of a topic that matched one of our subscriptions."""
    _, device, kind = name.rsplit("/", 2)
    return device, kind.partition("-")[0] if device == EVERYONE else kind
