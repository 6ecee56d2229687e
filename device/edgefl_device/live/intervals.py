"""Labels that arrive apart from the readings, each for an interval of time."""

import csv
import math
from bisect import bisect_right
from collections.abc import Iterable

from edgefl_device.data import ReaderSettings
from edgefl_device.data.names import name_key
from edgefl_device.data.tables.cells import CellError, Numbers
from edgefl_device.data.tables.json_lines import record_of
from edgefl_device.data.tables.times import Times

_KEYS = ("start", "end", "label")


class Intervals:
    """An interval holds its start and its end. Where two overlap, the one that arrived later counts.

    Times are in the form of the readings' own. Where those have none, they are Unix seconds or ISO dates.
    """

    def __init__(self, messages: Iterable[str], times: Times | None, settings: ReaderSettings) -> None:
        self.bad: list[str] = []
        spans = []
        for text in messages:
            try:
                spans.append(_span(text, times or Times("", Numbers(".", ","))))
            except (KeyError, ValueError, CellError, csv.Error):
                if name_key(text.replace(" ", "")) != ",".join(_KEYS):
                    self.bad.append(text)
        self._other = settings.other_label
        self._edges = sorted({edge for span in spans for edge in span[:2]})
        self._labels: list[str | None] = [None] * (len(self._edges) + 1)
        for start, end, label in spans:
            low, high = bisect_right(self._edges, start), bisect_right(self._edges, end)
            self._labels[low:high] = [label] * (high - low)

    def label_at(self, time: float, own: str) -> str:
        """data.other_label is for rows that the labeller has passed over, not for those that it has yet to reach."""
        place = bisect_right(self._edges, time)
        if (label := self._labels[place]) is not None:
            return label
        return own or (self._other if place < len(self._edges) else "")


def _span(text: str, times: Times) -> tuple[float, float, str]:
    record = {name_key(name): cell for name, cell in record_of(text).items()}
    first, last, label = [record[key] for key in _KEYS] if record else next(csv.reader([text]))
    start, end = times.parse(first), times.parse(last)
    if end < start:
        raise ValueError
    return start, math.nextafter(end, math.inf), label.strip()
