"""Arrays as they travel inside blobs and replies."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgefl_broker.errors import ProtocolError
from edgefl_kernels import Quantized, dequantize, quantize

Floats = NDArray[np.float32]
Packed = Quantized | Floats  # an update in any codec


def to_floats(values: Any) -> Floats:
    return np.asarray(values, dtype=np.float32)


def to_bytes(array: Any, dtype: DTypeLike = "<f4") -> bytes:
    return np.asarray(array, dtype=dtype).tobytes()


def to_array(data: bytes | memoryview, shape: tuple[int, ...], dtype: DTypeLike = "<f4") -> NDArray[Any]:
    """A read-only view of exactly that shape."""
    expected = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if len(data) != expected:
        raise ProtocolError(f"it has {len(data):,} bytes where {expected:,} were expected")
    return np.frombuffer(data, dtype=dtype).reshape(shape)


def packed_size(size: int, bits: int) -> int:
    return 4 * size if bits == 32 else Quantized.byte_size(bits, size)


def pack(values: Floats, bits: int) -> tuple[bytes, Floats]:
    """The values in that codec, and what the receiver will make of them."""
    if bits == 32:
        return to_bytes(values), values
    quantized = quantize(values, bits)
    return quantized.to_bytes(), dequantize(quantized)


def unpack(data: bytes | memoryview, size: int, bits: int) -> Packed:
    if bits == 32:
        return to_array(data, (size,))
    try:
        return Quantized.from_bytes(data, bits, size)
    except ValueError as error:
        raise ProtocolError(str(error)) from error


def expanded(update: Packed) -> Floats:
    return dequantize(update) if isinstance(update, Quantized) else update


def model_difference(base: Floats, weights: Floats, buffers: Floats, bits: int) -> bytes:
    """A MODEL_DIFFERENCE blob. Buffers are never quantized."""
    head = to_bytes([bits, len(weights)], "<u4")
    return head + pack(weights - base[: len(weights)], bits)[0] + to_bytes(buffers)


def apply_difference(base: bytes, difference: bytes) -> bytes:
    """The MODEL blob that results. Both sides compute it this way, so they agree bit for bit."""
    bits, count = to_array(difference[:8], (2,), "<u4").tolist()
    if bits not in (4, 8):
        raise ProtocolError(f"a difference of {bits} bits is not a known codec")
    end = 8 + packed_size(count, bits)
    change = expanded(unpack(memoryview(difference)[8:end], count, bits))
    return to_bytes(to_array(base[: 4 * count], (count,)) + change) + difference[end:]
