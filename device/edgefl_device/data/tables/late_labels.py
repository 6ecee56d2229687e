"""Labels that arrive on a topic of their own, each for an interval of time."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.cells import CellError, Numbers
from edgefl_device.data.faults import note
from edgefl_device.data.formats.base import NoCells, Row, unbatched
from edgefl_device.data.formats.csv_lines import CsvLines
from edgefl_device.data.formats.json_lines import JsonLines
from edgefl_device.data.formats.records import Records
from edgefl_device.data.names import name_key, quoted
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message
from edgefl_device.data.tables.rows import Rows
from edgefl_device.data.tables.times import Times

_KEYS = ("start", "end", "label")


class LateLabels:
    """An interval holds its start and its end. Where two overlap, the one that arrived later counts.

    Times are in the form of the readings' own. Where those have none, they are Unix seconds or ISO dates.
    """

    def __init__(self, messages: Iterable[Message], text: Records, rows: Rows, settings: ReaderSettings) -> None:
        answers = settings.targets if settings.traits.has_targets else (settings.label,)
        if len(answers) != 1 or settings.traits.looks_ahead:
            raise EdgeflError("--labels gives one label or target to a row, which this job cannot use.")
        self._text, self._rows, self._other = text, rows, settings.other_label
        self._column = list(map(name_key, text.header)).index(name_key(answers[0]))
        if rows.time_of:
            with suppress(CellError):  # so that the readings settle the form of a time, and not a label
                rows.times.parse(rows.time_of(text.first_rows[0]))
        spans = list(_spans(messages, rows.times if rows.time_of else Times("", Numbers(".", ","))))
        self._edges = sorted({edge for span in spans for edge in span[:2]})
        self._labels: list[str | None] = [None] * (len(self._edges) + 1)
        for start, end, label in spans:
            low, high = bisect_right(self._edges, start), bisect_right(self._edges, end)
            self._labels[low:high] = [label] * (high - low)

    def applied(self, rows: Iterable[Row]) -> Iterator[Row]:
        """data.other_label is for rows that the labeller has passed over, not for those that it has yet to reach."""
        time_of, times = self._rows.time_of, self._rows.times
        for number, cells in rows:
            with suppress(CellError, IndexError):  # the table counts it
                place = bisect_right(self._edges, times.parse(time_of(cells)) if time_of else self._text.arrivals[-1])
                label, passed = self._labels[place], self._other * (place < len(self._edges))
                cells[self._column] = cells[self._column] or passed if label is None else label
            yield number, cells


def _spans(messages: Iterable[Message], times: Times) -> Iterator[tuple[float, float, str]]:
    json, csv = JsonLines("utf-8"), CsvLines(ReaderSettings(header=_KEYS, delimiter=","), set(_KEYS))
    bad = []
    for message in messages:
        for record in unbatched(json.decode(message) or csv.decode(message)):
            cells = {} if isinstance(record, NoCells) else {name_key(name): cell for name, cell in record.items()}
            with suppress(KeyError, CellError):
                if (start := times.parse(cells["start"])) <= (end := times.parse(cells["end"])):
                    yield start, math.nextafter(end, math.inf), cells["label"].strip()
                    continue
            bad += [message] * (not isinstance(record, NoCells) or bool(record.why))
    if bad:
        example = quoted(bad[0].data.decode(errors="replace"))
        words = f"skipped {len(bad):,} labels that are not start, end and label, such as {example}"
        note(Code.SUSPECT_LABELS, words, len(bad))
