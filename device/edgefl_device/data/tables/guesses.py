"""What the columns that a job does not name hold, judged by their names and first rows."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import pairwise

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.cells import NO_READING, is_reading, starts_as_number
from edgefl_device.data.classes import is_number
from edgefl_device.data.faults import note
from edgefl_device.data.formats.base import Text
from edgefl_device.data.names import is_time_name, listed, name_key
from edgefl_device.data.settings import ReaderSettings

_USUAL = 0.2  # of the first rows must have a reading in a column, for it to be a feature that nobody has named
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?")
_DATE = re.compile(r"\d{1,4}[-/]\d\d?[-/]\d|\d\d?\.\d\d?\.(19|20)\d\d|\d\d?[ -][a-z]{3,9}[ -]\d\d")
_NO_QUANTITY = re.compile(rf"{_DATE.pattern}|\d+\.\d\d?\.\d|\d+\.\d+\.\d\d?(?!\d)|\w\w?:\w\w|0x")  # or an address
_ROW_NUMBER = re.compile(r"(id|no|nr|index|idx|row|record|sample|seq|sequence|entry_id)\.?|unnamed: 0")
_CLOCK = re.compile(
    r"(.*[ _.])?(seq(uence)?|f_?cnt|ticks?|frame|packet|(row|sample|msg|message)[ _]?(id|n[or]|num(ber)?|count))"
    r"|t|ms|secs?|seconds|elapsed.*"
)
_METER = re.compile(r"counter|count$|cycles?$|total|energy|kwh|odometer")
_FEWEST_RISES = 20  # in the first rows, and for each time that a counter starts again
LABEL_NAME = re.compile(r"(is[ _]?)?(anomaly|anomalous|fault|failure|outlier|attack|changepoint|class)")


def likely_time(text: Text, free: list[int]) -> list[int]:
    """Of those columns: a date and a time of day, or else the only one that is named like a clock, or holds dates."""
    cells = {index: _first_cells(text.first_rows[:20], index) for index in free}
    dated = {index: set(filter(_DATE.match, cells[index])) for index in free}
    days = [index for index in free if dated[index] and not any(":" in cell for cell in dated[index])]
    hours = [
        index for index in free if 2 * sum(map(bool, map(_TIME_OF_DAY.fullmatch, cells[index]))) > len(cells[index])
    ]
    clocks = [index for index in free if is_time_name(text.header[index], plainly=True)]
    if len(days) == len(hours) == 1 and set(clocks) <= {*days, *hours}:
        return days + hours
    others = [index for index in free if is_time_name(text.header[index])]
    others += [index for index in free if 2 * len(dated[index]) > max(len(cells[index]), 2)]
    return clocks * (len(clocks) == 1) if clocks else others[:1]


def likely_features(text: Text, free: list[int], settings: ReaderSettings, place: str) -> list[int]:
    """The features of a job that names none."""
    features, faults = free, (
        (holds_words, "holding text, not numbers"),
        (is_rare, "having few readings or none in the first rows"),
        (partial(_numbers_rows, text.header), "only numbering the rows"),
        (partial(_counts_up, text.header), "only counting up, as a clock does"),
        (partial(_marks_anomalies, text.header), "looking like a label (data.label), which gives faults away"),
    )  # fmt: skip
    for is_faulty, why in faults:
        faulty = [index for index in features if is_faulty(text.first_rows, index, settings)]
        if faulty and (len(faulty) < len(features) or is_faulty is holds_words):
            names = listed([text.header[index] for index in faulty])
            cure = "Confirm that in data.ignore" + ", or set data.features" * (is_faulty is not holds_words)
            note(Code.COLUMNS_LEFT_OUT, f"{place}: left out {names} for {why}. {cure}.", len(faulty))
            features = [index for index in features if index not in faulty]
    if not features:
        raise EdgeflError(f"{place}: the header, {listed(text.header)}, leaves no feature column.")
    return features


def _numbers_rows(header: list[str], rows: list[list[str]], column: int, settings: ReaderSettings) -> bool:
    if not _ROW_NUMBER.fullmatch(name_key(header[column])):
        return False
    numbers = [int(cell) for cell in _first_cells(rows, column) if cell.isdecimal() and len(cell) < 20]
    return 2 * sum(after - before == 1 for before, after in pairwise(numbers)) >= max(len(rows), 2)


def _counts_up(header: list[str], rows: list[list[str]], column: int, settings: ReaderSettings) -> bool:
    """By its name or its size, since a machine that warms up rises too. Age or use may well explain a number."""
    numbers, rises, falls = trend(_first_cells(rows, column))
    if settings.version < 2 or rises < _FEWEST_RISES * max(falls, 1):
        return False
    unix = any(unit < min(numbers) and max(numbers) < 3 * unit for unit in (1e9, 1e12, 1e15, 1e18))
    key = name_key(header[column])
    return unix or bool(_CLOCK.fullmatch(key) or (_METER.search(key) and not settings.traits.has_targets))


def trend(cells: Iterable[str]) -> tuple[list[float], int, int]:
    """The numbers among those cells, and how often one rises above the last, and falls below it."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if is_number(cell)]
    return numbers, sum(a < b for a, b in pairwise(numbers)), sum(a > b for a, b in pairwise(numbers))


def _marks_anomalies(header: list[str], rows: list[list[str]], column: int, settings: ReaderSettings) -> bool:
    return settings.traits.needs_threshold and LABEL_NAME.fullmatch(name_key(header[column])) is not None


def holds_words(rows: list[list[str]], column: int, settings: ReaderSettings) -> bool:
    """Rather than numbers or states."""
    cells = _first_cells(rows, column)
    cells = cells[3:] if len(cells) > 10 and any(cells[3:]) else cells  # units may stand above missing values
    missing = NO_READING | {name_key(str(code)) for code in settings.missing_values}
    given = [cell for cell in cells if cell not in missing]
    given = ["text" if _NO_QUANTITY.match(cell) else cell for cell in given]
    return bool(given) and not any(map(starts_as_number, given)) and 2 * sum(map(is_reading, given)) <= len(given)


def is_rare(rows: list[list[str]], column: int, settings: ReaderSettings) -> bool:
    """Filling is for readings that come now and then, so it needs only one."""
    cells = _first_cells(rows, column)
    return sum(cell not in NO_READING for cell in cells) < (1 if settings.missing == "fill" else _USUAL * len(cells))


def _first_cells(rows: list[list[str]], column: int) -> list[str]:
    return [name_key(row[column]) for row in rows if column < len(row)]
