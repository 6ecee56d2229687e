"""The samples of several files as one data set."""

import math
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import agree_classes, class_key, recode
from edgefl_device.data.columns import reorder_columns, reorder_targets
from edgefl_device.data.samples import Samples

_BLANKS = {"answers": np.nan, "ahead": 0, "late": False, "lines": 0, "times": ""}  # for a part that lacks the array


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
    classes = agree_classes(name for part in parts for name in part.classes) if first.answers is None else first.classes
    firsts = accumulate((len(part.values) for part in parts), initial=0)
    whole = Samples(
        values=np.empty((entries, *first.values.shape[1:]), np.result_type(*{part.values.dtype for part in parts})),
        rows=np.empty(count, dtype=np.intp),
        labels=np.empty(count, dtype=np.intp),
        classes=classes,
        window=first.window,
        columns=first.columns,
        groups=np.empty(count, dtype=np.intp) if grouped else None,
        group_names=agree_classes(name for part in parts for name in part.group_names) if grouped else (),
        timed=any(part.timed for part in parts),
        starts=_joined_starts(parts) if any(part.starts is not None for part in parts) else None,
        target=first.target,
        rate=first.rate,
        files=tuple((at + entry, path) for part, at in zip(parts, firsts, strict=False) for entry, path in part.files),
        lost_classes=never_kept([name for part in parts for name in part.lost_classes], classes),
        **{name: _joined(parts, name) for name in _BLANKS},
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


def never_kept(lost: Sequence[str], kept: Sequence[str]) -> tuple[str, ...]:
    keys = set(map(class_key, kept))
    return agree_classes(name for name in lost if class_key(name) not in keys)


def _joined(parts: Sequence[Samples], name: str) -> Any:
    arrays = [getattr(part, name) for part in parts]
    if (like := next((array for array in arrays if array is not None), None)) is None:
        return None
    blanks = (np.full((len(part.values), *like.shape[1:]), _BLANKS[name], like.dtype) for part in parts)
    return np.concatenate([blank if array is None else array for array, blank in zip(arrays, blanks, strict=True)])


def check_rates(path: Path, rate: float, first_path: Path, first_rate: float) -> None:
    if rate and first_rate and not math.isclose(rate, first_rate, rel_tol=0.05):
        raise EdgeflError(
            f"{path} has {rate:g} readings a second, but {first_path} has {first_rate:g}. "
            "Set data.sample_rate to bring every file to one rate."
        )


def _fitted(part: Samples, path: Path, first: Samples, first_path: Path) -> Samples:
    check_rates(path, part.rate, first_path, first.rate)
    try:
        part = reorder_columns(part, first.columns)
        if first.answers is not None:
            part = reorder_targets(part, first.classes)
    except EdgeflError as error:
        raise EdgeflError(f"{path} differs from {first_path}. {error}") from error
    if part.shape != first.shape:
        raise EdgeflError(
            f"{path} has samples of the shape {list(part.shape)}, but {first_path} has {list(first.shape)}. "
            "Keep them in separate folders; for images, set data.shape."
        )
    if (part.window, part.target) != (first.window, first.target):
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
