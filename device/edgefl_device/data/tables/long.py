"""A long table, with a row for each reading, as one with a column for each channel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import UNLABELLED, recode
from edgefl_device.data.logs import Log
from edgefl_device.data.names import listed, name_key, quoted
from edgefl_device.data.settings import ReaderSettings


def channel_columns(found: Sequence[str], log: Log, settings: ReaderSettings, *, strict: bool) -> tuple[str, ...]:
    """The features, and then a regression's targets. With `strict`, each must have been `found`."""
    targets = settings.targets if settings.traits.has_answers and not settings.time_left else ()
    others = sorted((name for name in found if name_key(name) not in map(name_key, targets)), key=name_key)
    columns = (*(settings.features or others), *targets)
    if strict and (absent := [name for name in settings.features if name_key(name) not in map(name_key, found)]):
        raise EdgeflError(f"{log.path}: no row has {listed(absent)} (data.features) in {quoted(settings.channel)}.")
    if len(columns) > 1000:
        raise EdgeflError(f"{log.path}: {quoted(settings.channel)} has {len(columns):,} names. Check data.channel.")
    return columns


def widen(
    log: Log, channels: NDArray[np.int16], names: Sequence[str], columns: tuple[str, ...], settings: ReaderSettings
) -> tuple[Log, int]:
    """A row for each time of each group, NaN where a channel has no reading then, and how many were overwritten."""
    assert log.times is not None
    column = recode(channels, names, columns)
    groups = np.zeros(len(log), dtype=np.int16) if log.groups is None else log.groups
    order = np.lexsort((log.times, groups))
    order = order[column[order] >= 0]
    first = np.ones(len(order), dtype=bool)
    first[1:] = (np.diff(log.times[order]) != 0) | (np.diff(groups[order]) != 0)
    row, count = np.cumsum(first) - 1, int(first.sum())
    settings.check_size(log.path, 4 * count * len(columns))
    values = np.full((count, len(columns)), np.nan, dtype=np.float32)
    values[row, column[order]] = log.values[order, 0]
    labels = np.full(count, UNLABELLED, dtype=np.int16)
    labelled = log.labels[order] != UNLABELLED
    labels[row[labelled]] = log.labels[order][labelled]
    wide = log.take(order[np.roll(first, -1)])
    overwritten = len(order) - len(np.unique(row * len(columns) + column[order]))
    return replace(wide, columns=columns, values=values, labels=labels, breaks=np.zeros(count, bool)), overwritten
