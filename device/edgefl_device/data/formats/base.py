"""What a format gives: records for a message, or rows under a header for a whole source."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

from edgefl_device.data.names import name_key
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

# Columns that a format or a topic adds. No header has such a name.
TIME, GROUP, CHANNEL, VALUE = "(time)", "(group)", "(channel)", "(value)"
LABEL = "(label)"  # in a long table, the channel of a row that only says what the label is from now on
NO_SENSOR = "unavailable"  # the cell for a sensor that is known to be out

Record = dict[str, str]  # cells, by the names of their columns
Row = tuple[int, list[str]]  # its first line, as an editor counts, and its cells

_MOST_FAULTS = 100
_EPOCH = datetime(1970, 1, 1)


class NoCells(list[str]):
    """In place of a row that cannot be read. Without a reason it is no fault, but no window crosses it either."""

    def __init__(self, why: str = "") -> None:
        self.why = why


class Offline(NoCells):
    """Every sensor at or under `topic` is unavailable until it reports again."""

    def __init__(self, topic: str) -> None:
        self.why, self.topic = "", topic


class Readings(dict[str, str]):
    """What some sensors reported at once. One that is absent has nothing new to say.

    `tags` tell one machine from another, and `kind` one sensor from another of the same name. `about` has the cells
    that are no readings, such as the time.
    """

    def __init__(
        self,
        cells: Mapping[str, str],
        about: Mapping[str, str] | None = None,
        tags: Mapping[str, str] | None = None,
        kind: str = "",
    ) -> None:
        super().__init__(cells)
        self.about, self.tags, self.kind = about or {}, tags or {}, kind


class Batch(list[Record]):
    """Rows that were sampled one after another and sent as one message, `step` seconds apart if that is known."""

    step = 0.0


Decoded = Record | Batch | NoCells


class MalformedError(ValueError):
    """Why a message is skipped, in words that follow its place: `it is no JSON object`."""


class Format(Protocol):
    """Of a topic's messages, and of a file's lines. `decoder.py` lists them."""

    name: str
    decimal: str = "."  # its mark; empty where the data must show it
    delimiter: str = ","
    by_exception: bool = False  # a silent sensor is unchanged, since one that fails is said to

    def decode(self, message: Message) -> Sequence[Decoded] | None:
        """None for a message of another format. Messages come once, in order."""


class Text(Protocol):
    """A source as a table. It is made from the source's head: its first lines or, if it is framed, messages."""

    path: Path
    format: str = "CSV"
    header: list[str]
    header_number: int = 1
    first_rows: list[list[str]]
    delimiter: str = ","
    decimal: str = ""
    cuts_cells: bool = True  # a last line without a line end may stop inside a cell, and still be read
    by_exception: bool = False
    plan: object = None  # what its head decided, beside the columns
    sensors: Collection[str] = ()  # of a long table that it makes: the names that it has seen, used or not
    batches: Sequence[tuple[int, int, float]] = ()  # among the rows last given: each one's first line, length and step

    def rows(self, lines: Iterable[Any], first_line: int) -> Iterator[Row]:
        """The rows that hold anything, of lines or messages among which the header may be."""

    def expect(self, readings: Sequence[int]) -> None:
        """Those columns hold the readings."""
        return

    def fitted(self, settings: ReaderSettings) -> ReaderSettings:
        """The job's keys, with the columns that the format itself names."""
        return settings


def job_names(settings: ReaderSettings) -> set[str]:
    """The key of each column that the job gives a role."""
    roles = settings.label, settings.group, settings.channel, settings.value
    return {name_key(name) for name in (*settings.features, *settings.targets, *settings.time_columns, *roles) if name}


def unix_time(count: float) -> str:
    """The cell for a time since 1970, in s, ms, µs or ns as its size shows."""
    try:
        return (_EPOCH + timedelta(seconds=count / per_second(count))).isoformat(timespec="microseconds") + "Z"
    except (OverflowError, ValueError):
        raise MalformedError("its time is out of range") from None


def per_second(count: float) -> int:
    """Any of these units puts a date between 1973 and 5138 in a range of its own."""
    return 1 if count < 1e11 else 10**3 if count < 1e14 else 10**6 if count < 1e17 else 10**9


def until_hopeless(records: Iterable[Decoded]) -> list[Decoded]:
    """Of a message's lines. If none can be read they are one fault, and once most are bad the rest are not tried."""
    found: list[Decoded] = []
    faults = 0
    for record in records:
        found.append(record)
        faults += isinstance(record, NoCells) and bool(record.why)
        if faults > max(_MOST_FAULTS, len(found) / 2):
            break
    return found if faults < len(found) else found[:1]


def unbatched(records: Iterable[Decoded]) -> Iterator[Record | NoCells]:
    for record in records:
        yield from record if isinstance(record, Batch) else (record,)
