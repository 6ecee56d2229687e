"""Predictions as lines of text, or as a table."""

import csv
from collections.abc import Iterable
from typing import TextIO

from edgefl.commands.predict.results import Row
from edgefl_device.data.classes import is_number


class Printer:
    """A line for each sample. A table also has each row's file if it is of a folder, and a detector's causes."""

    def __init__(self, out: TextIO, *, table: bool, files: bool) -> None:
        self._out, self._table, self._files = out, table, files
        self._writer: csv.DictWriter[str] | None = None

    def send(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if self._table:
                self._writer = self._writer or self._begin(causes=row.cause is not None)
                self._writer.writerow(_cells(row))
            else:
                self._out.write(row.words + "\n")
        self._out.flush()

    def _begin(self, *, causes: bool) -> "csv.DictWriter[str]":
        names = ["row", "time", "prediction", "score"] + ["file"] * self._files + ["cause"] * causes
        writer = csv.DictWriter(self._out, names, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        return writer


def _cells(row: Row) -> dict[str, object]:
    texts = {"time": row.time, "file": row.file, "cause": next(iter(row.cause or ()), "")}
    prediction = _inert(row.prediction) if isinstance(row.prediction, str) else row.words
    return {"row": row.row, "prediction": prediction, "score": row.score} | {
        key: _inert(text) for key, text in texts.items()
    }


def _inert(text: str) -> str:
    """So that a spreadsheet does not take it for a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@")) and not is_number(text) else text
