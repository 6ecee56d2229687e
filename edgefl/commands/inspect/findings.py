"""What reading some data showed, as figures and in words."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from edgefl.commands.inspect.data import Read
from edgefl.commands.inspect.shapes import units_a_second, usual_step
from edgefl.support.plaintext import counted, duration, listed, printable
from edgefl_device.data import ReaderSettings, folders
from edgefl_device.data.checks.plausibility import find_glitches
from edgefl_device.data.logs import Log
from edgefl_device.data.steps.windows import GAP_IN_STEPS
from edgefl_device.data.tables.table import Table

_MOST_SHOWN = 20
_KINDS = {"image": "pictures", "recording": "recordings", "arrays": "arrays"}


@dataclass(frozen=True)
class ColumnFindings:
    name: str
    role: str  # feature, target, label, time, group, or left out
    least: float | None = None
    mean: float | None = None
    most: float | None = None


@dataclass(frozen=True)
class TimeFindings:
    """In seconds if `dated`, and otherwise in the column's own unit."""

    first: str
    last: str
    dated: bool
    step: float | None
    gaps: int
    longest_gap: float
    steps_back: int


@dataclass(frozen=True)
class Findings:
    source: str
    format: str
    files: int
    rows: int
    columns: list[ColumnFindings]
    time: TimeFindings | None
    objective: str
    samples: int = 0
    shape: tuple[int, ...] = ()
    labels: dict[str, int] = field(default_factory=dict)  # samples of each
    groups: int = 0
    notes: list[str] = field(default_factory=list)  # all that was left out or changed, and why
    keys: dict[str, Any] = field(default_factory=dict)  # of `[data]`, where they were picked
    error: str = ""  # why there are no samples

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False)

    def __str__(self) -> str:
        return "\n".join(f"{name:<9}{printable(words, 1000)}".rstrip() for name, words in self._lines())

    def _lines(self) -> Iterator[tuple[str, str]]:
        counts = [counted(self.files, "file")] * (self.files > 1) + [counted(self.rows, "row")] * bool(self.rows)
        yield "Data", f"{self.source}: {', '.join([self.format, *counts])}"
        if self.time:
            yield from _time_lines(self.time)
        width = max((len(column.name) for column in self.columns[:_MOST_SHOWN]), default=0)
        yield from _list("Columns", [f"{one.name:<{width}}  {one.role:<9}{_range(one)}" for one in self.columns])
        if self.labels:
            yield "Labels", listed([f"{name} ({count:,})" for name, count in self.labels.items()], _MOST_SHOWN)
        if self.samples:
            groups = f", in {counted(self.groups, 'group')}" * (self.groups > 1)
            yield "Samples", f"{self.samples:,} of shape {'×'.join(map(str, self.shape))}{groups}, for {self.objective}"
        yield from _list("Keys", [f"{key} = {json.dumps(one, ensure_ascii=False)}" for key, one in self.keys.items()])
        yield from _list("Notes", self.notes)


def findings_of(source: str, files: Sequence[Path], read: Read, timed: Read, settings: ReaderSettings) -> Findings:
    """`timed` is a reading of the same data whose logs have their times."""
    formats = [table.text.format for table in read.tables or timed.tables]
    formats = formats or [_KINDS.get(folders.format_of(file), "unknown") for file in files[:1]]
    seen = read if read.logs else timed
    found: dict[str, Any] = {"notes": list(map(str, read.notes)), "error": read.error}
    if samples := read.samples:
        found["notes"] += map(str, find_glitches(samples).notes)
        found |= {"samples": len(samples), "shape": samples.shape, "groups": len(samples.group_names)}
        if settings.traits.has_classes:
            found["labels"] = dict(zip(samples.classes, np.bincount(samples.labels).tolist(), strict=False))
        elif settings.traits.needs_threshold:
            flags = Counter(samples.targets(slice(None))[:, 0].tolist())
            found["labels"] = {name: flags[flag] for flag, name in enumerate(("normal", "anomaly")) if flags[flag]}
    columns = _columns(seen.logs, seen.tables, settings) if seen.logs else []
    rows, time = sum(map(len, seen.logs)), _time([log for log in timed.logs if len(log)], settings)
    kind = ", ".join(dict.fromkeys(formats)) or "unknown"
    return Findings(source, kind, len(files), rows, columns, time, settings.objective, **found)


