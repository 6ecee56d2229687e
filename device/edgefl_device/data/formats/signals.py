"""A recording out of a file's variables: which are its channels, its rate, its times and its labels."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.faults import DamagedError, NoSamplesError
from edgefl_device.data.formats.variables import LONE, Variables, read_variables
from edgefl_device.data.logs import Log
from edgefl_device.data.names import RATE, listed, name_key, quoted
from edgefl_device.data.offsets import float_type
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.steps.arrays import encode

_RATE = re.compile(f"{RATE}|sr|rate")
_TIMES = ("t", "time", "times", "timestamp", "timestamps")


def read_signal(path: Path, settings: ReaderSettings) -> Log:
    variables = read_variables(path, settings)

    def taken(*names: str) -> NDArray[Any] | None:
        keys = set(map(name_key, names))
        found = [name for name in variables if not keys.isdisjoint((name_key(name), _last_part(name)))]
        return [variables.pop(name) for name in found][0] if found else None  # noqa: RUF015

    times = taken(*(settings.time_columns or [name for name in _TIMES if name not in map(name_key, settings.features)]))
    targets = [taken(name) for name in settings.targets] if settings.traits.has_answers else []
    labels, groups = taken(settings.label, f"{settings.label}s"), taken(settings.group)
    numbers = {name: array for name, array in variables.items() if array.dtype.kind in "biuf"}
    rates = [float(array) for name, array in numbers.items() if not array.ndim and _RATE.fullmatch(_last_part(name))]
    channels = _channels(path, {name: array for name, array in numbers.items() if array.size > 1}, settings)
    if len({len(channel) for channel in channels.values()}) > 1:
        lengths = [f"{name}: {len(channel):,}" for name, channel in channels.items()]
        raise EdgeflError(f"{path} has signals of several lengths ({listed(lengths)}). Choose some in data.features.")
    values = np.column_stack(list(channels.values()))

    def per_row(array: NDArray[Any], what: str) -> NDArray[Any]:
        if array.shape not in ((), values.shape[:1]) or (what in ("time", "target") and array.dtype.kind not in "biuf"):
            raise DamagedError(f"{path}: its {what} is neither one value, nor one for each of {len(values):,} readings")
        return np.broadcast_to(array, len(values))

    def coded(array: NDArray[Any], what: str) -> tuple[NDArray[np.intp], tuple[str, ...]]:
        return encode(per_row(array, what), f"{path}: {what}")

    codes, label_names = (np.full(len(values), -1, np.int16), ()) if labels is None else coded(labels, "label")
    members, group_names = (None, ()) if groups is None else coded(groups, "group")
    given = [per_row(target, "target") for target in targets if target is not None]
    answers = np.column_stack(given) if given and len(given) == len(targets) else None
    timed = times is not None and times.shape == values.shape[:1] and times.dtype.kind in "iuf"
    return Log(
        path=path,
        columns=tuple(channels),
        values=values,
        labels=codes,
        label_names=label_names,
        groups=members,
        group_names=group_names,
        answers=None if answers is None else answers.astype(float_type(answers, settings)),
        breaks=np.zeros(len(values), dtype=bool),
        times=np.asarray(times, np.float64) if timed else None,
        timed=True,
        rate=rates[0] if len(set(rates)) == 1 and 0 < rates[0] < np.inf else 0.0,
    )


def _last_part(name: str) -> str:
    return name_key(name).rpartition(".")[2]


def _channels(path: Path, signals: Variables, settings: ReaderSettings) -> Variables:
    """Named so that they match from file to file: by `data.features`, or without the number of the run."""
    signals = {name: array for name, array in signals.items() if not any(_fits(name, p) for p in settings.ignore)}
    if not signals:
        raise NoSamplesError(f"{path} holds no array of real numbers.")
    if len(signals) == 1 and all(name_key(feature).partition(".")[0] == LONE for feature in settings.features):
        signals = {LONE: next(iter(signals.values()))}
    if not settings.features:
        general = [re.sub(r"\d+", "*", name) for name in signals]
        names = general if all(len(_fitting(signals, name)) == 1 for name in general) else list(signals)
        return _columns(path, dict(zip(names, signals.values(), strict=True)))
    chosen: Variables = {}
    for feature in settings.features:
        among = (
            signals if _fitting(signals, feature) else _columns(path, {n: a for n, a in signals.items() if a.ndim < 3})
        )
        if len(found := _fitting(among, feature)) != 1:
            raise EdgeflError(
                f"{path} has {len(found) or 'no'} signals that fit {quoted(feature)} (data.features), where one must. "
                f"It has {listed(found or signals)}."
            )
        chosen[feature] = among[found[0]]
    return _columns(path, chosen)


def _columns(path: Path, signals: Variables) -> Variables:
    """A matrix's longer axis is time."""
    columns: Variables = {}
    for name, array in signals.items():
        if array.ndim > 2:
            raise EdgeflError(
                f"{path}: {quoted(name)} has the shape {list(array.shape)}, and a signal has only time and channels. "
                "Put samples that are already cut in an .npz, as the arrays x and y."
            )
        rows = array.T if array.shape[0] >= array.shape[-1] else array
        columns |= {name: array} if array.ndim == 1 else {f"{name}.{place}": row for place, row in enumerate(rows)}
    return columns


def _fitting(names: Collection[str], pattern: str) -> list[str]:
    exact = [name for name in names if name_key(name) == name_key(pattern)]
    return exact or [name for name in names if _fits(name, pattern)]


def _fits(name: str, pattern: str) -> bool:
    return fnmatchcase(name_key(name), name_key(pattern))
