"""privacy.bin: what a run has spent, and the sums that it has asked to be opened.

Unlike the checkpoint it never goes back. It is written before the step that it records, so a round that is repeated
or resumed spends budget again, and reuses its sum rather than ask for a second one.
"""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, with_config

from edgefl.privacy.requests import Entry
from edgefl.privacy.summing import MaskedSum
from edgefl.support.sealed import Seal
from edgefl_device.privacy.ring import Part

_SEAL = Seal(
    b"EFLJ",
    1,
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


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass
class Book:
    noise: float = 0.0
    steps_allowed: int = 0
    steps_spent: int = 0
    round: int = 0  # of the latest sum of updates
    sums: dict[str, Sum] = field(default_factory=dict)  # that one, and the latest of class statistics
    smallest_sum: int = 0  # in devices


class Journal:
    def __init__(self, path: Path, new: Book | None) -> None:
        """Without `new`, the run is being resumed."""
        self.path, self._adapter = path, TypeAdapter(Book)
        self.book = new or self._adapter.validate_json(_SEAL.read(path))
        if new:
            self.save()

    def save(self) -> None:
        _SEAL.write(self.path, self._adapter.dump_json(self.book))
