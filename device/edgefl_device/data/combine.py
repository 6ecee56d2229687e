"""The samples of several files as one data set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import agree_classes, recode
from edgefl_device.data.columns import reorder_columns
from edgefl_device.data.samples import Samples


def combine(by_path: dict[Path, Samples]) -> Samples:
    """One part after another, with the columns of the first. Groups are kept if every part has them.

    `by_path` is emptied, so that each part's memory is free as soon as it has been copied.
    """
    first_path, first = next(iter(by_path.items()))
    parts = [_fitted(by_path.pop(path), path, first, first_path) for path in list(by_path)]
    if len(parts) == 1:
        return first
    entries, count = sum(len(part.values) for part in parts), sum(map(len, parts))
    grouped = all(part.groups is not None for part in parts)
    whole = Samples(
        values=np.empty((entries, *first.values.shape[1:]), np.result_type(*{part.values.dtype for part in parts})),
        rows=np.empty(count, dtype=np.intp),
        labels=np.empty(count, dtype=np.intp),
        classes=agree_classes(name for part in parts for name in part.classes),
        window=first.window,
        columns=first.columns,
        groups=np.empty(count, dtype=np.intp) if grouped else None,
        group_names=agree_classes(name for part in parts for name in part.group_names) if grouped else (),
        timed=any(part.timed for part in parts),
        starts=_joined_starts(parts) if any(part.starts is not None for part in parts) else None,
    )
    while parts:
        part = parts.pop()
        entries, count = entries - len(part.values), count - len(part)
        own = slice(count, count + len(part))
        whole.values[entries : entries + len(part.values)] = part.values
        whole.rows[own] = part.rows + entries
        whole.labels[own] = recode(part.labels, part.classes, whole.classes)
        if whole.groups is not None and part.groups is not None:
            whole.groups[own] = recode(part.groups, part.group_names, whole.group_names)
    return whole


def _fitted(part: Samples, path: Path, first: Samples, first_path: Path) -> Samples:
    try:
        part = reorder_columns(part, first.columns)
    except EdgeflError as error:
        raise EdgeflError(f"{path} differs from {first_path}. {error}") from error
    if part.shape != first.shape:
        raise EdgeflError(
            f"{path} has samples of the shape {list(part.shape)}, but {first_path} has {list(first.shape)}. "
            "Keep them in separate folders; for images, set data.shape."
        )
    if part.window != first.window:
        raise EdgeflError(f"Of {path} and {first_path}, one is a log and one holds cut windows. Keep them apart.")
    return part


def _joined_starts(parts: Sequence[Samples]) -> NDArray[np.intp]:
    """Log rows that go on from one part to the next, a whole sample apart."""
    length = max(part.spans()[1] for part in parts)
    joined: list[NDArray[np.intp]] = []
    for part in parts:
        starts = np.arange(len(part.values)) * length if part.starts is None else part.starts - part.starts.min()
        joined.append(starts + (joined[-1].max() + length if joined else 0))
    return np.concatenate(joined)
