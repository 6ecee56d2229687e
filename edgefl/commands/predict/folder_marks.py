"""How far each file of a followed folder has been published, whatever it is called by the next start."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgefl.commands.predict.results import Results
from edgefl_device.data.keys import sample_keys
from edgefl_device.data.live.folder_watch import may_be_one_file
from edgefl_device.support.files import write_atomically

_Mark = tuple[int, str, int]  # a sample's row, its time, and the key of its values
_SAVE_SECONDS, _MARKS_A_SECOND = 1.0, 1000  # a long list is written less often


class _Record(msgspec.Struct):
    marks: list[tuple[str, _Mark]]  # a file's origin, and its last sample
    format: int = 1


class FolderMarks:
    def __init__(self, path: Path) -> None:
        self._path, self._save_at, self._changed = path, 0.0, False
        self._earlier: dict[_Mark, set[str]] = {}  # of the last process, and the files that had each
        with suppress(OSError, msgspec.DecodeError):
            for origin, mark in msgspec.json.decode(path.read_bytes(), type=_Record).marks:
                self._earlier.setdefault(mark, set()).add(origin)
        self._marks: dict[str, tuple[str, _Mark]] = {}  # by path, since a file that is saved anew has another origin
        self._rotated: list[tuple[str, _Mark]] = []

    def unpublished(self, results: Results) -> Results:
        """Those results that no earlier process has sent. They count as sent from the next `save` on."""
        rows, keys = results.rows(), sample_keys(results.samples).tolist()
        marks = [(row.row, row.time, key) for row, key in zip(rows, keys, strict=True)]
        wanted = np.ones(len(rows), bool)
        by_path = groupby(range(len(rows)), key=lambda at: rows[at].file)
        files = [(results.samples.origin_of(path), list(own)) for path, own in by_path]
        unmatched = [file for file in files if results.backlog and not self._skip(*file, marks, wanted, moved=False)]
        for file in unmatched:
            self._skip(*file, marks, wanted, moved=True)
        for origin, own in files:
            path, last = rows[own[0]].file, max(marks[at] for at in own)
            if path in self._marks and marks[own[0]][0] <= self._marks[path][1][0] and not results.backlog:
                self._rotated.append(self._marks[path])
            self._marks[path], self._changed = (origin, last), True
        return replace(results, samples=results.samples.subset(np.flatnonzero(wanted)), outputs=results.outputs[wanted])

    def save(self) -> None:
        if self._changed and time.monotonic() >= self._save_at:
            marks = [*self._rotated, *self._marks.values()]
            write_atomically(self._path, msgspec.json.encode(_Record(marks)))
            self._save_at, self._changed = time.monotonic() + max(_SAVE_SECONDS, len(marks) / _MARKS_A_SECOND), False

    def _skip(self, origin: str, own: list[int], marks: list[_Mark], wanted: NDArray[np.bool_], *, moved: bool) -> bool:
        """Whether the file holds an earlier mark, each of which serves one file. Nothing up to that is wanted."""
        for at in reversed(own):
            if not (origins := self._earlier.get(marks[at])):
                continue
            if same := origins & {origin} or {one for one in origins if moved and may_be_one_file(one, origin)}:
                origins.discard(min(same))
                wanted[own] = [marks[other][0] > marks[at][0] for other in own]
                return True
        return False
