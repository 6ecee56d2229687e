"""Lets a kernel read any number of updates, of any codec, where they lie in memory.

Stacking them would copy them, and Numba's typed list compiles again in every process. So a kernel gets a table
with a row of addresses for each update.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numba
import numpy as np
from numba.core import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from edgefl_kernels._checks import finite_array
from edgefl_kernels._jit import helper, reads
from edgefl_kernels._quantization import BLOCK, Quantized

Update: TypeAlias = Quantized | NDArray[np.float32]
Table: TypeAlias = NDArray[np.uint64]

TABLE = reads("uint64", 2)
BITS, _VALUES, _SCALES = range(3)


class Updates:
    """Checked updates of one size. Their `table` is valid for as long as this object lives."""

    def __init__(self, updates: Iterable[Update]) -> None:
        self._held = [u if isinstance(u, Quantized) else finite_array("update", u, np.float32, 1) for u in updates]
        sizes = sorted({update.size for update in self._held})
        if len(sizes) > 1:
            raise ValueError(f"updates must be of one size, but have from {sizes[0]} to {sizes[-1]} values")
        self.count = len(self._held)
        self.size = sizes[0] if sizes else 0
        self.table: Table = np.array([_row(update) for update in self._held], np.uint64).reshape(-1, 3)


def _row(update: Update) -> tuple[int, int, int]:
    if isinstance(update, Quantized):
        return update.bits, update.codes.ctypes.data, update.scales.ctypes.data
    return 32, update.ctypes.data, 0


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@helper
def _view(address: int, offset: int, length: int, dtype: Any) -> Any:
    return numba.carray(_pointer(np.uint64(address) + np.uint64(offset)), length, dtype)


@helper
def scale_at(table: Table, row: int, start: int) -> np.float32:
    scale: np.float32 = _view(table[row, _SCALES], 4 * (start // BLOCK), 1, np.float32)[0]
    return scale


@helper
def int8_codes(table: Table, row: int, start: int, length: int) -> NDArray[np.int8]:
    codes: NDArray[np.int8] = _view(table[row, _VALUES], start, length, np.int8)
    return codes


@helper
def expand(table: Table, row: int, start: int, length: int, out: NDArray[np.float32]) -> None:
    """Write `length` values of an update to `out`. They begin at an even `start` and lie within one block."""
    if table[row, BITS] == 32:
        values = _view(table[row, _VALUES], 4 * start, length, np.float32)
        for i in range(length):
            out[i] = values[i]
        return
    scale = scale_at(table, row, start)
    if table[row, BITS] == 8:
        codes = int8_codes(table, row, start, length)
        for i in range(length):
            out[i] = np.float32(codes[i]) * scale
        return
    pairs = int8_codes(table, row, start // 2, (length + 1) // 2)
    for i in range(length // 2):
        out[2 * i] = np.float32(np.int8(pairs[i] << 4) >> 4) * scale
        out[2 * i + 1] = np.float32(pairs[i] >> 4) * scale
    if length % 2:
        out[length - 1] = np.float32(np.int8(pairs[length // 2] << 4) >> 4) * scale
