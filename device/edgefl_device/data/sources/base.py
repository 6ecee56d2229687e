"""What every source is."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol


class Message(NamedTuple):
    origin: str  # a topic, or a file's path
    number: int
    time: float  # of its arrival, in Unix seconds
    data: bytes  # untouched. Empty where the source breaks off: at a file's end, or where messages may have been missed
    retained: bool = False  # the broker kept it from before this device listened, so its age is unknown


class Source(Protocol):
    """A finished file is a source that ends."""

    path: Path  # its name, for warnings and errors
    filter: str = ""  # a topic's, as it was typed
    framed: bool  # each message stands alone. Otherwise they are the pieces of one text, cut anywhere

    def poll(self) -> Iterator[Message]:
        """What has come since the last call."""
