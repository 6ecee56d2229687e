"""privacy.bin: what a run has spent, and the sums that it has asked to be opened in the round under way.

Unlike the checkpoint it never goes back. It is written before the step that it records, so a round that is repeated
or resumed spends budget again, and reuses its sum rather than ask for a second one.
"""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, with_config

from edgefl.privacy.requests import Entry
from edgefl.privacy.summing import MaskedSum
from edgefl.support.sealed import Seal
from edgefl_broker.errors import EdgeflError
from edgefl_device.privacy.ring import Part

_SEAL = Seal(
    b"EFLJ",
    2,
    "is missing or damaged. It says what the run has revealed, so the run cannot go on without it. Start another with "
    "another --out; the two runs' privacy losses add up.",
)


@dataclass(frozen=True)
class Sum:
    entries: dict[int, Entry]  # the survivors', by position
    parts: list[Part]
    steps: list[float]
    masked: MaskedSum | None  # until it is opened
    opened: bytes = b""
    # Format 2.
    of: str = ""  # what its tasks started from
    units: tuple[float, ...] = ()
    sharers: int = 1


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass
class Book:
    noise: float = 0.0
    steps_allowed: int = 0
    steps_spent: int = 0
    round: int = 0  # of the latest sums
    sums: dict[str, Sum] = field(default_factory=dict)  # until that round has counted
    smallest_sum: int = 0  # in devices; format 1 only
    # Format 2.
    run: int = 0  # so that a device can tell this run's questions from another's
    measured: dict[str, list[float]] = field(default_factory=dict)  # noisy sums from before round 1, until it counts
    batches: tuple[float, int] = (0.0, 0)  # the noisy total of the devices' batch sizes, and how many it is of


class Journal:
    """The file is written only once there is something in it."""

    def __init__(self, path: Path, new: Book, *, required: bool) -> None:
        """A run that begins again before its first checkpoint has revealed what it had, too."""
        self.path, self._adapter, self.book = path, TypeAdapter(Book), new
        try:
            found = self._adapter.validate_json(_SEAL.read(path))
        except EdgeflError:
            if required:
                raise
        else:
            self.book = found if required or found.noise == new.noise else new

    def save(self) -> None:
        _SEAL.write(self.path, self._adapter.dump_json(self.book))
