"""How far a source has been read. These are stored, so their tags and fields stay."""

from msgspec import Struct

from edgefl_device.data.sources.files import Prefix


class InLog(Struct, tag="log", frozen=True):
    generation: int  # rises with each file that follows a rotation
    read: Prefix
    header: tuple[str, ...]
    first_row: bytes
    last_time: float | None
    unfinished: bool  # its last row had no line end


class InTopic(Struct, tag="topic", frozen=True):
    next_number: int
    time: float  # when the message before that arrived
    last_line: int
    labels: int  # the number of the next message of labels
    generation: int = 0


Bookmark = InLog | InTopic
