"""What every codec is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import edgefl_kernels as kernels
from edgefl_broker.protocol.tasks import CodecId
from edgefl_device.payloads import Floats

Packed: TypeAlias = kernels.Quantized | Floats  # a vector as some codec decoded it


class Codec(ABC):
    id: CodecId
    lossless = False  # otherwise the sender keeps what was dropped, and adds it to the next vector

    @abstractmethod
    def encode(self, values: Floats) -> tuple[bytes, Floats]:
        """The bytes, and what the receiver will make of them."""

    @abstractmethod
    def decode(self, data: bytes | memoryview, size: int) -> Packed:
        """Raises ProtocolError unless the bytes hold that many plausible values."""

    @abstractmethod
    def most_bytes(self, size: int) -> int: ...

    @abstractmethod
    def made(self, vector: Packed) -> bool:
        """Whether `decode` gives vectors like this one."""

    @abstractmethod
    def expand(self, vector: Any) -> Floats: ...

    @abstractmethod
    def scaled(self, vector: Any, factor: np.float32) -> Packed: ...

    def fold(self, total: NDArray[np.float64], vectors: Sequence[Any], weights: Sequence[float]) -> None:
        """Add the weighted vectors to the total, without expanding them."""
        kernels.accumulate_many(total, vectors, weights)
