"""What a feed asks of each kind of source."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from typing_extensions import Self

from edgefl_broker.protocol.notes import Note
from edgefl_device.data.faults import RewrittenError
from edgefl_device.data.live.bookmarks import Bookmark
from edgefl_device.data.samples import Samples

PIECE_BYTES = 2_000_000  # of a source, which are parsed at a time where memory is to be bounded


class Watch(Protocol):
    """One reading of the data under one set of settings, and of what is added afterwards.

    It begins with `read_all` or `resume`. In each method, `held` are the samples that the device has so far. Any may
    raise RewrittenError, after which only a new watch's `read_all` will do.
    """

    keep: int = 0  # how many rows a device holds of such a source, unless data.keep is set; 0 for all
    piecemeal: bool = False  # whether `read_all` may give several pieces
    lasting: bool = False  # its samples are worth keeping from one run to the next

    def read_all(self, before: Bookmark | None, held: Samples | None, *, at_rest: bool) -> Iterator[Samples]:
        """All that can be read now. An earlier watch had got as far as `before`."""

    def resume(self, bookmark: Bookmark, held: Samples | None) -> None:
        """Go to where an earlier watch stood."""
        raise RewrittenError

    def added(self, held: Samples | None) -> Iterator[Samples]:
        """The samples that have come since the last call."""

    def bookmark(self) -> Bookmark | None:
        """Just after the last piece that was given, if a later watch can go on from there."""
        return None

    def origin(self, path: Path) -> str:
        """Tells that file of the last piece from those before and after it, also in a later watch."""
        return str(path)

    def saved(self, bookmark: Bookmark) -> None:
        """What lies before it will not be needed after a restart."""
        return

    def earlier(self, held: Samples) -> int | None:
        """Once `read_all` has begun: how many of those lie before all that it reads, if it can tell."""
        return None

    def in_time_order(self, samples: Samples) -> bool:
        """Whether the part to validate on must be the newest."""
        return samples.timed

    def notes(self) -> list[Note]: ...

    def trouble(self) -> str:
        """Why nothing can come, if it cannot."""
        return ""

    def why_none(self) -> str:
        """Of the last rows that gave no sample."""

    def wait(self) -> bool:
        """For a moment. Returns whether there may be something new."""
        return True

    def unseen(self, samples: Samples, before: Self) -> Samples:
        """Of a piece from its `read_all`, those that an earlier watch did not give."""
        return samples

    def is_being_written(self) -> bool:
        """Whether its `read_all` failed only on a file that may be half written."""
        return False
