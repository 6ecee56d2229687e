"""Faults that reading may survive."""

import logging
from dataclasses import dataclass
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.settings import ReaderSettings

log = logging.getLogger("edgefl")


class NoSamplesError(EdgeflError):
    """A file that is sound but gives nothing. In a folder, it is passed over with a warning."""


@dataclass
class Drops:
    """Applies `data.missing` to the bad rows of a file or the bad images of a folder."""

    path: Path
    settings: ReaderSettings
    unit: str
    count: int = 0
    first: str = ""

    def add(self, fault: str, cure: str) -> None:
        if self.settings.missing != "drop":
            raise EdgeflError(f'{fault}. {cure}, or set data.missing = "drop" to leave out such {self.unit}s.')
        self.count += 1
        self.first = self.first or fault

    def report(self, kept: int) -> None:
        if self.count and not kept:
            raise EdgeflError(f"Every {self.unit} of {self.path} is bad. The first: {self.first}.")
        if self.count:
            log.warning("Left out %d of %d %ss. The first: %s.", self.count, self.count + kept, self.unit, self.first)
