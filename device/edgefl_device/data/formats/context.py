"""The messages that later ones rely on, which a store must therefore keep when it deletes the others."""

from contextlib import suppress

from edgefl_device.data.cells import starts_as_number
from edgefl_device.data.formats.base import MalformedError
from edgefl_device.data.formats.levels import sparkplug_parts
from edgefl_device.data.formats.line_protocol import is_point
from edgefl_device.data.formats.sparkplug import birth_without_values
from edgefl_device.data.sources.base import Message

_LINES, _BYTES = 4, 1 << 16


def context_of(message: Message) -> tuple[str, bytes] | None:
    """A key under which newer ones replace it, and the part to keep: a Sparkplug birth, or a CSV header."""
    if verb := sparkplug_parts(message.origin)[0]:
        with suppress(MalformedError):
            return (message.origin, birth_without_values(message.data)) if verb.endswith("BIRTH") else None
        return None
    start = message.data[:_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    if not start or start[0] in b"{[-0123456789":
        return None
    names = []
    for line in start.splitlines()[:_LINES]:
        text = line.decode("latin-1")
        cells = text.translate(str.maketrans(";\t|", ",,,", '"')).split(",")
        if len(cells) < 2 or min(text.replace("\t", " ")) < " " or any(map(starts_as_number, cells)) or is_point(text):
            break
        names.append(line)
    return (f"csv:{message.origin}", b"\n".join(names)) if names else None
