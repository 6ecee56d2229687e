"""Which column of a header plays which role."""

import logging
import re
from dataclasses import dataclass

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.names import listed, name_key, quoted, suggestion
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.cells import ENCODING_CURE, MISSING, UNDECODED, starts_as_number
from edgefl_device.data.tables.text import TableText

log = logging.getLogger("edgefl")

_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_UNIT = r"([ _]?[(\[]?(s|secs?|seconds|ms|millis|us|μs|ns|utc|iso)[)\]]?)"
_TIME_NAME = re.compile(rf"((unix|epoch|date|up)[ _]?)?time([ _]?stamp)?{_UNIT}?|t{_UNIT}|date|millis|micros")


@dataclass(frozen=True)
class Layout:
    """Positions in a row."""

    features: list[int]
    label: int | None
    time: int | None
    group: int | None
    width: int  # up to the last named column


def find_layout(text: TableText, settings: ReaderSettings, *, labelled: bool) -> Layout:
    """Without `labelled`, only the feature columns must be there."""
    header, place = text.header, f"{text.path}, row {text.header_number}"
    keys = [name_key(name) for name in header]

    def find(name: str, setting: str, *, required: bool) -> int | None:
        if name and name_key(name) in keys:
            return keys.index(name_key(name))
        if name and required:
            raise EdgeflError(f"{place}: {_absent(name, setting, header)}")
        return None

    # With no name to look for, a first row of numbers would pass for the header.
    headless = not settings.features and any(map(_NUMBER.fullmatch, header))
    label = find(settings.label, "label", required=labelled or headless)
    time = find(settings.time, "time", required=labelled)
    group = find(settings.group, "group", required=labelled)
    chosen = [index for name in settings.features if (index := find(name, "features", required=True)) is not None]
    ignored = {name_key(name) for name in settings.ignore} | {""}
    free = [i for i, key in enumerate(keys) if key not in ignored and i not in {label, time, group, *chosen}]

    clocks = [index for index in free if _TIME_NAME.fullmatch(keys[index])]
    if time is None and len(clocks) == 1:
        time = clocks.pop()
        free.remove(time)
        log.warning(
            "%s: %s is taken as the time column. Name it in data.time to confirm that, or in data.features.",
            place,
            quoted(header[time]),
        )
    if clocks and not chosen:
        raise EdgeflError(
            f"{place}: {listed([header[index] for index in clocks])} would be features, but look like times. "
            "Name the time column in data.time and the rest in data.ignore, or name the features in data.features."
        )
    if time is None and settings.time and settings.window:
        log.warning("%s: there is no column %s, so windows may cross gaps in time.", place, quoted(settings.time))

    notes = [] if chosen else [index for index in free if _holds_words(text.first_rows, index)]
    if notes:
        log.warning(
            "%s: left out %s for holding text, not numbers. Confirm that in data.ignore.",
            place,
            listed([header[index] for index in notes]),
        )
    features = chosen or [index for index in free if index not in notes]
    if not features:
        raise EdgeflError(f"{place}: the header, {listed(header)}, leaves no feature column.")
    for index in (*features, label, time, group):
        if index is not None and keys.count(keys[index]) > 1:
            raise EdgeflError(f"{place}: two columns are named {quoted(header[index])}. Rename one.")
        if index is not None and UNDECODED in keys[index]:
            raise EdgeflError(f"{place}: {quoted(header[index])} is not {settings.encoding} text. {ENCODING_CURE}")
    return Layout(features, label, time, group, width=max(index for index, key in enumerate(keys) if key) + 1)


def _holds_words(rows: list[list[str]], column: int) -> bool:
    cells = {name_key(row[column]) for row in rows if column < len(row)}
    return not any(map(starts_as_number, cells)) and bool(cells - {*MISSING, "na", "null", "none", "inf", "-inf"})


def _absent(name: str, setting: str, header: list[str]) -> str:
    named = [column for column in header if column]
    if any(UNDECODED in column for column in named):
        cure = ENCODING_CURE
    elif len(named) == 1:
        cure = "Set data.delimiter to the character between the columns."
    elif any(map(_NUMBER.fullmatch, named)):
        cure = "If the file has no header, add a first row that names the columns."
    else:
        cure = f"Rename the column, or change data.{setting}.{suggestion(name, named)}"
    return f"no column is named {quoted(name)} (data.{setting}); found {listed(named)}. {cure}"
