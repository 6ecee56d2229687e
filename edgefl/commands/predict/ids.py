"""A result's id: the same for one sample in any process, and another for any other sample."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from edgefl.commands.predict.results import Results, Row
from edgefl_device.data.keys import sample_keys
from edgefl_device.support.files import write_atomically

_Sample = tuple[int, int]  # its row, and the key of its values


class _Record(msgspec.Struct):
    secret: bytes  # without it, an id tells nothing of a sample's values
    rotations: int = 0  # of logs without times, whose next file may have the same values in the same row
    ended_with: _Sample | None = None  # the file before the last rotation
    format: int = 1


class Ids:
    """`files` says that the data is a folder. A file's name counts only there, since rotation changes it."""

    def __init__(self, path: Path, *, files: bool) -> None:
        self._path, self._files, self._record = path, files, _Record(secrets.token_bytes(32))
        with suppress(OSError, msgspec.DecodeError):
            self._record = msgspec.json.decode(path.read_bytes(), type=_Record)
        self._last: dict[str, _Sample] = {}
        self._save()

    def of(self, results: Results, rows: Sequence[Row]) -> Iterator[str]:
        record, keys = self._record, sample_keys(results.samples).tolist()
        if results.backlog and (rows[-1].row, keys[-1]) == record.ended_with:
            record.rotations -= 1  # the last process was killed just after that rotation, which now comes again
        for row, key in zip(rows, keys, strict=True):
            file = row.file if self._files else ""
            if not row.time:
                if row.row <= (last := self._last.get(file, (0, 0)))[0]:
                    record.rotations, record.ended_with = record.rotations + 1, last
                    self._save()
                self._last[file] = row.row, key
            sample = json.dumps([row.time or record.rotations, file, row.row, key])
            yield hashlib.blake2b(sample.encode(), digest_size=12, key=record.secret).hexdigest()

    def _save(self) -> None:
        write_atomically(self._path, msgspec.json.encode(self._record))
