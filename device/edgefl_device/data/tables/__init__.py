"""CSV and TSV files."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import class_key
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.names import listed, quoted
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.tables.cells import ENCODING_CURE
from edgefl_device.data.tables.layout import find_layout
from edgefl_device.data.tables.rows import Rows
from edgefl_device.data.tables.text import TableText
from edgefl_device.data.windows import report_lost_classes, time_breaks, window_starts

log = logging.getLogger("edgefl")

_TREND_ROWS = (50, 10_000)  # the fewest and the most rows that are looked at for a column that only rises


def read_table(path: Path, settings: ReaderSettings, *, labelled: bool) -> Samples:
    settings.check_size(path, path.stat().st_size)
    try:
        # Undecodable bytes are refused in the cells that hold them, where the row and column are known.
        with path.open(encoding=settings.encoding, errors="replace", newline="") as file:
            text = TableText(path, file, settings)
            layout = find_layout(text, settings, labelled=labelled)
            rows = Rows(text, layout, settings, labelled=labelled)
    except UnicodeError as error:
        raise EdgeflError(f"{path} is not {settings.encoding} text. {ENCODING_CURE}") from error
    if not rows.labels:
        raise NoSamplesError(f"{path} has no rows below its header.")

    columns = tuple(text.header[index] for index in layout.features)
    values = np.frombuffer(rows.values, dtype=np.float32).reshape(-1, len(columns))
    label_codes = np.frombuffer(rows.labels, dtype=np.int16)
    group_codes = np.frombuffer(rows.groups, dtype=np.int16)
    if not settings.features:
        _report_counters(path, values, columns)
    starts = None
    if settings.window:
        steps = np.frombuffer(rows.steps, dtype=np.float32)
        order = _group_order(group_codes) if layout.time is not None else None
        if order is not None:
            values, steps, label_codes, group_codes = (
                values[order],
                steps[order],
                label_codes[order],
                group_codes[order],
            )
        breaks = time_breaks(steps, settings, path)[1:]
        starts = window_starts(breaks, [label_codes, group_codes], settings, path)
        if order is not None:
            starts = starts[np.argsort(order[starts])]
        all_classes = rows.label_names.resolve(np.unique(label_codes))[1]
        label_codes, group_codes = label_codes[starts], group_codes[starts] if rows.groups else group_codes

    labels, classes = rows.label_names.resolve(label_codes)
    groups, group_names = rows.group_names.resolve(group_codes)
    if settings.window:
        report_lost_classes(all_classes, classes, settings, path)
    _report_lookalikes(path, classes)
    return Samples(
        values=values,
        rows=np.arange(len(values)) if starts is None else starts,
        labels=labels,
        classes=classes,
        window=settings.window,
        columns=columns,
        groups=groups if rows.groups else None,
        group_names=group_names,
        timed=bool(settings.window) or layout.time is not None,
    )


def _group_order(groups: NDArray[np.int16]) -> NDArray[np.intp] | None:
    """For a log in which groups take turns, the order that brings the rows of each together."""
    take_turns = np.any(groups[1:] < groups[:-1])  # codes rise in order of first appearance
    return np.argsort(groups, kind="stable") if take_turns else None


def _report_counters(path: Path, values: NDArray[np.float32], columns: tuple[str, ...]) -> None:
    """A clock or row number among the features lets a model learn when a label occurred."""
    fewest, most = _TREND_ROWS
    if len(values) < fewest:
        return
    for name, column in zip(columns, values[:most].T, strict=True):
        rises, falls = np.mean(column[1:] > column[:-1]), np.mean(column[1:] < column[:-1])
        if falls < 0.02 and (rises > 0.9 or column.min() > 1e9):  # float32 flattens the steps of a Unix time
            log.warning(
                "%s: the feature %s looks like a clock or a counter. Name it in data.time or data.ignore, "
                "or in data.features to confirm it.",
                path,
                quoted(name),
            )


def _report_lookalikes(path: Path, classes: tuple[str, ...]) -> None:
    keys = set(map(class_key, classes))
    for name in classes:
        if (bare := class_key(name).rstrip(".,;:!?")) != class_key(name) and bare in keys:
            log.warning("%s: the labels %s count as two classes. Is one a slip?", path, listed([bare, name]))
