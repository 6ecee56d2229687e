"""Tables that read without a fault, and still may not mean what they seem to."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

import numpy as np

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.cells import CellError
from edgefl_device.data.classes import class_key, is_number
from edgefl_device.data.faults import note
from edgefl_device.data.logs import Log
from edgefl_device.data.names import listed, quoted
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.rows import Rows

_TREND_ROWS = (50, 10_000)  # the fewest and the most rows that are looked at for a column that only rises
_SURE_ROWS = 200
_MANY_CLASSES, _FEW_ROWS = 20, 10


def report_counters(log: Log) -> None:
    """A clock or row number among the features lets a model learn when a label occurred."""
    fewest, most = _TREND_ROWS
    if len(log) < fewest:
        return
    for name, column in zip(log.columns, log.values[:most].T, strict=True):
        rises, falls = np.mean(column[1:] > column[:-1]), np.mean(column[1:] < column[:-1])
        if falls < 0.02 and (rises > 0.9 or column.min() > 1e9):  # float32 flattens the steps of a Unix time
            note(
                Code.SUSPECT_COLUMN,
                f"{log.path}: the feature {quoted(name)} looks like a clock or a counter. Name it in data.time or "
                "data.ignore, or in data.features to confirm it.",
            )


def refuse_counters(log: Log, settings: ReaderSettings) -> None:
    """A feature that never falls tells classes apart by when they occurred, if each lasts for a while."""
    if len(log) < _SURE_ROWS or not settings.traits.has_classes or settings.version < 2:
        return
    values, labels = log.values[: _TREND_ROWS[1]], log.labels[: _TREND_ROWS[1]]
    if not 0 < _FEW_ROWS * np.count_nonzero(np.diff(labels)) < len(labels):
        return
    rising = (values[1:] >= values[:-1]).all(axis=0) & ((values[1:] > values[:-1]).sum(axis=0) >= _SURE_ROWS // 2)
    if rising.any() and not rising.all():
        raise EdgeflError(
            f"{log.path}: the feature {quoted(log.columns[rising.argmax()])} only ever rises, so a model would "
            "learn the time from it. Name it in data.ignore, or in data.features to confirm it."
        )


def report_labels(log: Log) -> None:
    names = log.label_names
    keys = set(map(class_key, names))
    for name in names:
        if (bare := class_key(name).rstrip(".,;:!?")) != class_key(name) and bare in keys:
            words = f"{log.path}: the labels {listed([bare, name])} count as two classes. Is one a slip?"
            note(Code.SUSPECT_LABELS, words)
        if re.fullmatch(r"(sub|grand)[ -]?total.*", class_key(name)):
            words = f"{log.path}: the label {quoted(name)} counts as a class. If such rows hold totals, remove them."
            note(Code.SUSPECT_LABELS, words)
    numbers = len(names) > _MANY_CLASSES and all(map(is_number, names))
    if numbers and np.median(np.bincount(log.labels + 1)[1:]) < _FEW_ROWS:
        note(
            Code.SUSPECT_LABELS,
            f"{log.path}: the labels are {len(names):,} different numbers, each taken as a class. This looks like "
            'regression: set objective.kind = "regression".',
        )


def refuse_giveaways(log: Log, settings: ReaderSettings) -> None:
    """A feature that is the label or the target over again, such as its number or another unit, makes any score."""
    fewest, most = _TREND_ROWS
    if len(log) < fewest or len(log.columns) < 2 or settings.traits.looks_ahead:
        return
    some = slice(None, None, 1 + len(log) // most)
    labels = log.labels[some].astype(np.int64)
    for name, column in zip(log.columns, log.values[some].T, strict=True):
        distinct, codes = np.unique(column, return_inverse=True)
        if log.answers is None:
            pairs = len(np.unique(labels * len(distinct) + codes))
            same = 1 < pairs == len(distinct) == len(np.unique(labels)) < len(labels) / _FEW_ROWS
        else:
            with np.errstate(all="ignore"):
                same = any(abs(np.corrcoef(column, target)[0, 1]) > 0.999999 for target in log.answers[some].T)
        if same:
            raise EdgeflError(
                f"{log.path}: the feature {quoted(name)} only repeats what is to be predicted. Name it in "
                "data.ignore, or in data.features to confirm it."
            )


def may_be_thousands(log: Log) -> bool:
    """For a file whose every mark has three digits after it: whether a column reads 987, 1.234, 650."""
    for column in log.values[: _TREND_ROWS[1]].T:
        whole = column == np.round(column)
        large, marked = np.abs(column[whole & (np.abs(column) >= 100)]), np.abs(column[~whole])
        if len(marked) and 2 * len(large) > whole.sum() and np.nanmedian(marked) < np.median(large) / 10:
            return True
    return False


def report_long_format(rows: Rows, first_rows: list[list[str]], log: Log, settings: ReaderSettings) -> None:
    """Rows of several sensors or machines, told apart by a column that the job does not use."""
    layout = rows.layout
    pairs = [pair for pair in rows.restarts if _stands_still(rows, *pair)]
    first_rows = [row for row in first_rows if len(row) >= layout.width]
    single = len(layout.features) == 1
    for column in sorted(set(range(layout.width)) - set(layout.used)):
        seen = {row[column] for row in first_rows}
        if not layout.header[column] or 3 * len(seen) > len(first_rows):
            continue
        restarts = bool(pairs) and sum(a[column] != b[column] for a, b in pairs) >= 0.9 * len(pairs)
        mixed = len(pairs) > 10 and bool(settings.window)  # one machine after another does no harm
        if (restarts and (single or mixed)) or (single and _apart(first_rows, column, layout.features[0])):
            name = quoted(layout.header[column])
            sign = f"time starts again whenever {name} changes" if restarts else f"the values depend on {name}"
            note(
                Code.SUSPECT_COLUMN,
                f"{log.path}: {sign}, as in long format, so different things are read as one. If it names sensors, "
                f"set data.channel = {name} and data.value; if it names machines, set data.group.",
            )
            return


def _stands_still(rows: Rows, before: list[str], after: list[str]) -> bool:
    layout = rows.layout
    if rows.time_of is None or min(len(before), len(after)) < layout.width:
        return False
    if layout.group is not None and before[layout.group] != after[layout.group]:
        return False
    with suppress(CellError):
        return rows.times.parse(rows.time_of(after)) <= rows.times.parse(rows.time_of(before))
    return rows.time_of(after) == rows.time_of(before)


def _apart(rows: list[list[str]], column: int, feature: int) -> bool:
    """Whether names take turns in the column, and two of them have values far from each other's."""
    by_name = defaultdict(list)
    for row in rows:
        with suppress(ValueError):
            by_name[row[column]].append(float(row[feature].replace(",", ".")))
    ranges = sorted((min(values), max(values)) for values in by_name.values() if len(values) >= _FEW_ROWS)
    turns = sum(a[column] != b[column] for a, b in pairwise(rows))
    return 3 * turns > len(rows) and any(b[0] - a[1] > a[1] - a[0] for a, b in pairwise(ranges))
