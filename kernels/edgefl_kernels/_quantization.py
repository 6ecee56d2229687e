"""Block-wise int8 and int4 codes for a vector. Plain NumPy, so that a device need not load Numba."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from edgefl_kernels._checks import finite_array

BLOCK = 256
_LARGEST_CODE = {8: 127, 4: 7}
# No code overflows at this scale. Read as unsigned integers, NaN and all negative scales lie above it too.
_LARGEST_USUAL_SCALE = (np.finfo(np.float32).max / np.float32(128)).view(np.uint32)


@dataclass(frozen=True, eq=False)
class Quantized:
    """`size` values, each a two's-complement code of `bits` bits times the scale of its block of 256.

    With 4 bits, value 2k is the low nibble of byte k and value 2k + 1 the high one.
    An instance is checked when it is made: its lengths agree, and every value is finite.
    """

    bits: int
    size: int
    scales: NDArray[np.float32]
    codes: NDArray[np.uint8]

    def __post_init__(self) -> None:
        blocks, code_bytes = _lengths(self.bits, self.size)
        object.__setattr__(self, "size", int(self.size))
        for name, dtype, length in (("scales", np.float32, blocks), ("codes", np.uint8, code_bytes)):
            array = np.asarray(getattr(self, name))
            if array.dtype != dtype or array.shape != (length,):
                raise ValueError(
                    f"{self.size} int{self.bits} values need {length} {dtype.__name__} {name}, "
                    f"not {array.dtype} of shape {array.shape}"
                )
            if not (array.flags.c_contiguous and array.flags.aligned):
                array = array.copy()
            object.__setattr__(self, name, array)
        if self.scales.view(np.uint32).max(initial=0) > _LARGEST_USUAL_SCALE:
            self._check_unusual_scales()

    def _check_unusual_scales(self) -> None:
        bad = np.flatnonzero(~np.isfinite(self.scales) | (self.scales < 0))
        if bad.size:
            raise ValueError(
                f"the scale of block {bad[0]} is {self.scales[bad[0]]}; it must be finite and not negative"
            )
        with np.errstate(over="ignore"):
            if not np.isfinite(dequantize(self)).all():
                raise ValueError(f"a scale of {self.scales.max()} makes values too large for float32")

    @staticmethod
    def byte_size(bits: int, size: int) -> int:
        """The length of `to_bytes()` for `size` values."""
        blocks, code_bytes = _lengths(bits, size)
        return 4 * blocks + code_bytes

    def to_bytes(self) -> bytes:
        """The scales as little-endian float32, then the codes."""
        return b"".join((self.scales.astype("<f4", copy=False).data, self.codes.data))

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview, bits: int, size: int) -> Self:
        """Read what `to_bytes` wrote. The codes are a view of `data`, not a copy."""
        blocks, _ = _lengths(bits, size)
        raw, expected = np.frombuffer(data, np.uint8), cls.byte_size(bits, size)
        if raw.size != expected:
            raise ValueError(f"{size} int{bits} values take {expected} bytes, not {raw.size}")
        return cls(bits, size, raw[: 4 * blocks].view("<f4"), raw[4 * blocks :])


def quantize(values: ArrayLike, bits: int) -> Quantized:
    """Round a vector to `bits` (8 or 4) a value, with a scale per 256 values. The error is at most half a scale."""
    vector = finite_array("values", values, np.float32, 1)
    blocks, code_bytes = _lengths(bits, vector.size)
    largest = np.float32(_LARGEST_CODE[bits])
    work = np.zeros((blocks, BLOCK), np.float32)
    work.reshape(-1)[: vector.size] = vector

    with np.errstate(over="ignore", under="ignore"):
        scales = np.abs(np.maximum(work.max(axis=1), -work.min(axis=1))) / largest
        overflows = np.isinf(scales * largest)  # rounded up, at the very top of float32's range
        scales[overflows] = np.nextafter(scales[overflows], np.float32(0))
        work /= np.where(scales > 0, scales, np.float32(1))[:, None]
    # A denormal scale has so few digits that a quotient can pass the largest code.
    np.clip(np.rint(work, out=work), -largest, largest, out=work)

    codes: NDArray[Any] = work.astype(np.int8).reshape(-1).view(np.uint8)
    if bits == 4:
        codes = (codes[0::2] & 0x0F) | (codes[1::2] << 4)
    return Quantized(bits, vector.size, scales, codes[:code_bytes])


def dequantize(update: Quantized) -> NDArray[np.float32]:
    """The values of `update`: code times scale, in float32."""
    codes = update.codes.view(np.int8)
    values = np.zeros(update.scales.size * BLOCK, np.float32)
    if update.bits == 8:
        values[: codes.size] = codes
    else:
        values[0 : 2 * codes.size : 2] = (codes << 4) >> 4
        values[1 : 2 * codes.size : 2] = codes >> 4
    by_block = values.reshape(-1, BLOCK)
    by_block *= update.scales[:, None]
    return values[: update.size]


def block_count(size: int) -> int:
    return -(-size // BLOCK)


def _lengths(bits: int, size: int) -> tuple[int, int]:
    """How many scales and how many bytes of codes hold `size` values."""
    if bits not in _LARGEST_CODE:
        raise ValueError(f"bits must be 8 or 4, not {bits!r}")
    if size < 0:
        raise ValueError(f"size must not be negative, but is {size}")
    bits, size = operator.index(bits), operator.index(size)  # a NumPy integer could wrap around
    return block_count(size), -(-size * bits // 8)
