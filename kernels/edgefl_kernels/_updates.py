"""Lets a kernel read any number of updates, of any codec, where they lie in memory.

Stacking them would copy them, and Numba's typed list compiles again in every process. So a kernel gets a table
with a row of addresses for each update.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numba.core import types
from numba.extending import intrinsic
from numba.np.numpy_support import carray
from numpy.typing import NDArray

from edgefl_kernels._checks import real_array, require_finite
from edgefl_kernels._jit import helper, kernel, reads
from edgefl_kernels._lanes import Lanes, add_up, load, nibbles, prefetch, repeat, widen
from edgefl_kernels._quantization import BLOCK, Quantized

Update: TypeAlias = Quantized | NDArray[np.float32]
Table: TypeAlias = NDArray[np.uint64]

TABLE = reads("uint64", 2)
_BITS, _CODES, _SCALES = range(3)

RUN = 32  # values read at a time
_HALF_RUN = RUN // 2
# Bytes fetched ahead of use: a processor follows only a few streams by itself, and each update is one.
_AHEAD = 512


class Updates:
    """Checked updates of one size.

    Their `table` is valid for as long as this object lives, so a thread that reads it must hold the object: its
    caller may be interrupted.
    """

    def __init__(self, updates: Iterable[Update], *, check_finite: bool = True) -> None:
        self._held = [each if isinstance(each, Quantized) else _checked(each, check_finite) for each in updates]
        sizes = sorted({update.size for update in self._held})
        if len(sizes) > 1:
            raise ValueError(f"updates must be of one size, but have from {sizes[0]} to {sizes[-1]} values")
        self.count = len(self._held)
        self.size = sizes[0] if sizes else 0
        self.table: Table = np.array([_row(update) for update in self._held], np.uint64).reshape(-1, 3)


def _checked(update: NDArray[np.float32], check_finite: bool) -> NDArray[np.float32]:
    vector = real_array("update", update, np.float32, 1)
    if check_finite and not all_finite(vector):
        require_finite("update", vector)
    return vector


@kernel(reads("float32"))
def all_finite(vector: NDArray[np.float32]) -> bool:
    """In one pass: a value less itself is 0 only if it is finite."""
    tail, sums = vector.size - vector.size % RUN, repeat(np.float32(0), RUN)
    for start in range(0, tail, RUN):
        prefetch(vector, start + _AHEAD)
        values = load(vector, start, RUN)
        sums += values - values
    total = add_up(sums)
    for index in range(tail, vector.size):
        total += vector[index] - vector[index]
    return bool(total == 0)


def _row(update: Update) -> tuple[int, int, int]:
    if isinstance(update, Quantized):
        return update.bits, update.codes.ctypes.data, update.scales.ctypes.data
    return 32, update.ctypes.data, 0


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@helper
def _view(table: Table, row: int, column: int, dtype: Any) -> Any:
    # Any length will do: callers keep within the update's size.
    return carray(_pointer(table[row, column]), 2**40, dtype)  # type: ignore[call-arg]


@helper
def scale_at(table: Table, row: int, index: int) -> Any:
    """What the codes around `index` are to be multiplied by. A plain vector is its own codes."""
    if table[row, _BITS] == 32:
        return np.float32(1)
    return _view(table, row, _SCALES, np.float32)[np.uintp(index) // np.uintp(BLOCK)]


@helper
def fetch_at(table: Table, row: int, index: int) -> None:
    """Ask for the codes from `index` on, and their scale."""
    prefetch(_view(table, row, _CODES, np.int8), index * np.intp(table[row, _BITS]) >> 3)
    prefetch(_view(table, row, _SCALES, np.float32), index // BLOCK)


@helper
def code_at(table: Table, row: int, index: int) -> Any:
    if table[row, _BITS] == 32:
        return _view(table, row, _CODES, np.float32)[index]
    codes = _view(table, row, _CODES, np.int8)
    if table[row, _BITS] == 8:
        return np.float32(codes[index])
    return np.float32(np.int8(codes[index // 2] << (0 if index % 2 else 4)) >> 4)


@helper
def all_int8(table: Table) -> bool:
    found = True
    for row in range(len(table)):
        found &= table[row, _BITS] == 8
    return found


@helper
def int8_codes_at(table: Table, row: int, start: int, dtype: Any) -> Lanes:
    codes = _view(table, row, _CODES, np.int8)
    prefetch(codes, start + _AHEAD)
    return widen(load(codes, start, RUN), dtype)


@helper
def codes_at(table: Table, row: int, start: int, dtype: Any) -> Lanes:
    """`RUN` codes as floats, from a multiple of `RUN`."""
    if table[row, _BITS] == 8:
        return int8_codes_at(table, row, start, dtype)
    if table[row, _BITS] == 4:
        codes = _view(table, row, _CODES, np.int8)
        prefetch(codes, (start >> 1) + _AHEAD)
        return widen(nibbles(load(codes, start >> 1, _HALF_RUN)), dtype)
    return widen(load(_view(table, row, _CODES, np.float32), start, RUN), dtype)
