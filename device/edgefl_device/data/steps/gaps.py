"""Values that are missing from a log."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.notes import Code
from edgefl_device.data.faults import Drops, note
from edgefl_device.data.logs import Log
from edgefl_device.data.names import listed, quoted
from edgefl_device.data.settings import ReaderSettings

_MOSTLY_FILLED = 0.5


class Gaps:
    """Applies `data.missing` to the NaN of one log, which may come in pieces."""

    def __init__(self, settings: ReaderSettings, drops: Drops) -> None:
        self._settings, self._drops = settings, drops
        self._last: dict[int, NDArray[np.float32]] = {}  # for each group
        self._filled: NDArray[np.intp] | int = 0
        self._rows = self._unfilled = 0

    def mend(self, log: Log) -> Log:
        self._rows += len(log)
        if not len(log) or (self._settings.missing != "fill" and not np.isnan(log.values.max())):
            return log
        if self._settings.missing == "fill":
            log = self._fill(log)
        missing = np.isnan(log.values)
        if not (lost := missing.any(axis=1)).any():
            return log
        if self._settings.missing == "fill":
            self._unfilled += int(lost.sum())
        else:
            row = int(lost.argmax())
            fault = f"{log.place(row)}: {quoted(log.columns[missing[row].argmax()])} has no reading at this time"
            self._drops.add(fault, 'Set data.missing = "fill" to repeat the one before')
            self._drops.leave_out(fault, int(lost.sum()) - 1)
        return log.without(lost)

    def _fill(self, log: Log) -> Log:
        values = log.values if log.values.flags.writeable else log.values.copy()
        self._filled = self._filled + np.isnan(values).sum(axis=0)
        for rows in log.members():
            group = 0 if log.groups is None else int(log.groups[rows[0]])
            last = self._last.setdefault(group, np.full(values.shape[1], np.nan, dtype=np.float32))
            for column in range(values.shape[1]):
                own = np.concatenate([last[column : column + 1], values[rows, column]])
                own = own[np.maximum.accumulate(np.where(np.isnan(own), 0, np.arange(len(own))))]
                values[rows, column], last[column] = own[1:], own[-1]
        return replace(log, values=values)

    def report(self, log: Log) -> None:
        if not np.any(self._filled):
            return
        shares = np.asarray(self._filled) / self._rows
        if never := [name for name, share in zip(log.columns, shares, strict=True) if share == 1]:
            raise EdgeflError(f"{log.path}: {listed(never)} holds no number. Name it in data.ignore.")
        counts = f"{log.path}: filled {np.sum(self._filled):,} missing values"
        if self._unfilled:
            counts += f", and left out the {self._unfilled:,} rows before each column's first"
        if self._unfilled > 0.1 * self._rows or (shares.max() > _MOSTLY_FILLED and not self._settings.channel):
            words = f"{counts}. {quoted(log.columns[shares.argmax()])} is missing in {shares.max():.0%} of the rows."
            note(Code.VALUES_FILLED, words, int(np.sum(self._filled)))
        else:
            note(Code.VALUES_FILLED, f"{counts}.", minor=True)
