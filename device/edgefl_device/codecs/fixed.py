"""The codecs that give every value the same number of bits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

import edgefl_kernels as kernels
from edgefl_broker.errors import ProtocolError
from edgefl_broker.protocol.tasks import CodecId
from edgefl_device.codecs.base import Codec, Packed
from edgefl_device.support.payloads import Floats, bounded, to_array, to_bytes
from edgefl_kernels import Quantized, dequantize, quantize


class Float32(Codec):
    id, lossless = CodecId.FLOAT32, True

    def encode(self, values: Floats) -> tuple[bytes, Floats]:
        return to_bytes(values), values

    def decode(self, data: bytes | memoryview, size: int) -> Floats:
        return bounded(to_array(data, (size,)))

    def most_bytes(self, size: int) -> int:
        return 4 * size

    def made(self, vector: Packed) -> bool:
        return isinstance(vector, np.ndarray)

    def expand(self, vector: Floats) -> Floats:
        return vector

    def scaled(self, vector: Floats, factor: np.float32) -> Floats:
        return vector * factor

    def fold(self, total: NDArray[np.float64], vectors: Sequence[Floats], weights: Sequence[float]) -> None:
        kernels.accumulate_many(total, vectors, weights, check_finite=False)  # `decode` has checked them


class Blocks(Codec):
    """Integers of 8 or 4 bits, with a scale for each block of them."""

    def __init__(self, id: CodecId) -> None:
        self.id, self._bits = id, int(id)

    def encode(self, values: Floats) -> tuple[bytes, Floats]:
        quantized = quantize(values, self._bits)
        return quantized.to_bytes(), dequantize(quantized)

    def decode(self, data: bytes | memoryview, size: int) -> Quantized:
        try:
            vector = Quantized.from_bytes(data, self._bits, size)
        except ValueError as error:
            raise ProtocolError(str(error)) from error
        bounded(vector.scales)
        return vector

    def most_bytes(self, size: int) -> int:
        return Quantized.byte_size(self._bits, size)

    def made(self, vector: Packed) -> bool:
        return isinstance(vector, Quantized) and vector.bits == self._bits

    def expand(self, vector: Quantized) -> Floats:
        return dequantize(vector)

    def scaled(self, vector: Quantized, factor: np.float32) -> Quantized:
        return replace(vector, scales=vector.scales * factor)
