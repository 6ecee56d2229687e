"""Dates as people and spreadsheets write them: 14.06.2025, 6/14/2025 2:05 PM, 14 Jun 2025."""

import re
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b")
_CLOCK = re.compile(
    r"(?:^|[\st,_-])(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?|60))?(?: ?([ap])\.?m\.?)?"
    rf"(?: ?({'|'.join(_ZONES)})\b)?(?: ?([+-])(\d\d?)(?::?(\d\d))?\b)?"
)
_LONGEST = 80


class Written(NamedTuple):
    """Seconds since 1970, by each reading of the date; None where that gives no date."""

    day_first: float | None
    month_first: float | None
    zoned: bool


def written_date(cell: str) -> Written:
    """Raises ValueError for what is no date."""
    if len(cell) > _LONGEST:
        raise ValueError
    text, seconds, zoned = " ".join(cell.lower().split()), 0.0, False
    if clock := _CLOCK.search(text):
        text, (seconds, zoned) = f"{text[: clock.start()]} {text[clock.end() :]}", _seconds(clock)
    day_first, month_first = (None if day is None else day + seconds for day in _days(text))
    return Written(day_first, month_first, zoned)


def time_of_day(cell: str) -> float:
    """Seconds since midnight."""
    if len(cell) > _LONGEST or not (clock := _CLOCK.fullmatch(" ".join(cell.lower().split()))):
        raise ValueError
    return _seconds(clock)[0]


def _seconds(clock: re.Match[str]) -> tuple[float, bool]:
    hours, minutes, seconds, half, zone, sign, zone_hours, zone_minutes = clock.groups("")
    if int(hours) > (12 if half else 24):
        raise ValueError
    hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
    ahead = int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes or 0)) if sign else 60 * _ZONES.get(zone, 0)
    return 60 * (60 * hour + int(minutes) - ahead) + float(seconds.replace(",", ".") or 0), bool(zone or sign)


@lru_cache(maxsize=64)
def _days(text: str) -> tuple[float | None, float | None]:
    text = _WEEKDAY.sub("", text.strip())
    first, second, third = re.split(r"[ ./,-]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text).strip(" .,"))
    day_first, month_first = _midnight(third, second, first), _midnight(third, first, second)
    if len(first) == 4 and first.isdecimal():
        day_first = month_first = _midnight(first, second, third)
    elif first.isalpha():
        day_first = month_first
    elif second.isalpha() or ("." in text and day_first is not None):  # no country puts the month first between dots
        month_first = day_first
    if day_first is None and month_first is None:
        raise ValueError
    return day_first, month_first


def _midnight(year: str, month: str, day: str) -> float | None:
    named = (number for number, name in enumerate(_MONTHS, 1) if len(month) > 2 and name.startswith(month))
    with suppress(ValueError):
        if len(year) in (2, 4) and len(day) <= 2:
            full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # as strptime's %y
            return (date(full_year, next(named, 0) or int(month), int(day)) - date(1970, 1, 1)) / timedelta(seconds=1)
    return None
