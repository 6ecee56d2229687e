"""A comparison's figures, and the table that shows them."""

import json
import math
import re
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.filesize import decimal

from edgefl.objectives import higher_is_better, shown
from edgefl.studies.comparison.scores import Score, headline
from edgefl.support.plaintext import counted, duration, filled_columns, printable
from edgefl_device.support.files import write_atomically

FORMAT = 1
_NAMES = {"accuracy": "accuracy", "rmse": "RMSE", "f1": "F1", "loss": "loss"}
_BESIDE = {"rmse": ("trivial_rmse", "Trivial RMSE"), "f1": ("false_alarm_rate", "False alarms")}
_LEGEND = {
    "Privacy": "masked updates take at least twice the bytes. privacy.secure_aggregation = false turns masks off.",
    "Global": "one model for all, on the test set. Personal models have no such figure.",
    "Own-data": "the mean over devices, each scoring the model that it ends with on its own validation part.",
    "Trivial": "that of the predictor which needs no training, on the same validation parts.",
    "False": "the share of normal samples that raise an alarm, on the same validation parts.",
    "To": "when the global model first reached that, on the simulator's clock, which [clock] sets.",
}


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    personal: bool
    scores: tuple[Score, ...] = ()  # one for each seed
    failure: str | None = None
    personalized: bool = False  # its devices went on alone from the global model
    control: bool = False
    epsilon: float | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Prints as a Markdown table."""

    folder: Path
    rows: tuple[Row, ...]
    target: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def _metric(self) -> str:
        return headline(score for row in self.rows for score in row.scores)

    @property
    def _field(self) -> str:
        """The figure that the rivals all have."""
        tested = all(self._metric in score.test_metrics for row in self._rivals for score in row.scores)
        return "test_metrics" if tested else "device_metrics"

    @property
    def _rivals(self) -> list[Row]:
        """Where some have differential privacy, the others are no match for them."""
        rows = [row for row in self.rows if row.scores and not row.failure and not row.control]
        return [row for row in rows if row.epsilon is not None] or rows

    def _values(self, row: Row) -> list[float]:
        return [own[self._metric] for score in row.scores if self._metric in (own := getattr(score, self._field))]

    def _ranked(self) -> list[Row]:
        """The best first, and the controls last."""
        sign, rivals = -1 if higher_is_better(self._metric) else 1, self._rivals

        def place(row: Row) -> tuple[bool, bool, float]:
            values = [] if row.failure or row.control else self._values(row)
            return row.control, row not in rivals, sign * statistics.mean(values) if values else math.inf

        return sorted(self.rows, key=place)

    def _verdict(self) -> tuple[str, str, bool]:
        """The winner, its lead in words, and whether that is clear. Empty without two rivals."""
        if len(rivals := [row for row in self._ranked() if row in self._rivals and self._values(row)]) < 2:
            return "", "", False
        (best, second), metric = map(self._values, rivals[:2]), self._metric
        lead = abs(statistics.mean(best) - statistics.mean(second))
        kind = "global" if self._field == "test_metrics" else "own-data"
        words = f"{rivals[0].name} leads {rivals[1].name} by {_gap(metric, lead)} in {kind} {_NAMES[metric]}"
        if min(len(best), len(second)) < 2:
            return rivals[0].name, f"{words}. One seed cannot show whether that is chance.", False
        spread = math.hypot(statistics.stdev(best), statistics.stdev(second))
        side = "more than" if lead > spread else "within"
        return rivals[0].name, f"{words}, which is {side} the seeds' spread of {_gap(metric, spread)}.", lead > spread

    def _cells(self) -> list[dict[str, str]]:
        private = any(map(_privacy, self.rows))
        return [_cells(row, self._metric, self.target, private) for row in self._ranked()]

    def _notes(self, headers: list[str]) -> list[str]:
        seeds = max(len(row.scores) for row in self.rows)
        notes = [f"{header}: {meaning}" for header in headers if (meaning := _LEGEND.get(header.split()[0]))]
        notes += self.notes
        notes += [f"Means over {counted(seeds, 'seed')} on one split, ± the standard deviation."] * (seeds > 1)
        return notes + [f"{row.name} failed: {row.failure}" for row in self.rows if row.failure]

    def __str__(self) -> str:
        cells = [row | {"Strategy": _as_text(row["Strategy"])} for row in self._cells()]
        headers = filled_columns(cells)
        lines = [headers, *([row.get(header, "") for header in headers] for row in cells)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        table = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        notes = filter(None, [self._verdict()[1], *self._notes(headers)])
        return table + "\n\n" + "\n".join(f"- {_as_text(note)}" for note in notes)

    def _save(self) -> None:
        record = {"format": FORMAT, "target": self.target, "rows": list(map(asdict, self.rows))}
        write_atomically(self.folder / "comparison.json", json.dumps(record, indent=1).encode() + b"\n")
        write_atomically(self.folder / "comparison.md", f"{self}\n".encode())


def _cells(row: Row, metric: str, target: float | None, private: bool) -> dict[str, str]:
    if row.failure:
        return {"Strategy": row.name, "Model": "failed"}

    def cell(field: str, show: Callable[[list[float]], str]) -> str:
        values = [getattr(score, field) for score in row.scores]
        return "" if None in values else show(values)

    def figure(field: str, name: str = metric) -> str:
        values = [getattr(score, field).get(name) for score in row.scores]
        return "" if None in values else _spread(name, values)

    kind = "personal" if row.personal else "global, then personal" if row.personalized else "global"
    cells = {
        "Strategy": row.name,
        "Model": "control, " * row.control + kind,
        "Privacy": _privacy(row) or "none" * private,
        f"Global {_NAMES[metric]}": figure("test_metrics"),
        f"Own-data {_NAMES[metric]}": figure("device_metrics"),
        "Worst device": figure("worst_metrics"),
    }
    if metric in _BESIDE:
        name, header = _BESIDE[metric]
        cells[header] = figure("device_metrics", name)
    if target is not None:
        timed = not row.personal and row.scores[0].bytes_up is not None
        cells[f"To {shown(metric, target)}"] = _reached(row.scores) if timed else ""
    return cells | {
        "Up": cell("bytes_up", _size),
        "Down": cell("bytes_down", _size),
        "Time": cell("seconds", lambda seconds: duration(statistics.mean(seconds))),
    }


def _privacy(row: Row) -> str:
    masks = ["masked"] * any(score.masked for score in row.scores)
    return ", ".join(masks if row.epsilon is None else [*masks, f"ε = {row.epsilon:g}"])


def _spread(metric: str, values: list[float]) -> str:
    mean = shown(metric, statistics.mean(values))
    if len(values) == 1:
        return mean
    deviation = statistics.stdev(values)
    return f"{mean} ± {100 * deviation:.1f}" if mean.endswith("%") else f"{mean} ± {float(f'{deviation:.2g}'):g}"


def _gap(metric: str, size: float) -> str:
    return f"{100 * size:.1f} points" if metric == "accuracy" else f"{float(f'{size:.2g}'):g}"


def _reached(scores: tuple[Score, ...]) -> str:
    """A mean over only the runs that got there would flatter the row."""
    rounds = [score.target_round for score in scores if score.target_round is not None]
    if len(rounds) < len(scores):
        return f"only in {len(rounds)} of {len(scores)} runs" if rounds else "not reached"
    seconds = [score.target_seconds for score in scores if score.target_seconds is not None]
    time = f"{duration(statistics.mean(seconds))}, " if len(seconds) == len(scores) else ""
    return f"{time}round {statistics.mean(rounds):.0f}"


def _size(counts: list[float]) -> str:
    return decimal(round(statistics.mean(counts)))


def _as_text(text: str) -> str:
    return re.sub(r"[\\|<`*]|(?<=])\(", r"\\\g<0>", printable(text, 1000))
