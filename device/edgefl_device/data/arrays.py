"""Samples from arrays: a caller's own, or those of an .npz file."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import UNLABELLED, agree_classes, class_key, class_name, recode, relabel
from edgefl_device.data.cutting import Part, cut
from edgefl_device.data.faults import NoSamplesError, note, noting
from edgefl_device.data.logs import Log
from edgefl_device.data.names import listed
from edgefl_device.data.normality import anomaly_flags
from edgefl_device.data.samples import Samples
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.targets import ANOMALY, Answer, forecast_names

LARGEST = float(np.finfo(np.float32).max)


def from_arrays(
    x: ArrayLike,
    y: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    *,
    settings: ReaderSettings | None = None,
) -> Samples:
    """Samples that share the memory of `x`. `y` holds names or any integers; with `classes`, integers index that.

    For a regression or a forecast `y` holds numbers, and `classes` may name its columns.
    """
    if settings is None or (settings.classifies and settings.hold_out == "position"):
        return classified(x, y, classes)  # under that rule, version 1 took windows from a caller in no order

    def named(samples: Samples) -> Samples:
        """A forecast finds its target by name."""
        names = settings.features or settings.target
        return replace(samples, columns=names) if settings.steps_ahead and len(names) == samples.shape[0] else samples

    with noting() as notes:
        labelled = y is not None or not settings.classifies
        samples = for_job(x, y, classes, settings, Path("x"), labelled=labelled, details=named)
    return replace(samples, files=(), notes=tuple(notes))


def classified(x: ArrayLike, y: ArrayLike | None, classes: ArrayLike | None = None) -> Samples:
    values = _checked_values(x)
    if y is None:
        labels, names = np.full(len(values), UNLABELLED, dtype=np.intp), ()
        return Samples(values=values, rows=np.arange(len(values)), labels=labels, classes=names)
    labels, found = encode(per_sample(y, "y", len(values)), "y", classes)
    return Samples(values=values, rows=np.arange(len(values)), labels=labels, classes=found)


def for_job(
    x: ArrayLike,
    y: ArrayLike | None,
    names: ArrayLike | None,
    settings: ReaderSettings,
    path: Path,
    *,
    labelled: bool,
    part: Part = "train",
    details: Callable[[Samples], Samples] = lambda samples: samples,
) -> Samples:
    """With `data.window`, x is either a log to cut, or windows that were cut from one in time order."""
    numeric = settings.objective in ("regression", "forecast")
    samples = details(classified(x, None if numeric else y, None if numeric else names))
    is_log = bool(settings.window) and len(samples.shape) == 1
    if settings.objective == "regression" or (numeric and not is_log):
        samples = _with_numbers(samples, y, names, settings, labelled=labelled)
    if is_log:
        return _cut(samples, settings, path, labelled, part)
    if settings.objective == "anomaly":
        flags = anomaly_flags(samples.labels, samples.classes, settings, "y")
        samples = with_answers(samples, np.where(flags == UNLABELLED, np.nan, flags)[:, None], ANOMALY)
    elif numeric and labelled:
        samples = _answered(samples, path)
    if not settings.window:
        return samples
    if samples.shape[1:] != (settings.window,):
        raise EdgeflError(
            f"{path} has samples of the shape {list(samples.shape)}. With data.window = {settings.window}, they "
            f"must be rows of a log, or windows of the shape [channels, {settings.window}]."
        )
    if samples.timed:
        return samples
    return replace(samples, timed=True, starts=np.arange(len(samples.values)) * (settings.stride or settings.window))


def with_answers(samples: Samples, answers: NDArray[Any], names: tuple[str, ...], horizon: int = 0) -> Samples:
    labels = np.full(len(samples), UNLABELLED, dtype=np.intp)
    return replace(samples, labels=labels, classes=names, answers=answers.astype(np.float32), target=Answer(horizon))


def _cut(samples: Samples, settings: ReaderSettings, path: Path, labelled: bool, part: Part) -> Samples:
    log = Log(
        path=path,
        columns=samples.columns,
        values=samples.values,
        labels=samples.labels,
        label_names=samples.classes if samples.answers is None else (),
        groups=samples.groups,
        group_names=samples.group_names,
        answers=samples.answers,
        breaks=np.zeros(len(samples), dtype=bool),
    )
    windows = cut(log, settings, labelled=labelled, part=part)
    if settings.classifies:  # the arrays' own list stays, in its own order
        return replace(relabel(windows, samples.classes)[0], lost_classes=windows.lost_classes)
    return replace(windows, classes=samples.classes) if settings.objective == "regression" else windows


def _with_numbers(
    samples: Samples, y: ArrayLike | None, names: ArrayLike | None, settings: ReaderSettings, *, labelled: bool
) -> Samples:
    outputs = forecast_names(settings.targets, settings.steps_ahead) or settings.targets
    if y is None and labelled and not (settings.time_left and settings.window):
        raise EdgeflError(f"There is no y, with the numbers that a {settings.objective} is to give for each sample.")
    if y is None:
        blank = with_answers(samples, np.full((len(samples), len(outputs)), np.nan), outputs, settings.steps_ahead)
        return replace(blank, answers=None) if labelled else blank
    answers = np.asarray(y)
    if answers.dtype.kind not in "biuf" or answers.shape[:1] != (len(samples),):
        raise EdgeflError(
            f"y must hold numbers for each of {len(samples):,} samples, but has the type {answers.dtype} and the "
            f"shape {list(answers.shape)}."
        )
    answers = answers.reshape(len(samples), -1)
    if (infinite := np.abs(answers.astype(np.float64)) > LARGEST).any():
        raise EdgeflError(f"y[{infinite.any(axis=1).argmax()}] is not a finite float32. Mend or remove that sample.")
    if names is not None:
        outputs = tuple(texts(names))
    elif not (settings.target or settings.time_left):
        outputs = tuple(f"y{number}" for number in range(answers.shape[1])) if answers.shape[1] > 1 else outputs
    if len(outputs) != answers.shape[1]:
        raise EdgeflError(f"y has {answers.shape[1]} numbers for each sample, but the targets are {listed(outputs)}.")
    return with_answers(samples, answers, outputs, settings.steps_ahead)


def _answered(samples: Samples, path: Path) -> Samples:
    assert samples.answers is not None
    known = np.flatnonzero(~np.isnan(samples.answers).all(axis=1))
    if not len(known):
        raise NoSamplesError(f"{path} has no sample with a target: y holds only NaN.")
    if len(known) == len(samples):
        return samples
    note(f"{path}: left out {len(samples) - len(known)} of {len(samples)} samples, whose y is NaN.")
    return samples.subset(known)


def per_sample(entries: ArrayLike, what: str, count: int) -> NDArray[Any]:
    """`entries` as a vector of `count`."""
    vector = np.asarray(entries)
    if vector.shape not in ((count,), (count, 1)):
        one_hot = vector.ndim == 2 and len(vector) == count
        cure = f" If it is one-hot, give {what}.argmax(axis=1)." if one_hot else ""
        raise EdgeflError(
            f"{what} has the shape {list(vector.shape)}, not one entry for each of {count:,} samples.{cure}"
        )
    return vector.reshape(count)


def encode(
    entries: NDArray[Any], what: str, given: ArrayLike | None = None
) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """Labels or groups as positions in a list of names, and that list."""
    if entries.dtype.kind == "O":
        entries = np.array(["" if entry is None or entry != entry else str(entry) for entry in entries])
    if entries.dtype.kind == "f" and not (whole := np.isfinite(entries) & (entries == np.floor(entries))).all():
        first = int(whole.argmin())
        hint = ' This looks like regression: set objective.kind = "regression".' * (what == "y")
        raise EdgeflError(f"{what}[{first}] is {entries[first]}. It must be a name or a whole number.{hint}")
    distinct = np.unique(entries)
    codes = np.searchsorted(distinct, entries)
    found = texts(distinct)
    if blank := [code for code, name in enumerate(found) if not class_name(name)]:
        raise EdgeflError(f"{what}[{np.argmax(codes == blank[0])}] is empty. It must be a name or a whole number.")
    if given is None:
        return recode(codes, found, names := agree_classes(found)), names

    names = tuple(map(class_name, texts(given)))
    keys = {class_key(name) for name in names}
    if len(keys) < len(names) or "" in keys:
        raise EdgeflError(f"classes must name each class once, but holds {listed(names)}.")
    if entries.dtype.kind in "biuf":
        if len(distinct) and not 0 <= distinct[0] <= distinct[-1] < len(names):
            raise EdgeflError(
                f"{what} runs from {found[0]} to {found[-1]}, but must index the {len(names)} classes from 0. "
                "Mend one of them, or leave classes out."
            )
        return entries.astype(np.intp), names
    if unknown := [name for name in found if class_key(name) not in keys]:
        raise EdgeflError(f"{what} holds {listed(unknown)}, which classes does not list. Add it, or leave classes out.")
    return recode(codes, found, names), names


def texts(entries: ArrayLike) -> list[str]:
    """Each entry as text."""
    items = np.asarray(entries).ravel().tolist()
    return [item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item) for item in items]


def _checked_values(x: ArrayLike) -> NDArray[Any]:
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise EdgeflError("The samples in x differ in shape. Pad or cut them to one.") from error
    if values.dtype.kind not in "biuf":
        raise EdgeflError(f"x must hold real numbers, but its type is {values.dtype}.")
    if values.ndim == 0 or values.size == 0:
        raise EdgeflError(f"x holds no samples: its shape is {list(values.shape)}.")
    # NaN spreads to the minimum and maximum, which need no copy of the array.
    if values.dtype.kind == "f" and not -LARGEST <= float(values.min()) <= float(values.max()) <= LARGEST:
        index = np.unravel_index(np.argmin(np.abs(values) <= np.float32(LARGEST)), values.shape)
        raise EdgeflError(
            f"x[{', '.join(map(str, index))}] is {values[index]}, not a finite float32. Mend or remove that sample."
        )
    return values.reshape(-1, 1) if values.ndim == 1 else values
