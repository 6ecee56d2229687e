"""A comparison's figures, and the table that shows them."""

import json
import re
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.filesize import decimal

from edgefl.support.plaintext import counted, duration, filled_columns, printable
from edgefl_device.files import write_atomically

FORMAT = 1
_TEST = "Global accuracy"
_LEGEND = {
    _TEST: "one model for all, on the test set. Personal models have no such figure.",
    "Own-data accuracy": "the mean over devices, each scoring the model that it ends with on its own validation part.",
}


@dataclass(frozen=True, kw_only=True)
class Score:
    """One run. Accuracies are from 0 to 1."""

    test_accuracy: float | None  # global
    device_accuracy: float | None  # the mean over devices, on their validation parts
    worst_device: float | None
    bytes_up: int | None  # None for the pooled control, which has no link
    bytes_down: int | None
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    personal: bool
    scores: tuple[Score, ...] = ()  # one for each seed
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Prints as a Markdown table."""

    folder: Path
    rows: tuple[Row, ...]

    def __str__(self) -> str:
        cells = list(map(_cells, self.rows))
        headers = filled_columns(cells)
        lines = [headers, *([row.get(header, "") for header in headers] for row in cells)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        table = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        seeds = max(len(row.scores) for row in self.rows)
        notes = [f"{header}: {meaning}" for header, meaning in _LEGEND.items() if header in headers]
        notes += [f"Means over {counted(seeds, 'seed')} on one split, ± the standard deviation."] * (seeds > 1)
        notes += [_as_text(f"{row.name} failed: {row.failure}") for row in self.rows if row.failure]
        return table + "\n\n" + "\n".join(f"- {note}" for note in notes)

    def _save(self) -> None:
        record = {"format": FORMAT, "rows": list(map(asdict, self.rows))}
        write_atomically(self.folder / "comparison.json", json.dumps(record, indent=1).encode() + b"\n")
        write_atomically(self.folder / "comparison.md", f"{self}\n".encode())


def _cells(row: Row) -> dict[str, str]:
    if row.failure:
        return {"Strategy": _as_text(row.name), "Model": "failed"}

    def cell(field: str, show: Callable[[list[float]], str]) -> str:
        values = [getattr(score, field) for score in row.scores]
        return "" if None in values else show(values)

    return {
        "Strategy": _as_text(row.name),
        "Model": "personal" if row.personal else "global",
        _TEST: cell("test_accuracy", _percent),
        "Own-data accuracy": cell("device_accuracy", _percent),
        "Worst device": cell("worst_device", _percent),
        "Up": cell("bytes_up", _size),
        "Down": cell("bytes_down", _size),
        "Time": cell("seconds", lambda seconds: duration(statistics.mean(seconds))),
    }


def _percent(shares: list[float]) -> str:
    return f"{statistics.mean(shares):.1%}" + (f" ± {100 * statistics.stdev(shares):.1f}" if len(shares) > 1 else "")


def _size(counts: list[float]) -> str:
    return decimal(round(statistics.mean(counts)))


def _as_text(text: str) -> str:
    return re.sub(r"[\\|<`*]|(?<=])\(", r"\\\g<0>", printable(text, 1000))
