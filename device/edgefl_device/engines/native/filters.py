"""A bank of filters on the native kernel, which is compiled once for every bank."""

import numpy as np

from edgefl_device.program.filters import LEAST_POWER, LEAST_WINS, POOLINGS, RIVALS, TAPS, TIE, Bank, draw
from edgefl_device.support.payloads import Floats
from edgefl_kernels.training.code import Address, Code, Variable
from edgefl_kernels.training.machine import Machine

_ARRAYS, _NUMBERS, _COLUMNS = 6, 4, 6
_SPARE = 16  # floats in the widest vector


def passes() -> dict[str, Code]:
    code = Code()
    numbers = (Variable(_ARRAYS + slot) for slot in range(_NUMBERS))
    code.call("filters.pool", *map(Address, range(_ARRAYS)), *numbers, TIE)
    return {"pool": code}


class FilterBank:
    def __init__(self, bank: Bank, machine: Machine) -> None:
        self._bank, self._filters, self._machine = bank, draw(bank), machine
        filters, reach = self._filters, TAPS // 2 * self._filters.dilations
        self._margin = int(reach.max())
        self._stride = bank.length + self._margin  # one margin of zeros serves the rows on both its sides
        self._lengths = bank.length - np.where(filters.padded, 0, 2 * reach)
        starts = filters.rows * self._stride + (self._margin - np.where(filters.padded, reach, 0))[:, None]
        self._table = np.zeros((bank.groups, _COLUMNS), np.int64)
        self._table[:, : 3 + starts.shape[1]] = np.column_stack(
            [filters.dilations, self._lengths, filters.used, starts]
        )

    def __call__(self, signals: Floats) -> Floats:
        """From [samples, rows, length] to [samples, width]."""
        bank, filters, count = self._bank, self._filters, len(signals)
        if signals.shape[1:] != (2 * bank.channels, bank.length):
            raise ValueError(f"The filters cannot read signals of shape {signals.shape[1:]}.")
        size = 2 * bank.channels * self._stride
        x, out = np.zeros(count * size + self._margin + _SPARE, np.float32), np.empty(count * bank.width + _SPARE, "f4")
        x[: count * size].reshape(count, 2 * bank.channels, self._stride)[..., self._margin :] = signals
        arrays = out, x, self._table, filters.taps, filters.cuts, np.arange(_SPARE, dtype=np.float32)
        numbers = count, size, bank.groups, filters.rows.shape[1]
        frame = np.array([*(array.ctypes.data for array in arrays), *numbers], np.int64)
        self._machine.function("pool")(frame.ctypes.data)

        pooled = out[:-_SPARE].reshape(count, bank.groups, len(POOLINGS), RIVALS)
        above, power, _, wins, losses = np.moveaxis(pooled, 2, 0)
        for total in (above, power, wins, losses):
            total /= self._lengths[:, None].astype(np.float32)
        np.log(power + np.float32(LEAST_POWER), out=power)
        np.sqrt(wins + np.float32(LEAST_WINS), out=wins)
        np.sqrt(losses, out=losses)
        return pooled.reshape(count, bank.width)
