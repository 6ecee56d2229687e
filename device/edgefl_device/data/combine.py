"""The samples of several files as one data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import agree_classes, recode
from edgefl_device.data.columns import reorder_columns
from edgefl_device.data.samples import Samples


def combine(by_path: Mapping[Path, Samples]) -> Samples:
    """One part after another, with the columns of the first. Groups are kept if every part has them."""
    (first_path, first), *_ = by_path.items()
    if len(by_path) == 1:
        return first
    parts = [_fitted(part, path, first, first_path) for path, part in by_path.items()]
    labels, classes = _merged([(part.labels, part.classes) for part in parts])
    grouped = [(part.groups, part.group_names) for part in parts if part.groups is not None]
    groups, group_names = _merged(grouped) if len(grouped) == len(parts) else (None, ())
    offsets = np.cumsum([0, *(len(part.values) for part in parts[:-1])])
    return Samples(
        values=np.concatenate([part.values for part in parts]),
        rows=np.concatenate([part.rows + offset for part, offset in zip(parts, offsets, strict=True)]),
        labels=labels,
        classes=classes,
        window=first.window,
        columns=first.columns,
        groups=groups,
        group_names=group_names,
        timed=any(part.timed for part in parts),
        starts=_joined_starts(parts) if any(part.starts is not None for part in parts) else None,
    )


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


def _merged(coded: Sequence[tuple[NDArray[np.intp], tuple[str, ...]]]) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    agreed = agree_classes(name for _, names in coded for name in names)
    return np.concatenate([recode(codes, names, agreed) for codes, names in coded]), agreed


def _joined_starts(parts: Sequence[Samples]) -> NDArray[np.intp]:
    """Log rows that go on from one part to the next, a whole sample apart."""
    length = max(part.spans()[1] for part in parts)
    joined: list[NDArray[np.intp]] = []
    for part in parts:
        starts = np.arange(len(part.values)) * length if part.starts is None else part.starts - part.starts.min()
        joined.append(starts + (joined[-1].max() + length if joined else 0))
    return np.concatenate(joined)