def _columns(logs: Sequence[Log], tables: Sequence[Table], settings: ReaderSettings) -> list[ColumnFindings]:
    pieces: dict[tuple[str, str], list[np.ndarray]] = {}
    for log in logs:
        named = [("feature", log.columns, log.values)]
        if settings.traits.has_answers and log.answers is not None:
            named.append(("target", settings.targets, log.answers))
        for role, names, values in named:
            for name, column in zip(names, values.T, strict=False):
                pieces.setdefault((name, role), []).append(column[np.isfinite(column)])
    columns = []
    for (name, role), parts in pieces.items():
        values = np.concatenate(parts)
        figures = (values.min(), values.mean(dtype=float).astype(values.dtype), values.max()) if len(values) else ()
        columns.append(ColumnFindings(name, role, *(float(str(figure)) for figure in figures)))
    others: dict[str, str] = {}
    for layout in (table.rows.layout for table in tables):
        roles = dict.fromkeys(layout.time, "time") | {layout.label: "label", layout.group: "group"}
        if layout.label is not None and not any(log.label_names for log in logs):
            roles[layout.label] = ""  # a column that is only awaited
        roles |= {} if layout.channel is None else {layout.channel: "channel", layout.features[0]: "value"}
        own = (index for index in range(layout.width) if index in roles or index not in layout.used)
        others |= {layout.header[index]: roles.get(index, "left out") for index in own}
    return columns + [ColumnFindings(name, role) for name, role in others.items() if role and name[:1] not in "("]


def _time(logs: Sequence[Log], settings: ReaderSettings) -> TimeFindings | None:
    if not logs or any(log.times is None for log in logs):
        rate = logs[0].rate if logs else 0
        return TimeFindings("", "", True, 1 / rate, 0, 0, 0) if rate else None
    longest, gaps, back, ends = max(logs, key=len), list[float](), 0, []
    unit = units_a_second(longest)
    for log in logs:
        assert log.times is not None
        steps = np.concatenate([np.diff(log.times[rows]) for rows in log.members()])
        limit = settings.max_gap or GAP_IN_STEPS * (np.median(steps[steps > 0]) if (steps > 0).any() else np.inf)
        gaps, back = gaps + steps[steps > limit].tolist(), back + int(np.count_nonzero(steps < 0))
        ends += [log.times.min(), log.times.max() - 3600 * len(log.folds)]
    first, last = (_moment(end, unit, zoned=longest.zoned is not False) for end in (min(ends), max(ends)))
    step = float(f"{(usual_step(longest) or 0) / (unit or 1):.6g}") or None
    return TimeFindings(first, last, bool(unit), step, len(gaps), max(gaps, default=0) / (unit or 1), back)


def _moment(time: float, unit: int | None, *, zoned: bool) -> str:
    if not unit or not -6e10 < time / unit < 2e11:
        return f"{time:.10g}"
    return f"{datetime(1970, 1, 1) + timedelta(seconds=round(time / unit))}" + " UTC" * zoned


def _time_lines(time: TimeFindings) -> Iterator[tuple[str, str]]:
    def span(length: float) -> str:
        return duration(length) if time.dated and length >= 0.002 else f"{length:.6g}{' s' * time.dated}"

    if time.first:
        yield "Time", f"{time.first} to {time.last}"
    if time.step:
        fast = time.dated and time.step < 1
        yield "Rate", f"{1 / time.step:.4g} rows a second" if fast else f"a row every {span(time.step)}"
    gaps = f"{time.gaps:,}, the longest of {span(time.longest_gap)}" if time.gaps else "none"
    yield "Gaps", gaps + f"; the clock goes back {counted(time.steps_back, 'time')}" * bool(time.steps_back)


def _range(column: ColumnFindings) -> str:
    return "" if column.mean is None else f"{column.least:.12g} to {column.most:.12g}, mean {column.mean:.5g}"


def _list(name: str, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    more = [f"and {len(lines) - _MOST_SHOWN:,} more, which --json lists"] * (len(lines) > _MOST_SHOWN)
    return (("" if index else name, line) for index, line in enumerate([*lines[:_MOST_SHOWN], *more]))
