"""The text of one or several cells as a time."""

import re
import sys
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timezone

from edgefl_device.data.cells import CellError, Numbers
from edgefl_device.data.names import name_key, quoted

if sys.version_info < (3, 11):  # whose fromisoformat reads only what isoformat writes
    from backports.datetime_fromisoformat import MonkeyPatch

    MonkeyPatch.patch_fromisoformat()

_EPOCH = datetime(1970, 1, 1)
_PARTS = ("year", "month", "day", "hour", "minute", "second")
_SHORT_PARTS = {"yr": "year", "mo": "month", "mon": "month", "dy": "day", "hr": "hour", "min": "minute"}
_SHORT_PARTS |= {"sec": "second"}
_COMPACT_DATE = re.compile(r"(19[7-9]|20\d)\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d([0-5]\d)?")
_MINUTES_AND_SECONDS = re.compile(r"(\d+):([0-5]\d[.,]\d+)")
_FORMAT_CURE = 'Give its form in data.time_format, such as "%d/%m/%Y %H:%M:%S"'


class Times:
    """Reads a time column, in the form of its first cell: numbers in their own unit, anything else in seconds.

    The cells of several `columns` come joined by spaces.
    """

    def __init__(self, time_format: str, numbers: Numbers, columns: Sequence[str] = ()) -> None:
        self.numbers = numbers
        self._format = time_format
        self._settled = bool(time_format)
        self._forms: list[Callable[[str], float]] = [_compact_date, self._number, _iso_date, _stopwatch, _time_of_day]
        if time_format:
            self._forms = [lambda cell: _seconds(datetime.strptime(cell.strip(), time_format))]
        elif len(columns) > 1:
            parts = [_SHORT_PARTS.get(key, key) for key in (name_key(name).removesuffix("s") for name in columns)]
            named = set(parts) == set(_PARTS[: len(parts)])
            self._order = [parts.index(part) for part in _PARTS[: len(parts)]] if named else []
            self._forms = [self._calendar if named else _iso_date]

    def parse(self, cell: str) -> float:
        for form in self._forms:
            try:
                moment = form(cell)
            except (ValueError, CellError, OverflowError, re.error):
                continue
            if not self._settled:
                self._forms, self._settled = [form], True
            return moment
        if not cell.strip():
            raise CellError("is empty")
        if self._format:
            raise CellError(f"is {quoted(cell)}, which does not fit data.time_format = {quoted(self._format)}")
        if self._settled:
            raise CellError(f"is {quoted(cell)}, not a time like those above it")
        raise CellError(f"is {quoted(cell)}, neither a number nor an ISO date", _FORMAT_CURE)

    def _number(self, cell: str) -> float:
        plain = self.numbers.plain((cell,))
        return plain[0] if plain else self.numbers.parse(cell, "the time")

    def _calendar(self, cell: str) -> float:
        given = [float(part.replace(",", ".")) for part in cell.split()]
        if len(given) != len(self._order):
            raise ValueError
        year, month, day, hour, minute, second = [given[index] for index in self._order] + [1, 1, 1, 0, 0, 0][
            len(given) :
        ]
        if not (0 <= hour <= 24 and 0 <= minute < 60 and 0 <= second < 61):
            raise ValueError
        return _seconds(datetime(int(year), int(month), int(day))) + 3600 * hour + 60 * minute + second


def _compact_date(cell: str) -> float:
    """20240102103059, which as a number would jump by 41 at each minute."""
    if not _COMPACT_DATE.fullmatch(cell := cell.strip()):
        raise ValueError
    return _iso_date(f"{cell[:8]}T{cell[8:]}")


def _iso_date(cell: str) -> float:
    return _seconds(datetime.fromisoformat(cell.strip().replace("/", "-")))


def _stopwatch(cell: str) -> float:
    """12:34.5, as a spreadsheet shows minutes and seconds."""
    if not (found := _MINUTES_AND_SECONDS.fullmatch(cell.strip())):
        raise ValueError
    return 60 * int(found[1]) + float(found[2].replace(",", "."))


def _time_of_day(cell: str) -> float:
    cell = cell.strip()
    return _seconds(datetime.combine(date(2000, 1, 1), time.fromisoformat("0" + cell if cell[1:2] == ":" else cell)))


def _seconds(moment: datetime) -> float:
    """Without a zone, the clock as written: this machine's zone must not matter."""
    return (moment - (_EPOCH.replace(tzinfo=timezone.utc) if moment.tzinfo else _EPOCH)).total_seconds()
